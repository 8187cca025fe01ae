//! One event as a request, by the Standard Webhooks specification, and what its answer means.

use everturn_base::{Author, EventSet, Payload, StoredEvent, StreamId, Timestamp};
use everturn_contracts::notification::{self, Raised};
use everturn_notifications::SigningKeys;
use everturn_processor::{Failure, Fault};
use serde::Serialize;
use sha2::{Digest, Sha256};
use url::Url;

use crate::{Request, Response};

/// The code of a receiver that wants no more.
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
) -> Result<Request, Failure> {
    let StoredEvent { offset, time, event_type, payload, author, .. } = event;
    let data = Data { project: stream.project(), stream: stream.path(), offset: *offset, author, payload };
    let body = serde_json::to_string(&Body { r#type: event_type, timestamp: *time, data })
        .map_err(|error| Failure::permanent("event_unreadable", error))?;
    // The time tells it from an event that has the same offset after a restore.
    let id = format!("msg_{}", hex::encode(&Sha256::digest(format!("{stream}#{offset}@{time}"))[..16]));
    let seconds = now.as_micros() / 1_000_000;
    let mut headers = vec![
        ("webhook-signature", keys.sign(&id, seconds, &body)),
        ("webhook-timestamp", seconds.to_string()),
        ("webhook-id", id),
    ];
    headers.extend(event.trace.as_ref().map(|trace| ("traceparent", trace.traceparent.clone())));
    Ok(Request { url, headers, body })
}

/// The answer's body is never kept: the receiver may be a private one.
pub(super) fn judge(&Response { status, retry_after, .. }: &Response) -> Result<(), Failure> {
    let fault = |code| Fault::new(code, format!("the receiver answered {status}"));
    match status {
        200..300 => Ok(()),
        410 => Err(Failure::Permanent(fault(GONE))),
        _ => Err(Failure::Transient { fault: fault("receiver_refused"), retry_after }),
    }
}
