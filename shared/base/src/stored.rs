use serde::{Deserialize, Serialize};

use crate::{Payload, StreamId, Timestamp};

/// An event as the journal holds it.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredEvent {
    pub offset: u64,
    pub time: Timestamp,
    pub event_type: String,
    pub payload: Payload,
    pub key: Option<String>,
    pub author: Author,
    /// The cross-posts that led to this event, oldest first.
    pub chain: Vec<Hop>,
    pub trace: Option<TraceContext>,
    pub lineage: Lineage,
}

/// How an event stands to restores and imports. Each restore begins a new era.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lineage {
    /// The era in which it was written.
    pub era: u64,
    /// The era of the input that led to it. If that has ended, the same input may have led to the
    /// same event before, in the time that the restore lost.
    pub cause_era: u64,
    /// It came from a file, and causes nothing.
    pub is_imported: bool,
}

impl Lineage {
    pub const FIRST_ERA: u64 = 1;
}

/// Who appended an event. A client cannot choose this.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", content = "name", rename_all = "snake_case")]
pub enum Author {
    /// A caller of the API. Its idempotency keys never meet those of the other authors.
    Client,
    /// A service on its own account, such as the gateway.
    Service(String),
    /// A processor, on the stream that it was processing.
    Processor(String),
    /// A processor, from another stream: the chain's last hop.
    CrossPost,
}

/// The event that caused a cross-post, and the processor that made it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hop {
    pub processor: String,
    pub stream: StreamId,
    pub offset: u64,
}

/// W3C trace context.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TraceContext {
    pub traceparent: String,
    pub tracestate: String,
}
