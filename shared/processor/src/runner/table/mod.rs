//! Tracks a worker's streams: which are awake, which wait for room, and when the sleeping ones are due.

mod delivery;
mod feeding;
mod following;
mod gauges;
mod memory;
mod offers;
mod ownership;
mod room;
mod scheduling;
mod suspensions;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use everturn_base::{FairPool, Sequence, Task, Timestamp};
use everturn_fleet::{DueSlot, DueStore, Features, Interests};
use everturn_journal::Journal;
pub(super) use following::Unstored;
pub(super) use gauges::Gauges;
pub(super) use memory::Admission;
pub(super) use ownership::Ownership;
use parking_lot::Mutex;
use tokio::sync::Notify;

use self::room::Room;
use super::{
    WorkerSettings,
    partition::{Awake, Key, Partition, Place, Positions},
    run_queue::RunQueue,
};
use crate::Domain;

/// Heartbeats share a log with `due` entries, and must not queue behind thousands of them.
const DUE_WRITES: u64 = 32;

pub(crate) struct StreamTable {
    pub(super) journal: Journal,
    pub(super) domain: Domain,
    pub(super) settings: WorkerSettings,
    /// These are in the order of the domain's processors.
    pub(super) interests: Vec<Arc<Interests>>,
    pub(super) own_features: Features,
    /// These are the features that the domain's running builds have between them.
    pub(super) fleet_features: Mutex<Features>,
    pub(super) due: DueStore,
    pub(super) due_writes: FairPool,
    /// This is held by the one stream that is on trial, so that a death has one suspect.
    pub(super) trial_lock: Arc<tokio::sync::Mutex<()>>,
    /// There is one for each shard, which is notified when a partition comes or goes.
    pub(super) moves: Vec<Notify>,
    pub(super) attempt_permits: FairPool,
    pub(super) run_queue: RunQueue,
    pub(super) attempts_started: metrics::Counter,
    released: Arc<Notify>,
    /// This is notified when the last worker of some build has gone.
    pub(super) build_left: Notify,
    /// This is notified when a follower has something to store.
    followed: Notify,
    timers_changed: Notify,
    admitted: Notify,
    /// Each stream that waits for memory holds a clone of this.
    awaiting_memory: Arc<()>,
    state: Mutex<State>,
}

struct State {
    partitions: BTreeMap<u32, Partition>,
    /// There is one for each shard.
    feeds: Vec<Feed>,
    finishing: BTreeMap<u32, BTreeMap<Key, Awake>>,
    room: Room,
    timers: BTreeSet<(Timestamp, u32, Key)>,
    lateness: gauges::Lateness,
    /// Each task watches for the end of one project's suspension.
    suspensions: BTreeMap<String, Task>,
}

#[derive(Clone, Copy, Default)]
struct Feed {
    positions: Positions,
    /// This is the highest sequence of the shard that is known to exist.
    head: Sequence,
    holders_checked_at: Sequence,
}

impl StreamTable {
    pub(super) fn new(
        journal: Journal,
        domain: Domain,
        settings: WorkerSettings,
        interests: Vec<Arc<Interests>>,
        released: Arc<Notify>,
    ) -> Arc<Self> {
        let shards = journal.layout().shards as usize;
        Arc::new(Self {
            due: DueStore::new(journal.clone(), &domain.name),
            due_writes: FairPool::new(DUE_WRITES),
            trial_lock: Arc::default(),
            moves: (0..shards).map(|_| Notify::new()).collect(),
            attempt_permits: FairPool::with_headroom(settings.max_attempts as u64),
            run_queue: RunQueue::new(),
            attempts_started: metrics::counter!("everturn_attempts_total", "domain" => domain.name.clone()),
            build_left: Notify::new(),
            followed: Notify::new(),
            timers_changed: Notify::new(),
            admitted: Notify::new(),
            awaiting_memory: Arc::default(),
            state: Mutex::new(State {
                partitions: BTreeMap::new(),
                feeds: vec![Feed::default(); shards],
                finishing: BTreeMap::new(),
                room: Room::new(settings.max_streams),
                timers: BTreeSet::new(),
                lateness: gauges::Lateness::default(),
                suspensions: BTreeMap::new(),
            }),
            own_features: domain.features(),
            fleet_features: Mutex::default(),
            journal,
            domain,
            settings,
            interests,
            released,
        })
    }

    /// Stops every actor and attempt. The cursors stay, for the last heartbeat.
    pub(super) fn abort(&self) {
        let mut state = self.state.lock();
        state.finishing.clear();
        state.room.queue.retain(|_| false);
        for partition in state.partitions.values_mut() {
            partition.opened_at = None;
            partition.offers.clear();
            for awake in partition.awake.values_mut() {
                awake.place = Place::Waiting(DueSlot::default());
                awake.admission = Admission::Unasked;
            }
        }
    }
}
