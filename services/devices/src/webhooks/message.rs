//! This module turns an event into a request that follows the Standard Webhooks specification, and interprets
//! the response.

use everturn_devices_contract::{
    SigningKeys,
    notification::{self, Raised},
};
use everturn_http::{Collected, Method, Request, Response, SendError, Url};
use everturn_sdk::{Author, EventSet, Failure, Fault, Payload, StoredEvent, StreamId, Timestamp};
use serde::Serialize;
use sha2::{Digest, Sha256};

/// A failure has this code when the receiver wants no more events.
pub(super) const GONE: &str = "receiver_gone";

#[derive(Serialize)]
struct Body<'a> {
    r#type: &'a str,
    timestamp: Timestamp,
    data: Data<'a>,
}

#[derive(Serialize)]
struct Data<'a> {
    project: &'a str,
    stream: String,
    offset: u64,
    author: &'a Author,
    payload: &'a Payload,
}

pub(super) fn has_expired(stream: &StreamId, event: &StoredEvent, now: Timestamp) -> bool {
    stream.kind() == notification::KIND
        && Raised::decode(event).and_then(Result::ok).is_some_and(|raised| raised.expires_at <= now)
}

pub(super) fn request(
    url: Url,
    keys: &SigningKeys,
    stream: &StreamId,
    event: &StoredEvent,
    now: Timestamp,
) -> Result<Request, SendError> {
    let StoredEvent { offset, time, event_type, payload, author, .. } = event;
    let data = Data { project: stream.project(), stream: stream.path(), offset: *offset, author, payload };
    let body = serde_json::to_string(&Body { r#type: event_type, timestamp: *time, data })
        .map_err(|error| SendError::NotSent(format!("the event cannot be encoded: {error}")))?;
    // The time distinguishes this event from one that gets the same offset after a restore.
    let id = format!("msg_{}", hex::encode(&Sha256::digest(format!("{stream}#{offset}@{time}"))[..16]));
    let seconds = now.as_micros() / 1_000_000;
    let mut request = Request::new(Method::POST, url)
        .header("content-type", "application/json")?
        .header("webhook-signature", &keys.sign(&id, seconds, &body))?
        .header("webhook-timestamp", &seconds.to_string())?
        .header("webhook-id", &id)?;
    if let Some(trace) = &event.trace {
        request = request.header("traceparent", &trace.traceparent)?;
    }
    Ok(Request { body: body.into(), ..request })
}

/// Interprets the receiver's status. The body is never kept, because the receiver may be on a private
/// network.
pub(super) fn check_status(response: &Response<Collected>) -> Result<(), Failure> {
    let (status, retry_after) = (response.status.as_u16(), response.retry_after());
    let fault = |code| Fault::new(code, format!("the receiver answered {status}"));
    match status {
        200..300 => Ok(()),
        410 => Err(Failure::Permanent(fault(GONE))),
        _ => Err(Failure::Transient { fault: fault("receiver_refused"), retry_after }),
    }
}
