use serde::{Deserialize, Serialize};

use crate::{Era, Offset, Payload, StreamId, Timestamp};

/// An event as the journal holds it.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredEvent {
    /// Its position in the stream, counted from 1.
    pub offset: u64,
    /// When it was stored, by its writer's clock.
    pub time: Timestamp,
    /// The name of its type, such as `shop/order-placed`.
    pub event_type: String,
    /// Its body.
    pub payload: Payload,
    /// Its idempotency key, if it has one.
    pub key: Option<String>,
    /// Who appended it.
    pub author: Author,
    /// The cross-posts that led to this event, oldest first.
    pub chain: Vec<Hop>,
    /// The trace in which it was appended.
    pub trace: Option<TraceContext>,
    /// Whether it predates a restore, or was imported.
    pub lineage: Lineage,
}

impl StoredEvent {
    /// Returns [`StoredEvent::offset`] as the runtime's own type.
    pub fn position(&self) -> Offset {
        Offset::new(self.offset)
    }
}

/// Says whether an event was imported, and whether it predates a restore. Each restore begins a new era.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lineage {
    /// The era in which it was written.
    pub era: u64,
    /// The era of the input that led to it. If that has ended, the same input may have led to the
    /// same event before, in the time that the restore lost.
    pub cause_era: u64,
    /// Whether the event came from an import. Processors fold such an event, and take no action for it.
    pub is_imported: bool,
}

impl Lineage {
    /// The era of an installation that has never been restored.
    pub const FIRST_ERA: u64 = Era::FIRST.get();

    /// Returns [`Lineage::era`] as the runtime's own type.
    pub fn written_in(self) -> Era {
        Era::new(self.era)
    }

    /// Returns [`Lineage::cause_era`] as the runtime's own type.
    pub fn caused_in(self) -> Era {
        Era::new(self.cause_era)
    }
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
    /// The name of the processor.
    pub processor: String,
    /// The stream that holds the cause.
    pub stream: StreamId,
    /// The offset of the cause.
    pub offset: u64,
}

/// W3C trace context.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TraceContext {
    /// The value of the `traceparent` header.
    pub traceparent: String,
    /// The value of the `tracestate` header.
    pub tracestate: String,
}
