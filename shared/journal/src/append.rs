//! Defines what a caller asks of an append, and what it is told.

use std::sync::Arc;

use everturn_base::{
    Author, Era, Event, Hop, Invalid, Obligation, Payload, StoredEvent, TraceContext, check_id, limits,
    obligation::Settled,
    system::{DefinitionDeleted, ReferentRemoved, Removed},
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
    /// This is the idempotency key. It is remembered for as long as the stream exists.
    pub key: Option<String>,
    pub author: Author,
    pub chain: Vec<Hop>,
}

impl NewEvent {
    pub fn new<E: Event>(author: Author, event: &E) -> Result<Self> {
        let payload = Payload::new(event).map_err(|error| Invalid::new("payload", error.to_string()))?;
        Ok(Self { event_type: E::TYPE.to_owned(), payload, key: None, author, chain: Vec::new() })
    }

    /// Makes an event that begins a stream. It is keyed by its type, so it is safe to append again and again if
    /// its body is always the same.
    pub fn birth<E: Event>(author: Author, event: &E) -> Result<Self> {
        Ok(Self::new(author, event)?.with_key(format!("birth/{}", E::TYPE)))
    }

    /// Makes a request's settlement. Every writer of one uses the same key, so the first wins.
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
    /// This is the era of the input that led to these events, if that may be an earlier one.
    pub cause_era: Option<Era>,
    /// Marks a small record that removes, cancels or revokes something. It may use the storage's last reserve.
    pub is_cleanup: bool,
}

impl Append {
    pub fn of(events: impl IntoIterator<Item = NewEvent>) -> Self {
        Self { events: events.into_iter().collect(), ..Self::default() }
    }

    /// Fails if [`Stream::append`] would refuse these events.
    pub fn validate(&self) -> std::result::Result<(), Invalid> {
        self.check().map(drop)
    }

    /// Validates the append, and returns each event's fingerprint where it has a key.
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

    /// Returns whether this may use the storage's last reserve.
    pub(crate) fn cleans_up(&self) -> bool {
        self.is_cleanup || self.only_deletes()
    }

    /// Returns whether this only records a deletion. There are no more of those than things to delete.
    fn only_deletes(&self) -> bool {
        let deletions = [Removed::TYPE, DefinitionDeleted::TYPE, ReferentRemoved::TYPE];
        let deletes =
            |event: &NewEvent| event.author != Author::Client && deletions.contains(&&*event.event_type);
        self.events.iter().all(deletes)
    }

    pub(crate) fn bytes(&self) -> usize {
        self.events.iter().map(|event| event.payload.json().len()).sum()
    }
}

#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub enum Outcome {
    /// The events are stored at these offsets. One whose key and body were there already keeps its first offset.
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
    /// Appends events in one commit. Once it has sent them, this waits for as long as it takes to learn their
    /// fate. If the future is dropped, they may or may not be appended.
    pub async fn append(&self, append: Append) -> Result<Outcome> {
        let prints = append.check()?;
        // No stream is ever at this offset, so such an append only looks its keys up.
        if append.expect_offset != Some(u64::MAX) {
            crate::about_to_write().await?;
        }
        let sending = Sending::begin(self, &append);
        // A worker's results are never refused for the project's limit, because their work has been done and paid
        // for. Its decisions are, since they start more work.
        let is_bounded = match append.fence {
            Some(_) => append.expect_offset.is_some() && !append.cleans_up(),
            None => append.is_cleanup && !append.only_deletes(),
        };
        let verdict = if is_bounded {
            let (is_cleanup, bytes) = (append.is_cleanup, append.bytes());
            Box::pin(self.within_grace(is_cleanup, bytes, self.enqueue(append, prints, false))).await
        } else {
            self.enqueue(append, prints, false).await
        };
        sending.end(&verdict);
        verdict
    }
}
