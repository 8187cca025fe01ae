//! What a caller asks of an append, and what it is told.

use std::sync::Arc;

use everturn_base::{
    Author, Event, Hop, Invalid, Obligation, Payload, StoredEvent, TraceContext, check_id, limits,
    obligation::Settled, system::Removed,
};

use crate::{
    Fence, Result, Stream,
    index::{Fingerprint, fingerprint},
    observe::Sending,
};

#[derive(Clone, Debug)]
pub struct NewEvent {
    pub event_type: String,
    pub payload: Payload,
    /// Lasts as long as the stream does.
    pub key: Option<String>,
    pub author: Author,
    pub chain: Vec<Hop>,
}

impl NewEvent {
    pub fn new<E: Event>(author: Author, event: &E) -> Result<Self> {
        let payload = Payload::new(event).map_err(|error| Invalid::new("payload", error.to_string()))?;
        Ok(Self { event_type: E::TYPE.to_owned(), payload, key: None, author, chain: Vec::new() })
    }

    /// Part of a stream's birth: safe to append on every contact, if its body is always the same.
    pub fn birth<E: Event>(author: Author, event: &E) -> Result<Self> {
        Ok(Self::new(author, event)?.with_key(format!("birth/{}", E::TYPE)))
    }

    /// Every writer of a settlement uses one key, so the first wins.
    pub fn settlement<O: Obligation>(author: Author, settled: &Settled<O>) -> Result<Self> {
        Ok(Self::new(author, settled)?.with_key(format!("settled#{}", settled.request)))
    }

    pub fn with_key(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }
    }
}

/// Events that are appended together or not at all.
#[derive(Clone, Debug, Default)]
pub struct Append {
    pub events: Vec<NewEvent>,
    /// Makes this a decision: it holds only while that is the stream's last offset.
    pub expect_offset: Option<u64>,
    /// Makes this hold only for one incarnation of the stream.
    pub incarnation: Option<u64>,
    pub fence: Option<Fence>,
    pub trace: Option<TraceContext>,
    /// The era of the input that led to these events, if that may be an earlier one.
    pub cause_era: Option<u64>,
}

impl Append {
    pub fn of(events: impl IntoIterator<Item = NewEvent>) -> Self {
        Self { events: events.into_iter().collect(), ..Self::default() }
    }

    /// What [`Stream::append`] would refuse it for.
    pub fn validate(&self) -> std::result::Result<(), Invalid> {
        self.check().map(drop)
    }

    /// Returns each event's fingerprint, where it has a key.
    pub(crate) fn check(&self) -> std::result::Result<Vec<Option<Fingerprint>>, Invalid> {
        let count = self.events.len();
        if !(1..=limits::EVENTS_PER_COMMIT).contains(&count) {
            return Err(Invalid::new(
                "events",
                format!("has {count} items, and must have 1 to {}", limits::EVENTS_PER_COMMIT),
            ));
        }
        if self.bytes() > limits::APPEND_BYTES {
            return Err(Invalid::new("events", format!("are larger than {} bytes", limits::APPEND_BYTES)));
        }
        let mut bodies = std::collections::HashMap::new();
        let mut check = |event: &NewEvent| {
            check_id("type", &event.event_type)?;
            if event.event_type == Removed::TYPE {
                return Err(Invalid::new("type", "is that of a tombstone"));
            }
            let Some(key) = &event.key else { return Ok(None) };
            if event.author == Author::Client {
                check_id("idempotency_key", key)?;
            }
            let print = fingerprint(&event.author, key, &event.event_type, &event.payload)
                .map_err(|error| Invalid::new("payload", error.to_string()))?;
            if *bodies.entry(print.key).or_insert(print.body) != print.body {
                return Err(Invalid::new(
                    "idempotency_key",
                    "is also the key of another event in this append",
                ));
            }
            Ok(Some(print))
        };
        let in_place = |index, invalid: Invalid| {
            Invalid::new(format!("events[{index}].{}", invalid.field), invalid.reason)
        };
        self.events
            .iter()
            .enumerate()
            .map(|(index, event)| check(event).map_err(|invalid| in_place(index, invalid)))
            .collect()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.events.iter().map(|event| event.payload.json().len()).sum()
    }
}

#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub enum Outcome {
    /// Each event's offset. One whose key and body were there already has its first offset.
    Committed(Vec<u64>),
    /// Every event was there already.
    Duplicate(Vec<u64>),
    /// The event at `index` has the key of `winner`, and another body. Nothing was written.
    Conflict { index: usize, winner: Arc<StoredEvent> },
    /// The last offset is not `expect_offset`.
    Moved { head: u64 },
    /// The stream was removed since that incarnation.
    Removed,
    /// A later owner has written to the stream.
    Fenced,
}

impl Stream {
    /// Once it has sent the events, this waits for as long as it takes to learn their fate.
    /// If the future is dropped, they may or may not be appended.
    pub async fn append(&self, mut append: Append) -> Result<Outcome> {
        let prints = append.check()?;
        let sending = Sending::begin(self, &mut append);
        let verdict = self.enqueue(append, prints, false).await;
        sending.end(&verdict);
        verdict
    }
}
