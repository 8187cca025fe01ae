//! What a worker keeps for one partition that it owns.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use everturn_base::{StreamId, Task, Timestamp};
use everturn_fleet::DueSlot;
use everturn_journal::{Fence, Stream};

use super::mailbox::Mailbox;

/// A processor's index in its domain, and a stream.
pub(super) type Key = (usize, StreamId);

pub(super) struct Partition {
    pub fence: Fence,
    /// The shard's head when the `due` entries were loaded. Until then the partition is not fed.
    pub opened_at: Option<u64>,
    /// By processor.
    pub fed: Vec<Fed>,
    pub deferred: BTreeSet<StreamId>,
    pub awake: BTreeMap<Key, Awake>,
    pub asleep: BTreeMap<Key, (Timestamp, DueSlot)>,
}

pub(super) struct Awake {
    pub mailbox: Arc<Mailbox>,
    pub place: Place,
}

pub(super) enum Place {
    /// For room, or for an earlier owner to release the stream.
    Waiting(DueSlot),
    Seated {
        stream: Stream,
        _actor: Task,
    },
}

/// A shard has two feeds, so that a processor that is far behind, such as a new one, delays no other.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pace {
    Live,
    CatchingUp,
}

/// How far each of a shard's feeds has got, by [`Pace`].
pub(super) type Positions = [u64; 2];

#[derive(Clone, Copy)]
pub(super) struct Fed {
    /// The sequence up to which commits were delivered before its current feed began.
    pub before: u64,
    pub by: Option<Pace>,
}

impl Fed {
    pub fn through(self, positions: Positions) -> u64 {
        self.by.map_or(0, |pace| positions[pace as usize]).max(self.before)
    }
}

impl Partition {
    pub fn new(fence: Fence, cursors: impl Iterator<Item = u64>, deferred: BTreeSet<StreamId>) -> Self {
        let fed = cursors.map(|before| Fed { before, by: None }).collect();
        Self { fence, opened_at: None, fed, deferred, awake: BTreeMap::new(), asleep: BTreeMap::new() }
    }

    /// For each processor: everything delivered, short of the first commit that a stream still holds.
    pub fn cursors(&self, positions: Positions) -> Vec<u64> {
        let mut cursors: Vec<_> = self.fed.iter().map(|fed| fed.through(positions)).collect();
        for ((processor, _), awake) in &self.awake {
            if let Some(unpassed) = awake.mailbox.unpassed() {
                cursors[*processor] = cursors[*processor].min(unpassed - 1);
            }
        }
        cursors
    }
}
