//! Reading a request. Whatever is wrong with it becomes a problem that names the field.

use std::{ops::Deref, time::Duration};

use axum::{
    extract::{FromRequest, FromRequestParts, Path, Request},
    http::{HeaderMap, header::ACCEPT, request::Parts},
};
use everturn_base::Invalid;
use everturn_contracts::limits;
use everturn_descriptor::api::{self, header};
use everturn_journal::memory;
use serde::{Deserialize, de::DeserializeOwned};
use utoipa::IntoParams;

use crate::http::{
    arriving::Arriving,
    caller::Caller,
    problem::{Code, Problem, Result},
};

/// After a body that took longer than this, the caller's token and project are checked again.
const CHECK_HOLDS_FOR: Duration = Duration::from_secs(1);
/// A message exists as its body, its text, its payload, and three times more while it is committed.
const JSON_COPIES: usize = 6;
/// What one value takes when it is parsed, in a list or an object that has room for as many again.
const VALUE_BYTES: usize = 200;
/// Any other body is stored as it is, or parsed once.
const RAW_COPIES: usize = 3;

/// The path's parameters.
pub(crate) struct At<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for At<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let path = Path::from_request_parts(parts, state).await;
        Ok(Self(path.map_err(|rejection| Invalid::new("path", rejection.body_text()))?.0))
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct ProjectPath {
    pub project: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct NamePath {
    pub project: String,
    pub name: String,
}

/// The query string. A parameter that `T` does not know is refused.
pub(crate) struct Query<T>(pub T);

impl<S: Sync, T: DeserializeOwned> FromRequestParts<S> for Query<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        Ok(Self(api::parse_query(parts.uri.query().unwrap_or_default())?))
    }
}

/// A JSON object, as it was sent.
pub(crate) struct Body(pub api::Body);

impl<S: Sync> FromRequest<S> for Body {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        Self::of_bytes(
            confirmed(request, |request| receive(request, limits::REQUEST_BYTES, limits::REQUEST_BODY_TIME))
                .await?,
        )
        .await
    }
}

impl Body {
    /// Checks a body, and waits for the memory that parsing and storing it will take.
    pub async fn of_bytes(bytes: Vec<u8>) -> Result<Self> {
        let body = aside_if_large(bytes.len(), || api::Body::of_bytes(bytes))?;
        memory::need(JSON_COPIES * body.bytes() + VALUE_BYTES * body.values()).await;
        Ok(Self(body))
    }
}

/// Runs work on a body of this many bytes. For a large one, the thread first hands its other tasks to another, so that
/// one project's uploads do not hold up every request.
pub(crate) fn aside_if_large<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    const LARGE_BYTES: usize = 256 << 10;
    let can_hand_over =
        || tokio::runtime::Handle::current().runtime_flavor() == tokio::runtime::RuntimeFlavor::MultiThread;
    if bytes >= LARGE_BYTES && can_hand_over() { tokio::task::block_in_place(work) } else { work() }
}

impl Deref for Body {
    type Target = api::Body;

    fn deref(&self) -> &api::Body {
        &self.0
    }
}

/// Like [`raw_body`], but it also checks that the caller's token is still valid once the body has arrived.
pub(crate) async fn confirmed_body(request: Request, most: usize) -> Result<Vec<u8>> {
    confirmed(request, |request| raw_body(request, most)).await
}

/// Receives a body, and then makes sure that the caller's token is still valid.
pub(crate) async fn confirmed<F>(request: Request, receive: impl FnOnce(Request) -> F) -> Result<Vec<u8>>
where
    F: Future<Output = Result<Vec<u8>>>,
{
    let (caller, started) = (request.extensions().get::<Caller>().cloned(), tokio::time::Instant::now());
    let bytes = receive(request).await?;
    if let Some(caller) = caller.filter(|_| started.elapsed() > CHECK_HOLDS_FOR) {
        caller.confirm().await?;
    }
    Ok(bytes)
}

/// Receives a body as it was sent, and refuses one of more than `most` bytes.
pub(crate) async fn raw_body(request: Request, most: usize) -> Result<Vec<u8>> {
    raw_body_within(request, most, limits::REQUEST_BODY_TIME).await
}

/// Like [`raw_body`], for a body that may take this long to arrive.
pub(crate) async fn raw_body_within(request: Request, most: usize, time: Duration) -> Result<Vec<u8>> {
    let bytes = receive(request, most, time).await?;
    memory::need(RAW_COPIES * bytes.len()).await;
    Ok(bytes)
}

pub(crate) fn too_large(most: usize) -> Problem {
    Problem::new(Code::REQUEST_TOO_LARGE, format!("the body is larger than {most} bytes")).field("body")
}

/// Reads a body. One that is somewhat too large is read to its end and thrown away, because a client that is still
/// sending when the connection closes sees a reset and not the answer.
async fn receive(request: Request, most: usize, time: Duration) -> Result<Vec<u8>> {
    const DISCARDED_BYTES: usize = 16 * limits::REQUEST_BYTES;
    let (declared, is_asking_first) =
        (Arriving::declared(&request), request.headers().contains_key("expect"));
    let is_refused = declared.is_some_and(|declared| declared > most);
    if declared.is_some_and(|declared| declared > DISCARDED_BYTES) || (is_refused && is_asking_first) {
        return Err(too_large(most));
    }
    let patience = if is_refused { Duration::from_millis(500) } else { limits::REQUEST_BODY_TIME };
    let mut body = Arriving::new(request, if is_refused { 0 } else { most }, time);
    let mut bytes = Vec::new();
    while body.received() <= DISCARDED_BYTES {
        match body.next(patience).await {
            Ok(Some(chunk)) if !is_refused && body.received() <= most => {
                bytes.reserve_exact(body.room().saturating_sub(bytes.len()));
                bytes.extend_from_slice(&chunk);
            }
            Ok(Some(_)) => {}
            Err(problem) if !is_refused => return Err(problem),
            Ok(None) | Err(_) => break,
        }
    }
    bytes.shrink_to_fit();
    if is_refused || body.received() > most { Err(too_large(most)) } else { Ok(bytes) }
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

/// Parses a turn's or a call's id. Only one spelling is accepted, so `07` and `+7` are refused.
pub(crate) fn offset_id(id: &str) -> Option<u64> {
    id.parse().ok().filter(|offset: &u64| offset.to_string() == id)
}
