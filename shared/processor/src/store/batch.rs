//! Defines what a caller asks a stream to append, and what it is told.

use std::sync::Arc;

use everturn_base::{Author, Event, StoredEvent};
use everturn_journal::{Append, NewEvent, Result};
use everturn_telemetry::current_trace;

use super::Writer;

/// Events that [`StreamHandle::write`](super::StreamHandle::write) appends together or not at all.
///
/// An event whose key the stream already has is left out if its body is the same. If its body differs,
/// nothing is written, and the answer is [`Appended::Conflict`].
#[derive(Clone, Default)]
#[must_use = "a batch does nothing until it is written"]
pub struct Batch {
    /// Each event comes with the name from which its key is still to be made.
    events: Vec<(Result<NewEvent>, Option<String>)>,
    expect_offset: Option<u64>,
}

/// The events get their real author when they are written.
const UNKNOWN_AUTHOR: Author = Author::Service(String::new());

impl Batch {
    /// Makes an empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an event under the default key. `name` tells it from the other events that the same request, or
    /// the kept jobs of the same stream, append to the target.
    pub fn event(self, name: &str, event: &impl Event) -> Self {
        self.push(NewEvent::new(UNKNOWN_AUTHOR, event), Some(name.to_owned()))
    }

    /// Adds an event under a key of your own, for a fact that several requests may try to append.
    pub fn keyed(self, key: &str, event: &impl Event) -> Self {
        self.push(NewEvent::new(UNKNOWN_AUTHOR, event).map(|event| event.with_key(key)), None)
    }

    /// Adds an event that a stream holds once, such as the one that begins it. It is keyed by its type.
    pub fn birth(self, event: &impl Event) -> Self {
        self.push(NewEvent::birth(UNKNOWN_AUTHOR, event), None)
    }

    /// Adds an event with no key, which is stored again each time. Use it with [`Batch::if_at`], or for
    /// an event that does no harm twice.
    pub fn unkeyed(self, event: &impl Event) -> Self {
        self.push(NewEvent::new(UNKNOWN_AUTHOR, event), None)
    }

    /// Adds the events of another batch after those of this one.
    pub fn followed_by(mut self, other: Self) -> Self {
        self.events.extend(other.events);
        Self { expect_offset: self.expect_offset.or(other.expect_offset), ..self }
    }

    /// Makes the batch a decision, which is written only while `offset` is the stream's last.
    /// Take the offset from the [`View`](super::View) that you decided on.
    pub fn if_at(self, offset: u64) -> Self {
        Self { expect_offset: Some(offset), ..self }
    }

    fn push(mut self, event: Result<NewEvent>, name: Option<String>) -> Self {
        self.events.push((event, name));
        self
    }

    pub(super) fn into_append(self, writer: &Writer) -> Result<Append> {
        let mut events = Vec::with_capacity(self.events.len());
        for (event, name) in self.events {
            let event = NewEvent { author: Author::Service(writer.domain.clone()), ..event? };
            events.push(match name {
                Some(name) => event.with_key(format!("{}/{name}", writer.key_prefix)),
                None => event,
            });
        }
        Ok(Append {
            expect_offset: self.expect_offset,
            trace: current_trace(),
            cause_era: writer.cause_era,
            ..Append::of(events)
        })
    }
}

/// What became of an append.
#[derive(Clone, Debug, PartialEq)]
pub enum Appended {
    /// The events are stored at these offsets, by this call or by an earlier one.
    Stored(Vec<u64>),
    /// An event has the key of a stored one and another body, so nothing was written.
    Conflict {
        /// The event's place in the batch, counted from 0.
        index: usize,
        /// The stored event that has the key.
        winner: Arc<StoredEvent>,
    },
    /// The stream has moved past the offset in [`Batch::if_at`], so nothing was written. Read it and decide again.
    Moved,
    /// The incarnation that was opened has been removed, so nothing was written.
    Removed,
}

impl Appended {
    /// Returns the offset of the batch's last event, or after a conflict that of the event which won.
    pub fn offset(&self) -> Option<u64> {
        match self {
            Self::Stored(offsets) => offsets.last().copied(),
            Self::Conflict { winner, .. } => Some(winner.offset),
            Self::Moved | Self::Removed => None,
        }
    }
}
