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
    /// For each processor: the sequence up to which commits were delivered before the current feed began.
    pub fed: Vec<u64>,
    pub is_in_feed: bool,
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

impl Partition {
    pub fn new(fence: Fence, fed: Vec<u64>, deferred: BTreeSet<StreamId>) -> Self {
        Self {
            fence,
            opened_at: None,
            fed,
            is_in_feed: false,
            deferred,
            awake: BTreeMap::new(),
            asleep: BTreeMap::new(),
        }
    }

    /// Notes how far the feed that is ending had got.
    pub fn leave_feed(&mut self, position: u64) {
        if std::mem::take(&mut self.is_in_feed) {
            self.fed.iter_mut().for_each(|fed| *fed = position.max(*fed));
        }
    }

    /// For each processor: everything delivered, short of the first commit that a stream still holds.
    pub fn cursors(&self, feed_position: u64) -> Vec<u64> {
        let position = if self.is_in_feed { feed_position } else { 0 };
        let mut cursors: Vec<_> = self.fed.iter().map(|fed| position.max(*fed)).collect();
        for ((processor, _), awake) in &self.awake {
            if let Some(unpassed) = awake.mailbox.unpassed() {
                cursors[*processor] = cursors[*processor].min(unpassed - 1);
            }
        }
        cursors
    }
}
