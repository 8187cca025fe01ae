//! The *witness* is a record of what the lasting logs are known to have held.
//!
//! It is kept in the fleet's bucket, among the blobs and among the secrets, so that whichever of them survives can
//! speak for the others. A copy that is missing shows that its own log was emptied.

use std::collections::BTreeMap;

use everturn_base::Sequence;
use everturn_broker::{Message, Upkeep};
use serde::{Deserialize, Serialize};

use crate::{
    Layout, Result,
    layout::{Names, Space},
};

/// A commit's random id lies within this many of its first bytes, and none of its content does.
const PRINTED_BYTES: usize = 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Witness {
    /// The witness speaks only for this layout's era.
    pub layout: Layout,
    /// Every record of the layout was lost, so this one comes from the settings.
    pub is_layout_guessed: bool,
    pub storage_bytes: u64,
    /// Every log has been created, and every copy has been written.
    pub is_everywhere: bool,
    /// Each log has reached its mark.
    pub marks: BTreeMap<String, Mark>,
    pub anchors: BTreeMap<String, Anchor>,
    /// This says what is wrong with each log that has lost data.
    pub losses: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Mark {
    pub sequence: Sequence,
    /// This tells the commit from another that is later stored at the same sequence.
    pub print: Option<u64>,
}

/// A commit that was once a shard's first. It stays for as long as no tombstone of its stream has replaced it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Anchor {
    pub address: String,
    pub mark: Mark,
}

impl Mark {
    pub fn at(sequence: Sequence) -> Self {
        Self { sequence, print: None }
    }

    pub fn of_commit(sequence: Sequence, payload: &[u8]) -> Self {
        let mix = |print: u64, byte: &u8| print.wrapping_mul(257).wrapping_add(u64::from(*byte));
        Self { sequence, print: Some(payload.iter().take(PRINTED_BYTES).fold(0, mix)) }
    }

    /// Returns whether this message has taken the place of the marked commit.
    pub fn is_replaced_by(self, message: &Message) -> bool {
        message.sequence == self.sequence
            && self.print.is_some()
            && self != Self::of_commit(message.sequence, &message.payload)
    }
}

impl Witness {
    pub fn new(layout: Layout, storage_bytes: u64) -> Self {
        Self {
            layout,
            is_layout_guessed: false,
            storage_bytes,
            is_everywhere: false,
            marks: BTreeMap::new(),
            anchors: BTreeMap::new(),
            losses: BTreeMap::new(),
        }
    }

    pub fn mark(&self, log: &str) -> Mark {
        self.marks.get(log).copied().unwrap_or_default()
    }

    pub fn raise(&mut self, log: &str, mark: Mark) {
        let rank = |mark: Mark| (mark.sequence, mark.print.is_some());
        match self.marks.get_mut(log) {
            Some(old) if rank(*old) < rank(mark) => *old = mark,
            None if mark.sequence > Sequence::ZERO => {
                self.marks.insert(log.to_owned(), mark);
            }
            _ => {}
        }
    }

    /// Adds what another witness of the same era knows.
    pub fn absorb(&mut self, other: &Self) {
        self.is_everywhere |= other.is_everywhere;
        self.storage_bytes = self.storage_bytes.max(other.storage_bytes);
        for (log, mark) in &other.marks {
            self.raise(log, *mark);
        }
        for (log, anchor) in &other.anchors {
            self.anchors.entry(log.clone()).or_insert_with(|| anchor.clone());
        }
        for (log, problem) in &other.losses {
            self.losses.entry(log.clone()).or_insert_with(|| problem.clone());
        }
    }
}

/// One of the places in which the witness is kept.
pub(super) struct Shelf {
    pub log: String,
    pub subject: String,
}

impl Shelf {
    /// Returns the shelves in the fleet's bucket, among the blobs and among the secrets, in that order.
    pub fn all(
        names: &Names,
        bucket: &everturn_broker::Bucket,
        secrets: &everturn_broker::Bucket,
    ) -> [Self; 3] {
        [
            Self { log: bucket.log().to_owned(), subject: bucket.subject("witness") },
            Self { log: names.blobs(), subject: names.subject(Space::Witness, "blobs") },
            Self { log: secrets.log().to_owned(), subject: names.subject(Space::Witness, "secrets") },
        ]
    }

    /// Returns the copy, if there is one that can be read, and the sequence that a write must expect.
    pub async fn read(&self, broker: &dyn Upkeep) -> Result<(Option<Witness>, Sequence)> {
        Ok(match last_if_kept(broker, &self.log, &self.subject).await? {
            Some(message) => (serde_json::from_slice(&message.payload).ok(), message.sequence),
            None => (None, Sequence::ZERO),
        })
    }
}

/// Returns a subject's last message, or `None` if it has none or its whole log is missing.
pub(super) async fn last_if_kept(broker: &dyn Upkeep, log: &str, subject: &str) -> Result<Option<Message>> {
    // A cluster may not answer at all for a log that it lacks.
    match broker.find(log).await? {
        Some(_) => Ok(broker.last(log, subject).await?),
        None => Ok(None),
    }
}
