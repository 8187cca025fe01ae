//! Holds a process's one handle for a stream, and what it remembers of it.

use std::{
    any::TypeId,
    collections::{BTreeMap, HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use everturn_base::{Host, Incarnation, Offset, Resident, Sequence, StoredEvent, StreamId, Task};
use everturn_broker::Broker;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, OnceCell},
    time::Instant,
};

use crate::{
    Epoch, Journal,
    audiences::Audiences,
    commit::Commit,
    fold::AnyView,
    frames::Subscriptions,
    index::Index,
    layout::{ANY_AUDIENCE, Names, Space},
    writer::Queue,
};

/// How long an unused handle stays in memory.
const IDLE: Duration = Duration::from_secs(30);
/// With more streams than this in memory, an idle one stays only briefly, so that memory follows the
/// streams in use and not how quickly new ones come.
const ROOMY_STREAMS: usize = 4096;
const BRIEF_IDLE: Duration = Duration::from_secs(1);
const RECENT_COMMITS: usize = 32;
const RECENT_BYTES: usize = 256 * 1024;
/// What a handle is taken to cost beside its recent events, for its index, its views and its tasks.
const HANDLE_BYTES: usize = 8 * 1024;

#[derive(Clone)]
pub struct Stream(pub(crate) Arc<Inner>, Journal);

pub(crate) struct Inner {
    pub journal: Journal,
    pub id: StreamId,
    pub address: String,
    pub shard: u32,
    pub state: Mutex<State>,
    /// This is notified when the head moves or may have.
    pub news: Notify,
    pub syncing: tokio::sync::Mutex<()>,
    pub queue: Mutex<Queue>,
    pub subscription: OnceCell<Task>,
    pub views: Mutex<HashMap<TypeId, Arc<dyn AnyView>>>,
    pub attempts: Mutex<Subscriptions>,
    resident: Mutex<Resident>,
    last_used: Mutex<Instant>,
    released: Notify,
}

#[derive(Default)]
pub(crate) struct State {
    pub known: Known,
    pub is_loaded: bool,
    /// This is the highest broker sequence that is known to hold a commit of this stream.
    pub highest_seen: Sequence,
    /// Counts the reasons to ask the broker for the head. `marks_checked` follows it.
    pub stale_marks: u64,
    pub marks_checked: u64,
    pub is_saving_index: bool,
}

/// What this process knows of the stream, from its start up to the tip.
#[derive(Default)]
pub(crate) struct Known {
    pub tip: Tip,
    pub index: Index,
    pub recent: VecDeque<Recent>,
}

pub(crate) struct Recent {
    pub events: Vec<Arc<StoredEvent>>,
    bytes: usize,
}

/// Describes the stream's last known commit, on which the next one builds.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Tip {
    pub offset: Offset,
    pub sequence: Sequence,
    pub incarnation: Incarnation,
    pub epochs: BTreeMap<String, Epoch>,
    pub imported: Offset,
    pub audiences: Option<Audiences>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Head {
    /// This is the last event's offset, or 0.
    pub offset: u64,
    /// This is the offset of the latest tombstone, or 0. Nothing before it can be read.
    pub incarnation: u64,
}

impl Head {
    /// Returns [`Head::offset`] as the runtime's own type.
    pub fn position(self) -> Offset {
        Offset::new(self.offset)
    }

    /// Returns [`Head::incarnation`] as the runtime's own type.
    pub fn incarnation(self) -> Incarnation {
        Incarnation::new(self.incarnation)
    }

    pub fn is_empty(self) -> bool {
        self.offset == self.incarnation
    }
}

impl Tip {
    pub fn head(&self) -> Head {
        Head { offset: self.offset.get(), incarnation: self.incarnation.get() }
    }
}

impl Known {
    /// Returns whether `commit` comes next. A tombstone follows anything, since what preceded it may be purged.
    pub fn is_followed_by(&self, commit: &Commit) -> bool {
        commit.first_offset() == self.tip.offset.next()
            || (commit.is_tombstone() && commit.first_offset() > self.tip.offset)
    }

    pub fn apply(&mut self, sequence: Sequence, commit: &Commit, events: Vec<Arc<StoredEvent>>) {
        if commit.is_tombstone() {
            *self = Self::default();
        }
        let (offset, incarnation) = (commit.last_offset(), commit.incarnation());
        let (epochs, audiences) = (commit.epochs.clone(), commit.audiences.clone());
        self.tip = Tip { offset, sequence, incarnation, epochs, imported: commit.imported(), audiences };
        self.index.add(commit.first_offset(), sequence, &events);
        let bytes = events.iter().map(|event| event.payload.json().len() + size_of::<StoredEvent>()).sum();
        self.recent.push_back(Recent { events, bytes });
        while self.recent.len() > RECENT_COMMITS
            || (self.recent.len() > 1 && self.recent_bytes() > RECENT_BYTES)
        {
            self.recent.pop_front();
        }
    }

    fn recent_bytes(&self) -> usize {
        self.recent.iter().map(|recent| recent.bytes).sum()
    }
}

impl Journal {
    /// Returns how long a stream that falls idle now should stay in memory, given its usual time.
    pub fn idle_time(&self, usual: Duration) -> Duration {
        if self.0.streams.lock().len() > ROOMY_STREAMS { usual.min(BRIEF_IDLE) } else { usual }
    }

    /// Returns the process's handle for a stream. It does no I/O.
    pub fn stream(&self, id: &StreamId) -> Stream {
        let mut streams = self.0.streams.lock();
        if let Some(inner) = streams.get(id).and_then(std::sync::Weak::upgrade) {
            *inner.last_used.lock() = Instant::now();
            return Stream(inner, self.clone());
        }
        let layout = self.layout();
        let stream = Stream::unfenced(Arc::new(Inner {
            journal: self.unfenced(),
            id: id.clone(),
            address: layout.address(id),
            shard: layout.shard_of(layout.partition_of(id)),
            state: Mutex::default(),
            news: Notify::new(),
            syncing: Default::default(),
            queue: Mutex::default(),
            subscription: OnceCell::new(),
            views: Mutex::default(),
            attempts: Mutex::default(),
            resident: Mutex::new(self.host().budget().resident(id.project())),
            last_used: Mutex::new(Instant::now()),
            released: Notify::new(),
        }));
        streams.insert(id.clone(), Arc::downgrade(&stream.0));
        drop(streams);
        stream.0.resident.lock().resize(HANDLE_BYTES as u64);
        self.host().spawn(stream.clone().keep_while_used()).detach();
        Stream(stream.0, self.clone())
    }
}

impl Stream {
    pub fn id(&self) -> &StreamId {
        &self.0.id
    }

    pub fn journal(&self) -> &Journal {
        &self.1
    }

    pub(crate) fn unfenced(inner: Arc<Inner>) -> Self {
        let journal = inner.journal.clone();
        Self(inner, journal)
    }

    /// Lets the handle leave memory now, unless someone else is using it.
    pub async fn release(self) {
        self.save_before_sleep().await;
        self.0.released.notify_one();
    }

    /// Keeps the handle in memory while it is in use, and a little longer if there is room.
    async fn keep_while_used(self) {
        let mut was_evicted = false;
        loop {
            let idle = self.journal().idle_time(IDLE);
            was_evicted = tokio::select! {
                biased;
                () = self.0.released.notified() => return,
                () = tokio::time::sleep(idle) => false,
                () = self.eviction(was_evicted) => true,
            };
            if was_evicted {
                self.forget_recent();
            }
            if Arc::strong_count(&self.0) == 1 && (was_evicted || self.0.last_used.lock().elapsed() >= idle) {
                return Box::pin(self.save_before_sleep()).await;
            }
        }
    }

    /// Waits for this handle's turn to give up memory. One that has given up all it can waits for a commit first, or
    /// handles that are in use would pass the turn round for ever.
    async fn eviction(&self, was_evicted: bool) {
        let (budget, news) = (self.host().budget(), self.0.news.notified());
        if was_evicted && self.0.state.lock().known.recent.is_empty() {
            news.await;
        }
        while !budget.gives_way(self.id().project()) {
            self.0.news.notified().await;
        }
        budget.eviction().await;
    }

    fn forget_recent(&self) {
        let known = &mut self.0.state.lock().known;
        known.recent.clear();
        // Only a change of size passes the turn on, and there may have been nothing to forget.
        self.0.resident.lock().resize(0);
        self.weigh(known);
    }

    /// Counts what the handle knows against the process's budget.
    pub(crate) fn weigh(&self, known: &Known) {
        self.0.resident.lock().resize((HANDLE_BYTES + known.recent_bytes()) as u64);
    }

    pub(crate) fn host(&self) -> &Host {
        self.0.journal.host()
    }

    pub(crate) fn broker(&self) -> &dyn Broker {
        self.0.journal.broker()
    }

    pub(crate) fn names(&self) -> &Names {
        self.0.journal.names()
    }

    pub(crate) fn log(&self) -> String {
        self.names().shard(self.0.shard)
    }

    /// Returns the subject of this stream's commits for one audience.
    pub(crate) fn subject(&self, audience: &str) -> String {
        self.names().commits(audience, &self.0.address)
    }

    /// Returns the filter that matches all of this stream's commits.
    pub(crate) fn any_subject(&self) -> String {
        self.subject(ANY_AUDIENCE)
    }

    /// Returns a subject that belongs to this stream, outside the journal itself.
    pub(crate) fn subject_under(&self, space: Space, rest: &str) -> String {
        self.names().subject(space, &format!("{}.{rest}", self.0.address))
    }

    pub(crate) fn tip(&self) -> Tip {
        self.0.state.lock().known.tip.clone()
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        let mut streams = self.journal.0.streams.lock();
        // A new handle may have taken the place already.
        if streams.get(&self.id).is_some_and(|weak| weak.strong_count() == 0) {
            streams.remove(&self.id);
        }
    }
}
