//! Reading a request. Whatever is wrong with it becomes a problem that names the field.

use std::collections::BTreeMap;

use axum::{
    extract::{FromRequest, FromRequestParts, Path, Request},
    http::{
        HeaderMap,
        header::{ACCEPT, CONTENT_LENGTH},
        request::Parts,
    },
};
use everturn_base::{Invalid, limits};
use futures::StreamExt;
use serde::de::DeserializeOwned;
use serde_json::{Value, value::RawValue};

use crate::{
    access::Caller,
    problem::{Code, Problem, Result},
};

/// After a body that took longer than this, the caller's token and project are checked again.
const CHECK_HOLDS_FOR: std::time::Duration = std::time::Duration::from_secs(1);

/// The path's parameters.
pub(crate) struct At<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for At<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let path = Path::from_request_parts(parts, state).await;
        Ok(Self(path.map_err(|rejection| Invalid::new("path", rejection.body_text()))?.0))
    }
}

pub(crate) struct Query<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let pairs = form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        Ok(Self(strictly(serde_urlencoded::Deserializer::new(pairs), "query", &[])?))
    }
}

/// A JSON object, as it was sent.
pub(crate) struct Body(String);

impl<S: Sync> FromRequest<S> for Body {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        let bytes = confirmed_body(request, limits::REQUEST_BYTES).await?;
        let text = String::from_utf8(bytes)
            .map_err(|error| Invalid::new("body", format!("is not UTF-8: {error}")))?;
        let text = text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text);
        let mut json = serde_json::Deserializer::from_str(&text);
        let value = serde_path_to_error::deserialize::<_, Value>(&mut json).map_err(|error| {
            let field = error.path().iter().next().map(ToString::to_string).filter(|field| field != "?");
            Invalid::new(
                field.unwrap_or_else(|| "body".to_owned()),
                format!("is not JSON, or is nested too deeply: {}", error.inner()),
            )
        })?;
        json.end().map_err(|error| Invalid::new("body", format!("is not JSON: {error}")))?;
        if !value.is_object() {
            return Err(Invalid::new("body", "must be a JSON object").into());
        }
        if depth(&text) > limits::JSON_DEPTH {
            let members: BTreeMap<String, &RawValue> = serde_json::from_str(&text).unwrap_or_default();
            let deepest =
                members.iter().max_by_key(|(_, member)| depth(member.get())).map_or("body", |(name, _)| name);
            return Err(Invalid::new(
                deepest,
                format!("is nested deeper than {} levels", limits::JSON_DEPTH),
            )
            .into());
        }
        Ok(Self(text))
    }
}

/// Like [`raw_body`], from a caller whose token still holds once it has arrived.
pub(crate) async fn confirmed_body(request: Request, most: usize) -> Result<Vec<u8>> {
    let (caller, started) = (request.extensions().get::<Caller>().cloned(), tokio::time::Instant::now());
    let bytes = raw_body(request, most).await?;
    if let Some(caller) = caller.filter(|_| started.elapsed() > CHECK_HOLDS_FOR) {
        caller.confirm().await?;
    }
    Ok(bytes)
}

/// A body of `most` bytes at most, as it was sent.
pub(crate) async fn raw_body(request: Request, most: usize) -> Result<Vec<u8>> {
    let slow = || Problem::new(Code::RequestTimeout, "the body did not arrive in time").field("body");
    tokio::time::timeout(limits::REQUEST_BODY_TIME, receive(request, most)).await.map_err(|_| slow())?
}

/// A client that is still sending when the connection closes sees a reset and not the answer, so a
/// body that is somewhat too large is read to its end and thrown away.
async fn receive(request: Request, most: usize) -> Result<Vec<u8>> {
    const DISCARDED_BYTES: usize = 16 * limits::REQUEST_BYTES;
    let too_large =
        || Problem::new(Code::RequestTooLarge, format!("the body is larger than {most} bytes")).field("body");
    let declared = request
        .headers()
        .get(CONTENT_LENGTH)
        .and_then(|length| length.to_str().ok()?.parse().ok())
        .unwrap_or(0);
    let is_asking_first = request.headers().contains_key("expect");
    if declared > DISCARDED_BYTES || (is_asking_first && declared > most) {
        return Err(too_large());
    }
    let (mut chunks, mut bytes, mut received) = (request.into_body().into_data_stream(), Vec::new(), 0);
    let patience =
        if declared > most { std::time::Duration::from_millis(500) } else { limits::REQUEST_BODY_TIME };
    while received <= DISCARDED_BYTES
        && let Ok(Some(chunk)) = tokio::time::timeout(patience, chunks.next()).await
    {
        let chunk = chunk.map_err(|error| Invalid::new("body", format!("was cut off: {error}")))?;
        received += chunk.len();
        if received.max(declared) <= most {
            bytes.extend_from_slice(&chunk);
        }
    }
    if received.max(declared) > most { Err(too_large()) } else { Ok(bytes) }
}

/// Of valid JSON as it is written, which is what gets stored: parsing would drop a repeated key's first value.
fn depth(json: &str) -> usize {
    let (mut bytes, mut depth, mut deepest, mut is_in_string) = (json.bytes(), 0, 0, false);
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => is_in_string = !is_in_string,
            b'[' | b'{' if !is_in_string => depth += 1,
            b']' | b'}' if !is_in_string => depth -= 1,
            _ => {}
        }
        deepest = deepest.max(depth);
    }
    deepest
}

impl Body {
    pub fn parse<T: DeserializeOwned>(&self) -> std::result::Result<T, Invalid> {
        self.parse_ignoring(&[])
    }

    pub fn parse_ignoring<T: DeserializeOwned>(&self, read_only: &[&str]) -> std::result::Result<T, Invalid> {
        strictly(&mut serde_json::Deserializer::from_str(&self.0), "body", read_only)
    }

    pub fn parse_member<T: DeserializeOwned>(&self, name: &str) -> std::result::Result<Option<T>, Invalid> {
        let Some(member) = self.member(name) else { return Ok(None) };
        let alone = Value::from_iter([(name, member)]);
        Ok(strictly::<BTreeMap<String, T>>(alone, name, &[])?.remove(name))
    }

    pub fn member(&self, name: &str) -> Option<Value> {
        serde_json::from_str::<Value>(&self.0)
            .ok()?
            .get_mut(name)
            .map(Value::take)
            .filter(|value| !value.is_null())
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
    }
}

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

pub(crate) fn header<'a>(
    headers: &'a HeaderMap,
    name: &str,
) -> std::result::Result<Option<&'a str>, Invalid> {
    let text = |value: &'a axum::http::HeaderValue| {
        str::from_utf8(value.as_bytes()).map_err(|_| Invalid::new(name, "is not UTF-8"))
    };
    headers.get(name).map(text).transpose()
}

pub(crate) fn wants_events(headers: &HeaderMap) -> std::result::Result<bool, Invalid> {
    Ok(header(headers, ACCEPT.as_str())?.is_some_and(|accept| accept.contains("text/event-stream")))
}

pub(crate) fn check_size(field: &str, text: Option<&str>, most: usize) -> std::result::Result<(), Invalid> {
    match text.map(str::len).filter(|bytes| *bytes > most) {
        Some(bytes) => Err(Invalid::new(field, format!("is {bytes} bytes long, and the limit is {most}"))),
        None => Ok(()),
    }
}

/// A turn's or a call's id. Each has one spelling.
pub(crate) fn offset_id(id: &str) -> Option<u64> {
    id.parse().ok().filter(|offset: &u64| offset.to_string() == id)
}
