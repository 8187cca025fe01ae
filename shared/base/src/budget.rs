//! Divides a process's memory between the things that grow with its load.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedMutexGuard, OwnedSemaphorePermit, Semaphore};

use crate::{FairPool, Permit};

/// What a process needs when it has nothing to do.
const IDLE_BYTES: u64 = 32 << 20;
/// No cache gains from being larger than this.
const LARGEST_CACHE_BYTES: u64 = 32 << 20;
/// The broker drops a client for which 64 MB are pending, however large that client's budget is.
const LARGEST_READS_BYTES: u64 = 32 << 20;
/// Work this small never waits. It is part of what every attempt and connection costs.
const SMALL_BYTES: u64 = 64 << 10;
/// Work that has begun may grow by this much ahead of work that has not.
const STEP_BYTES: u64 = 1 << 20;
/// A stream's size is not known until it is loaded, so this much is reserved to load one.
const LOAD_BYTES: u64 = 8 << 20;
/// How many things may be past the capacity of the pool for work at once.
const OVERDRAFTS: usize = 2;

/// The memory that one process may use, as three pools of bytes.
///
/// Whoever holds a part of one pool may wait only for a later one, in the order *streams*, *work*, *reads*. So no
/// two holders ever wait for each other.
#[derive(Clone)]
pub struct Budget(Arc<Pools>);

struct Pools {
    total: AtomicU64,
    streams: FairPool,
    work: FairPool,
    reads: FairPool,
    /// The part of `streams` that is only reserved, for streams whose size is not known yet.
    reserved: AtomicU64,
    crowded: Notify,
    /// Each project's right to grow one thing past the capacity of `work`.
    overdrafts: Mutex<BTreeMap<String, Weak<tokio::sync::Mutex<()>>>>,
    free_overdrafts: Arc<Semaphore>,
}

type Overdraft = (OwnedMutexGuard<()>, Option<OwnedSemaphorePermit>);

impl Budget {
    pub(crate) fn unbounded() -> Self {
        Self(Arc::new(Pools {
            total: AtomicU64::new(u64::MAX),
            streams: FairPool::with_headroom(u64::MAX),
            work: FairPool::with_headroom(u64::MAX),
            reads: FairPool::new(LARGEST_READS_BYTES),
            reserved: AtomicU64::new(0),
            crowded: Notify::new(),
            overdrafts: Mutex::default(),
            free_overdrafts: Arc::new(Semaphore::new(OVERDRAFTS)),
        }))
    }

    /// Sets the bytes that the whole process may use. The pools get eleven sixteenths of what an idle process
    /// leaves, and the two caches share one. The last quarter is for sockets and for what the allocator has not
    /// returned yet.
    pub fn set_total(&self, bytes: u64) {
        self.0.total.store(bytes, Relaxed);
        let sixteenth = self.sixteenth();
        self.0.streams.set_capacity(5 * sixteenth);
        self.0.work.set_capacity(5 * sixteenth);
        self.0.reads.set_capacity(sixteenth.min(LARGEST_READS_BYTES));
    }

    /// Returns the bytes that the whole process may use.
    pub fn total(&self) -> u64 {
        self.0.total.load(Relaxed)
    }

    fn sixteenth(&self) -> u64 {
        self.total().saturating_sub(IDLE_BYTES) / 16
    }

    /// Returns the most that the cache of definitions may hold, and the same for the cache of index pages.
    pub fn cache_bytes(&self) -> usize {
        (self.sixteenth() / 2).min(LARGEST_CACHE_BYTES) as usize
    }

    /// Returns the pool for the streams that are in memory. Draw on it through a [`Resident`].
    pub fn streams(&self) -> &FairPool {
        &self.0.streams
    }

    /// Returns the pool for requests, files, replies and results.
    pub fn work(&self) -> &FairPool {
        &self.0.work
    }

    /// Returns the pool for answers that are on their way from the broker.
    pub fn reads(&self) -> &FairPool {
        &self.0.reads
    }

    /// Starts to count something that stays in memory with a stream. It never waits.
    pub fn resident(&self, project: &str) -> Resident {
        Resident { budget: self.clone(), permit: Some(self.0.streams.charge(project, 0)), reserved: 0 }
    }

    /// Returns how much to reserve for loading a stream.
    pub fn load_bytes(&self) -> u64 {
        LOAD_BYTES.min(self.0.streams.capacity() / 8)
    }

    /// Returns whether a project's idle streams leave memory when it is crowded. A project that holds little keeps
    /// them for as long as there is room to load another, so that a neighbour's flood does not make its turns cold.
    pub fn gives_way(&self, project: &str) -> bool {
        let pool = &self.0.streams;
        pool.holds_its_share(project) || pool.capacity().saturating_sub(pool.held()) < self.load_bytes()
    }

    /// Reserves room to load a stream, if there is room now.
    pub fn try_admit(&self, project: &str, bytes: u64) -> Option<Resident> {
        self.0.streams.try_acquire(project, bytes).map(|permit| self.reservation(permit))
    }

    /// Waits for room to load a stream, and has idle streams leave memory if they are in the way.
    pub async fn admit(&self, project: &str, bytes: u64) -> Resident {
        // The request is queued by its first poll, and only then do the streams count as crowded.
        let acquiring = self.0.streams.acquire(project, bytes);
        let (permit, ()) = futures::join!(acquiring, async { self.evict_if_crowded() });
        self.reservation(permit)
    }

    fn reservation(&self, permit: Permit) -> Resident {
        let reserved = permit.amount();
        self.0.reserved.fetch_add(reserved, Relaxed);
        Resident { budget: self.clone(), permit: Some(permit), reserved }
    }

    /// Returns whether an idle stream should leave memory now. A burst of small streams that wait only for each
    /// other's reservations is no reason for that.
    pub fn is_crowded(&self) -> bool {
        let streams = &self.0.streams;
        let (used, capacity) =
            (streams.held().saturating_sub(self.0.reserved.load(Relaxed)), streams.capacity());
        used > capacity || (used > capacity / 4 && streams.waiting() > 0)
    }

    /// Waits until it is this idle stream's turn to leave memory. The one that has waited longest goes first.
    pub async fn eviction(&self) {
        loop {
            self.0.crowded.notified().await;
            if self.is_crowded() {
                return;
            }
        }
    }

    fn evict_if_crowded(&self) {
        if self.is_crowded() {
            self.0.crowded.notify_one();
        }
    }

    /// Waits for room for a piece of work. Small work is only counted. Work that is larger than one project's part
    /// of the pool takes just that part, so that it does not wait for every other project to finish.
    pub async fn reserve(&self, project: &str, bytes: u64) -> Permit {
        let work = &self.0.work;
        if bytes <= SMALL_BYTES {
            return work.charge(project, bytes);
        }
        work.acquire(project, bytes.min(work.capacity() / 4 * 3)).await
    }

    /// Starts to count a piece of work whose size is not known until it has all arrived.
    pub fn growing(&self, project: &str) -> Growing {
        Growing {
            budget: self.clone(),
            project: project.to_owned(),
            permit: self.0.work.charge(project, 0),
            bytes: 0,
            overdraft: None,
        }
    }

    async fn overdraft(&self, project: &str) -> Overdraft {
        let right = {
            let mut rights = self.0.overdrafts.lock();
            rights.retain(|_, right| right.strong_count() > 0);
            let right = rights.get(project).and_then(Weak::upgrade).unwrap_or_default();
            rights.insert(project.to_owned(), Arc::downgrade(&right));
            right
        };
        (right.lock_owned().await, self.0.free_overdrafts.clone().acquire_owned().await.ok())
    }
}

/// The memory that something takes for as long as its stream is loaded.
pub struct Resident {
    budget: Budget,
    /// This is `None` only while the value is dropped.
    permit: Option<Permit>,
    reserved: u64,
}

impl Resident {
    /// Sets the size, and ends any reservation. It never waits, but idle streams leave if there is too little room.
    pub fn resize(&mut self, bytes: u64) {
        if let Some(permit) = &mut self.permit
            && (permit.amount() != bytes || self.reserved > 0)
        {
            permit.resize(bytes);
            self.end_reservation();
        }
    }

    /// Counts what was reserved as being in use.
    pub fn end_reservation(&mut self) {
        self.budget.0.reserved.fetch_sub(std::mem::take(&mut self.reserved), Relaxed);
        self.budget.evict_if_crowded();
    }
}

impl Drop for Resident {
    fn drop(&mut self) {
        self.permit = None;
        self.end_reservation();
    }
}

/// A part of the pool for work that grows piece by piece.
///
/// Things that all wait to grow would wait for ever. So when the pool is full, two of them, of different projects,
/// go on past the capacity until they are dropped, and the others wait.
pub struct Growing {
    budget: Budget,
    project: String,
    /// This leaves out what is overdrawn, which must not use up the room that is kept for other projects.
    permit: Permit,
    bytes: u64,
    overdraft: Option<Overdraft>,
}

impl Growing {
    /// Returns the bytes that it holds.
    pub fn amount(&self) -> u64 {
        self.bytes
    }

    /// Waits until it may hold `bytes` in all.
    pub async fn grow_to(&mut self, bytes: u64) {
        let Some(more) = bytes.checked_sub(self.amount()).filter(|more| *more > 0) else { return };
        let (work, mut granted) = (self.budget.work(), None);
        let is_step = more <= STEP_BYTES && work.held() + more <= work.capacity() / 8 * 7;
        if self.overdraft.is_none() && !is_step {
            tokio::select! {
                biased;
                permit = work.acquire(&self.project, more) => granted = Some(permit),
                right = self.budget.overdraft(&self.project) => self.overdraft = Some(right),
            }
        }
        if self.overdraft.is_none() {
            self.permit.resize(bytes);
        }
        self.bytes = bytes;
        drop(granted);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn in_a_full_pool_one_thing_each_of_two_projects_grows_and_the_others_wait() {
        let budget = Budget::unbounded();
        budget.work().set_capacity(10);
        let _full = budget.work().charge("a", 10);
        let [mut first, mut second, mut other] = ["a", "a", "b"].map(|project| budget.growing(project));

        assert!(first.grow_to(5).now_or_never().is_some());
        let mut waiting = second.grow_to(5).boxed();
        assert!((&mut waiting).now_or_never().is_none());
        assert!(other.grow_to(5).now_or_never().is_some());
        assert!(budget.growing("c").grow_to(5).now_or_never().is_none());
        assert!(first.grow_to(7).now_or_never().is_some());
        drop(first);
        assert!(waiting.now_or_never().is_some());
        assert_eq!((second.amount(), budget.work().held()), (5, 10));
    }

    #[test]
    fn an_idle_stream_leaves_for_one_that_waits_but_not_for_a_burst_of_reservations() {
        let budget = Budget::unbounded();
        budget.streams().set_capacity(100);
        let mut idle = budget.resident("a");
        idle.resize(10);
        let mut eviction = budget.eviction().boxed();
        let mut loading = budget.try_admit("b", 60).unwrap();
        let mut admission = budget.admit("c", 60).boxed();
        assert!((&mut admission).now_or_never().is_none());
        assert!((&mut eviction).now_or_never().is_none());

        loading.resize(35);
        assert!(eviction.now_or_never().is_some());
        drop(idle);
        assert!(admission.now_or_never().is_some());
    }
}
