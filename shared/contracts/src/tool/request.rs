//! Puts a call's arguments into its operation. The check of a call and its sending both use this, so they cannot differ.

use std::collections::{BTreeMap, BTreeSet};

use everturn_base::{Invalid, Payload};
use serde_json::value::RawValue;
use url::Url;

use super::{
    Operation, RequestBody, Style, parse_url,
    template::{encode, fill, is_one_segment, only_placeholder, placeholders},
};

/// The longest address that a call's arguments may make.
pub const URL_BYTES: usize = 16 * crate::limits::KIB;
/// The largest form that a call's arguments may make. Nested names are repeated for each value, so it can outgrow them.
pub const FORM_BYTES: usize = crate::limits::REQUEST_BYTES;

/// What an operation sends for one call, apart from the tool's own headers.
#[derive(Clone, Debug, PartialEq)]
pub struct FilledRequest {
    pub url: Url,
    pub headers: Vec<(String, String)>,
    pub body: String,
}

/// Values stay as they were written, so that no number loses digits.
type Members<'a> = Vec<(String, &'a RawValue)>;

impl Operation {
    /// Returns the request for these arguments. No argument can change its origin, or any other segment of its path.
    pub fn fill(&self, arguments: &Payload) -> Result<FilledRequest, Invalid> {
        let mut rest =
            members(arguments.json()).ok_or_else(|| Invalid::new("arguments", "must be an object"))?;
        let given: BTreeMap<_, _> = rest.iter().filter(|(_, value)| !is_null(value)).cloned().collect();
        let taken = self.placed_arguments();
        rest.retain(|(name, _)| !taken.contains(name.as_str()));

        let mut url = self.fill_path(&given)?;
        let mut headers = Vec::new();
        for (header, name) in &self.headers {
            let Some(value) = given.get(name).map(|value| joined(value, ',')) else { continue };
            if !value.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
                return Err(Invalid::new(name, "goes in a header, so it must be printable ASCII"));
            }
            headers.push((header.clone(), value));
        }
        let body = match &self.body {
            Some(body) => body.fill(&given, std::mem::take(&mut rest))?.map(|text| (body, text)),
            None => None,
        };
        headers.extend(body.as_ref().map(|(body, _)| ("content-type".to_owned(), body.media_type.clone())));
        let query = self.fill_query(&url, &given, &rest)?;
        url.set_query(Some(query.as_str()).filter(|query| !query.is_empty()));
        if url.as_str().len() > URL_BYTES {
            return Err(too_long(URL_BYTES));
        }
        Ok(FilledRequest { url, headers, body: body.map(|(_, text)| text).unwrap_or_default() })
    }

    fn placed_arguments(&self) -> BTreeSet<&str> {
        let templates = self.query.iter().map(|parameter| &parameter.value).chain([&self.url]);
        let others = self.headers.values().chain(self.body.iter().flat_map(|body| &body.argument));
        templates.flat_map(|template| placeholders(template)).chain(others.map(String::as_str)).collect()
    }

    fn fill_path(&self, given: &BTreeMap<String, &RawValue>) -> Result<Url, Invalid> {
        let value_of = |name: &str| match given.get(name).map(|value| joined(value, ',')) {
            Some(text) if !text.is_empty() => Ok(encode(&text)),
            _ => Err(Invalid::new(name, "is a part of the path, so it must be given and not be empty")),
        };
        let (path, query) = self.url.split_at(self.url.find(['?', '#']).unwrap_or(self.url.len()));
        let mut segments = Vec::new();
        for template in path.split('/') {
            let segment = fill(template, value_of)?;
            if let Some(name) = placeholders(template).next().filter(|_| !is_one_segment(&segment)) {
                let reason = "is a part of the path, so it must not be only dots, or hold `/`, `\\`, `?`, `#` or a \
                              control character, even percent-encoded";
                return Err(Invalid::new(name, reason));
            }
            segments.push(segment);
        }
        let mut url = parse_url("url", &(segments.join("/") + query))?;
        if url.origin() != parse_url("url", &self.url)?.origin() {
            return Err(Invalid::new("url", "must not have a placeholder in its host"));
        }
        url.set_fragment(None);
        Ok(url)
    }

    fn fill_query(
        &self,
        url: &Url,
        given: &BTreeMap<String, &RawValue>,
        rest: &Members,
    ) -> Result<String, Invalid> {
        let mut query = Pairs { text: url.query().unwrap_or_default().to_owned(), most_bytes: URL_BYTES };
        let mut chosen = rest.clone();
        for parameter in &self.query {
            match only_placeholder(&parameter.value).and_then(|name| given.get(name).copied()) {
                Some(value) => match members(value.get()).filter(|_| parameter.style == Style::Exploded) {
                    Some(members) => chosen.extend(members),
                    None => query.add(&parameter.name, value, parameter.style)?,
                },
                None => {
                    let value_of = |name: &str| given.get(name).map(|value| joined(value, ',')).ok_or(());
                    if let Ok(text) = fill(&parameter.value, value_of) {
                        query.push(&parameter.name, &encode(&text))?;
                    }
                }
            }
        }
        // A server takes one of two values with the same name, so a name that the caller chose could undo a fixed one.
        let declared = self.query.iter().filter(|it| it.style != Style::Exploded).map(|it| stem(&it.name));
        let fixed: BTreeSet<_> = url.query_pairs().map(|(name, _)| stem(&name)).chain(declared).collect();
        for (name, value) in &chosen {
            if fixed.contains(&stem(name)) || name == "_method" {
                return Err(Invalid::new(name, "is a parameter that only the tool may set"));
            }
            query.add(name, value, Style::Repeated)?;
        }
        Ok(query.text)
    }
}

impl RequestBody {
    /// Returns `None` if the body is an argument that was not given.
    fn fill(&self, given: &BTreeMap<String, &RawValue>, rest: Members) -> Result<Option<String>, Invalid> {
        let fields = match &self.argument {
            None => rest,
            Some(name) => match given.get(name) {
                Some(whole) if self.media_type == Self::FORM => members(whole.get())
                    .ok_or_else(|| Invalid::new(name, "is a form, so it must be an object"))?,
                whole => return Ok(whole.map(|whole| whole.get().to_owned())),
            },
        };
        if self.media_type != Self::FORM {
            let member =
                |(name, value): (String, &RawValue)| format!("{}:{value}", serde_json::Value::from(name));
            return Ok(Some(format!("{{{}}}", Vec::from_iter(fields.into_iter().map(member)).join(","))));
        }
        let mut form = Pairs { text: String::new(), most_bytes: FORM_BYTES };
        for (name, value) in fields {
            form.add(&name, value, self.styles.get(&name).copied().unwrap_or_default())?;
        }
        Ok(Some(form.text))
    }
}

/// A query or a form, as it is sent.
struct Pairs {
    text: String,
    most_bytes: usize,
}

impl Pairs {
    fn push(&mut self, name: &str, encoded: &str) -> Result<(), Invalid> {
        let separator = if self.text.is_empty() { "" } else { "&" };
        self.text.extend([separator, &encode(name), "=", encoded]);
        if self.text.len() > self.most_bytes { Err(too_long(self.most_bytes)) } else { Ok(()) }
    }

    fn add(&mut self, name: &str, value: &RawValue, style: Style) -> Result<(), Invalid> {
        match (style, items(value), members(value.get())) {
            _ if is_null(value) => Ok(()),
            (Style::Json, ..) => self.push(name, &encode(value.get())),
            (Style::Joined(','), ..) => {
                self.push(name, &Vec::from_iter(parts(value).iter().map(|part| encode(part))).join(","))
            }
            (Style::Joined(separator), ..) => self.push(name, &encode(&joined(value, separator))),
            (Style::Deep, Some(items), _) => (0..)
                .zip(items)
                .try_for_each(|(index, item)| self.add(&format!("{name}[{index}]"), item, style)),
            (Style::Deep, _, Some(members)) => members
                .iter()
                .try_for_each(|(key, member)| self.add(&format!("{name}[{key}]"), member, style)),
            (_, Some(items), _) => items.iter().try_for_each(|item| self.push(name, &encode(&text_of(item)))),
            _ => self.push(name, &encode(&text_of(value))),
        }
    }
}

fn too_long(most_bytes: usize) -> Invalid {
    Invalid::new("arguments", format!("are longer than {most_bytes} bytes in a URL or a form"))
}

/// Returns the part of a parameter's name by which lenient servers know it. PHP reads `a.b` and `a b` as `a_b`.
fn stem(name: &str) -> String {
    name.trim().split(['[', '\0']).next().unwrap_or_default().to_lowercase().replace(['.', ' '], "_")
}

fn is_null(value: &RawValue) -> bool {
    value.get() == "null"
}

fn items(value: &RawValue) -> Option<Vec<&RawValue>> {
    serde_json::from_str(value.get()).ok()
}

/// Returns an object's members in their order.
fn members(json: &str) -> Option<Members<'_>> {
    let mut members = Vec::from_iter(serde_json::from_str::<BTreeMap<String, &RawValue>>(json).ok()?);
    // Each value is a slice of the text, so its address gives its place.
    members.sort_by_key(|(_, value)| value.get().as_ptr());
    Some(members)
}

fn text_of(value: &RawValue) -> String {
    serde_json::from_str(value.get()).unwrap_or_else(|_| value.get().to_owned())
}

/// Returns a list's items, an object's names and values in turn, or else the value itself.
fn parts(value: &RawValue) -> Vec<String> {
    match (items(value), members(value.get())) {
        (Some(items), _) => items.into_iter().map(text_of).collect(),
        (_, Some(members)) => members.into_iter().flat_map(|(name, value)| [name, text_of(value)]).collect(),
        _ => vec![text_of(value)],
    }
}

fn joined(value: &RawValue, separator: char) -> String {
    parts(value).join(&separator.to_string())
}
