//! Holds what a worker keeps for one partition that it owns.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use everturn_base::{Sequence, StreamId, Task, Timestamp};
use everturn_fleet::{DueSlot, InterestSet};
use everturn_journal::{Fence, Stream};
use tokio::time::Instant;

use super::{
    mailbox::Mailbox,
    table::{Admission, Unstored},
};
use crate::offer::MadeOffer;

/// A worker that has lived this long with no inherited work left was not killed by any.
const RECOVERY_TIME: Duration = Duration::from_secs(5);

/// A processor's index in its domain, and a stream.
pub(super) type Key = (usize, StreamId);

pub(super) struct Partition {
    pub fence: Fence,
    /// This is the shard's head when the `due` entries were loaded. Until then the partition is not fed.
    pub opened_at: Option<Sequence>,
    /// A processor has more than one lane when the last owner lacked some of its interests.
    pub lanes: Vec<Lane>,
    pub deferred: BTreeSet<StreamId>,
    pub awake: BTreeMap<Key, Awake>,
    pub asleep: BTreeMap<Key, (Timestamp, DueSlot)>,
    /// These belong to streams that are awake or asleep.
    pub offers: BTreeMap<Key, Vec<MadeOffer>>,
    /// This holds the cursors of followers, by their index.
    pub unstored: BTreeMap<usize, Unstored>,
    /// This many of its owners died in a row before this one. It is 0 once this one has recovered.
    pub deaths: u32,
    /// This is when the partition last had no feed, or had inherited work ahead of it.
    pub unsettled_at: Instant,
}

pub(super) struct Awake {
    pub mailbox: Arc<Mailbox>,
    pub place: Place,
    pub admission: Admission,
}

pub(super) enum Place {
    /// The stream waits for room, or for an earlier owner to release the stream.
    Waiting(DueSlot),
    Running {
        stream: Stream,
        /// All its attempts wait for another pool, so it takes up no room.
        is_queued: bool,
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
pub(super) type Positions = [Sequence; 2];

/// Those of a processor's interests that are fed from one cursor.
pub(super) struct Lane {
    pub processor: usize,
    pub interests: InterestSet,
    /// This is the cursor when the partition was taken. It never moves back from there.
    taken_at: Sequence,
    /// Commits were delivered up to this sequence before its current feed began.
    pub before: Sequence,
    pub by: Option<Pace>,
}

impl Lane {
    pub fn new(processor: usize, interests: InterestSet, cursor: Sequence) -> Self {
        Self { processor, interests, taken_at: cursor, before: cursor, by: None }
    }

    pub fn through(&self, positions: Positions) -> Sequence {
        self.by.map_or(Sequence::ZERO, |pace| positions[pace as usize]).max(self.before)
    }
}

impl Partition {
    pub fn new(fence: Fence, lanes: Vec<Lane>, deferred: BTreeSet<StreamId>, deaths: u32) -> Self {
        Self {
            fence,
            opened_at: None,
            lanes,
            deferred,
            awake: BTreeMap::new(),
            asleep: BTreeMap::new(),
            offers: BTreeMap::new(),
            unstored: BTreeMap::new(),
            deaths,
            unsettled_at: Instant::now(),
        }
    }

    /// Returns whether what killed the last owner may still be ahead. Once that is false, it stays so.
    pub fn is_recovering(&mut self) -> bool {
        if self.deaths == 0 {
            return false;
        }
        if self.opened_at.is_none() || self.awake.values().any(|awake| awake.mailbox.has_inherited_work()) {
            self.unsettled_at = Instant::now();
        } else if self.unsettled_at.elapsed() >= RECOVERY_TIME {
            self.deaths = 0;
        }
        self.deaths > 0
    }

    /// Returns each lane's cursor: everything delivered, short of the first commit that a stream or a follower
    /// still holds.
    pub fn cursors(&self, positions: Positions) -> impl Iterator<Item = (&Lane, Sequence)> {
        let unstored = self.unstored.iter().filter_map(|(follower, it)| Some((*follower, it.first()?)));
        let mut held = BTreeMap::from_iter(unstored);
        for ((processor, _), awake) in &self.awake {
            if let Some(unpassed) = awake.mailbox.unpassed() {
                let first = held.entry(*processor).or_insert(unpassed);
                *first = unpassed.min(*first);
            }
        }
        self.lanes.iter().map(move |lane| {
            let limit = held.get(&lane.processor).map_or(Sequence::MAX, |unpassed| unpassed.previous());
            (lane, lane.through(positions).min(limit).max(lane.taken_at))
        })
    }
}
