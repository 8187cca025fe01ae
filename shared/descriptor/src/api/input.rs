//! Reading a request. Whatever is wrong with it becomes an error that names the field.

use std::collections::BTreeMap;

use everturn_base::{Invalid, check_id};
use everturn_contracts::limits;
use http::HeaderMap;
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Value, value::RawValue};

use super::Result;

/// The header with which a client makes a request safe to repeat.
pub const KEY_HEADER: &str = "Idempotency-Key";

/// A JSON object, as it was sent.
pub struct Body {
    text: String,
    values: usize,
}

impl Body {
    /// Checks that the bytes are a JSON object that is not nested too deeply, and does not have too many values.
    pub fn of_bytes(bytes: Vec<u8>) -> Result<Self> {
        let text = String::from_utf8(bytes)
            .map_err(|error| Invalid::new("body", format!("is not UTF-8: {error}")))?;
        let text = text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text);
        let mut json = serde_json::Deserializer::from_str(&text);
        serde_path_to_error::deserialize::<_, Discarded>(&mut json).map_err(|error| {
            let field = error.path().iter().next().map(ToString::to_string).filter(|field| field != "?");
            Invalid::new(
                field.unwrap_or_else(|| "body".to_owned()),
                format!("is not JSON, or is nested too deeply: {}", error.inner()),
            )
        })?;
        json.end().map_err(|error| Invalid::new("body", format!("is not JSON: {error}")))?;
        if !text.trim_start().starts_with('{') {
            return Err(Invalid::new("body", "must be a JSON object").into());
        }
        let Shape { depth, values } = Shape::of(&text);
        if values > limits::JSON_VALUES {
            let reason = format!("has {values} values, and the limit is {}", limits::JSON_VALUES);
            return Err(Invalid::new("body", reason).into());
        }
        if depth > limits::JSON_DEPTH {
            let members: BTreeMap<String, &RawValue> = serde_json::from_str(&text).unwrap_or_default();
            let deepest = members
                .iter()
                .max_by_key(|(_, member)| Shape::of(member.get()).depth)
                .map_or("body", |(name, _)| name);
            return Err(Invalid::new(
                deepest,
                format!("is nested deeper than {} levels", limits::JSON_DEPTH),
            )
            .into());
        }
        Ok(Self { text, values })
    }

    /// Reads the body as `T`, and refuses a field that `T` does not know.
    pub fn parse<T: DeserializeOwned>(&self) -> std::result::Result<T, Invalid> {
        self.parse_ignoring(&[])
    }

    /// Like [`Body::parse`], but it passes over the fields in `read_only`.
    pub fn parse_ignoring<T: DeserializeOwned>(&self, read_only: &[&str]) -> std::result::Result<T, Invalid> {
        strictly(&mut serde_json::Deserializer::from_str(&self.text), "body", read_only)
    }

    /// Reads one member as `T`, if the body has it.
    pub fn parse_member<T: DeserializeOwned>(&self, name: &str) -> std::result::Result<Option<T>, Invalid> {
        let Some(member) = self.member(name) else { return Ok(None) };
        let alone = Value::from_iter([(name, member)]);
        Ok(strictly::<BTreeMap<String, T>>(alone, name, &[])?.remove(name))
    }

    /// Returns one member, unless it is absent or null.
    pub fn member(&self, name: &str) -> Option<Value> {
        let members: BTreeMap<String, &RawValue> = serde_json::from_str(&self.text).ok()?;
        serde_json::from_str(members.get(name)?.get()).ok().filter(|value: &Value| !value.is_null())
    }

    /// Returns the size of the body.
    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    /// Returns about how many values the body has, at every depth.
    pub fn values(&self) -> usize {
        self.values
    }
}

/// A value that was checked as strictly as a [`Value`] is, and took no memory. `IgnoredAny` would pass a lone surrogate.
struct Discarded;

impl<'de> Deserialize<'de> for Discarded {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

macro_rules! discard {
    ($($method:ident($($value:ty)?)),+) => {$(
        fn $method<E>(self, $(_: $value)?) -> std::result::Result<Self, E> {
            Ok(self)
        }
    )+};
}

impl<'de> Visitor<'de> for Discarded {
    type Value = Self;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("any JSON value")
    }

    discard!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> std::result::Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> std::result::Result<Self, A::Error> {
        while members.next_entry::<Self, Self>()?.is_some() {}
        Ok(self)
    }
}

#[derive(Default)]
struct Shape {
    depth: usize,
    values: usize,
}

impl Shape {
    /// Measures valid JSON as it is written, which is what gets stored. Parsing would drop a repeated key's first value.
    fn of(mut json: &str) -> Self {
        let (mut shape, mut depth) = (Self::default(), 0);
        while let Some(place) = json.find(['"', '[', '{', ']', '}', ',']) {
            let (mark, rest) = json[place..].split_at(1);
            json = rest;
            match mark {
                "\"" => json = after_string(json),
                "[" | "{" => (depth, shape.values) = (depth + 1, shape.values + 1),
                "," => shape.values += 1,
                _ => depth -= 1,
            }
            shape.depth = shape.depth.max(depth);
        }
        shape
    }
}

/// Returns what follows the quotation mark that ends a string.
fn after_string(mut json: &str) -> &str {
    while let Some((text, rest)) = json.split_once('"') {
        json = rest;
        if (text.len() - text.trim_end_matches('\\').len()).is_multiple_of(2) {
            break;
        }
    }
    json
}

/// Reads a `T`, and refuses unknown fields other than those in `read_only`. An error that is about no
/// field is blamed on `whole`.
///
/// Stored types accept unknown fields, for the sake of later builds. From a client they are mistakes.
pub fn strictly<'de, T: DeserializeOwned>(
    input: impl serde::Deserializer<'de>,
    whole: &str,
    read_only: &[&str],
) -> std::result::Result<T, Invalid> {
    let mut unknown = None;
    let mut note = |path: serde_ignored::Path| {
        let field = spell(&path);
        unknown = unknown.take().or((!read_only.contains(&field.as_str())).then_some(field));
    };
    let parsed = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(input, &mut note));
    match (parsed, unknown) {
        (Ok(value), None) => Ok(value),
        (Ok(_), Some(field)) => Err(Invalid::new(field, "is not known here")),
        (Err(error), _) => {
            let reason = error.inner().to_string();
            let parent = error.path().iter().next().map(|_| error.path().to_string());
            let missing =
                reason.strip_prefix("missing field `").and_then(|rest| Some(rest.split_once('`')?.0));
            Err(match (parent, missing) {
                (Some(parent), Some(field)) => Invalid::new(format!("{parent}.{field}"), "is required"),
                (None, Some(field)) => Invalid::new(field, "is required"),
                (parent, None) => Invalid::new(parent.as_deref().unwrap_or(whole), reason),
            })
        }
    }
}

fn spell(path: &serde_ignored::Path) -> String {
    use serde_ignored::Path;
    match path {
        Path::Root => String::new(),
        Path::Seq { parent, index } => format!("{}[{index}]", spell(parent)),
        Path::Map { parent: Path::Root, key } => key.clone(),
        Path::Map { parent, key } => format!("{}.{key}", spell(parent)),
        Path::Some { parent } | Path::NewtypeStruct { parent } | Path::NewtypeVariant { parent } => {
            spell(parent)
        }
    }
}

/// Returns the text of a header, if the request has it.
pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> std::result::Result<Option<&'a str>, Invalid> {
    let text = |value: &'a http::HeaderValue| {
        str::from_utf8(value.as_bytes()).map_err(|_| Invalid::new(name, "is not UTF-8"))
    };
    headers.get(name).map(text).transpose()
}

/// Returns the request's idempotency key, if it has one.
pub fn idempotency_key(headers: &HeaderMap) -> std::result::Result<Option<&str>, Invalid> {
    header(headers, KEY_HEADER)?.map(|key| check_id(KEY_HEADER, key).map(|()| key)).transpose()
}

/// Reads a query string as `T`, and refuses a parameter that `T` does not know.
pub fn parse_query<T: DeserializeOwned>(query: &str) -> std::result::Result<T, Invalid> {
    strictly(serde_urlencoded::Deserializer::new(form_urlencoded::parse(query.as_bytes())), "query", &[])
}
