//! A worker's streams: which are awake, which wait for room, and when the sleeping ones are due.

mod feeding;
mod gauges;
mod seating;
mod tenancy;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::{Arc, atomic::AtomicUsize},
};

use everturn_base::Timestamp;
use everturn_fleet::{DueBook, DueSlot};
use everturn_journal::Journal;
pub(super) use gauges::Gauges;
use parking_lot::Mutex;
pub(super) use tenancy::Tenancy;
use tokio::sync::{Notify, Semaphore};

use super::{
    WorkerSettings,
    partition::{Awake, Key, Partition, Place, Positions},
};
use crate::Domain;

/// Heartbeats share a log with `due` entries, and must not queue behind thousands of them.
const DUE_WRITES: usize = 32;

pub(crate) struct Roster {
    pub(super) journal: Journal,
    pub(super) domain: Domain,
    pub(super) settings: WorkerSettings,
    /// By processor and shard.
    pub(super) activations: Arc<[Vec<u64>]>,
    pub(super) due: DueBook,
    pub(super) due_writes: Semaphore,
    /// By shard: notified when a partition comes or goes.
    pub(super) moves: Vec<Notify>,
    pub(super) attempt_permits: Arc<Semaphore>,
    pub(super) awaiting_permits: AtomicUsize,
    pub(super) attempts_started: metrics::Counter,
    /// Asks one idle actor to give up its seat.
    pub(super) crowded: Notify,
    released: Arc<Notify>,
    timers_changed: Notify,
    admitted: Notify,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    partitions: BTreeMap<u32, Partition>,
    /// By shard.
    feeds: Vec<Feed>,
    lingering: BTreeMap<u32, BTreeMap<Key, Awake>>,
    waiting: VecDeque<(u32, Key)>,
    seated: usize,
    timers: BTreeSet<(Timestamp, u32, Key)>,
    lateness: gauges::Lateness,
}

#[derive(Clone, Copy, Default)]
struct Feed {
    positions: Positions,
    /// The highest sequence of the shard that is known to exist.
    head: u64,
    hurried_at: u64,
}

impl Roster {
    pub(super) fn new(
        journal: Journal,
        domain: Domain,
        settings: WorkerSettings,
        activations: Arc<[Vec<u64>]>,
        released: Arc<Notify>,
    ) -> Arc<Self> {
        let shards = journal.layout().shards as usize;
        Arc::new(Self {
            due: DueBook::new(journal.clone(), &domain.name),
            due_writes: Semaphore::new(DUE_WRITES),
            moves: (0..shards).map(|_| Notify::new()).collect(),
            attempt_permits: Arc::new(Semaphore::new(settings.max_attempts)),
            awaiting_permits: AtomicUsize::new(0),
            attempts_started: metrics::counter!("everturn_attempts_total", "domain" => domain.name.clone()),
            crowded: Notify::new(),
            timers_changed: Notify::new(),
            admitted: Notify::new(),
            state: Mutex::new(State { feeds: vec![Feed::default(); shards], ..State::default() }),
            journal,
            domain,
            settings,
            activations,
            released,
        })
    }

    /// Stops every actor and attempt. The cursors stay, for the last heartbeat.
    pub(super) fn abort(&self) {
        let mut state = self.state.lock();
        state.lingering.clear();
        state.waiting.clear();
        for partition in state.partitions.values_mut() {
            partition.opened_at = None;
            partition.awake.values_mut().for_each(|awake| awake.place = Place::Waiting(DueSlot::default()));
        }
    }
}
