//! A process's one handle for a stream, and what it remembers of it.

use std::{
    any::TypeId,
    collections::{BTreeMap, HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use everturn_base::{Host, StoredEvent, StreamId, Task};
use everturn_broker::Broker;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, OnceCell},
    time::Instant,
};

use crate::{
    Epoch, Journal,
    commit::Commit,
    fold::AnyView,
    index::Index,
    layout::{Names, Space},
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

#[derive(Clone)]
pub struct Stream(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub journal: Journal,
    pub id: StreamId,
    pub address: String,
    pub shard: u32,
    pub state: Mutex<State>,
    /// Notified when the head moves or may have.
    pub news: Notify,
    pub syncing: tokio::sync::Mutex<()>,
    pub queue: Mutex<Queue>,
    pub subscription: OnceCell<Task>,
    pub views: Mutex<HashMap<TypeId, Arc<dyn AnyView>>>,
    last_used: Mutex<Instant>,
    released: Notify,
}

#[derive(Default)]
pub(crate) struct State {
    pub known: Known,
    pub is_loaded: bool,
    /// The highest broker sequence that is known to hold a commit of this stream.
    pub heard_of: u64,
    /// Counts the reasons to ask the broker for the head. `doubts_settled` follows it.
    pub doubts: u64,
    pub doubts_settled: u64,
    pub is_saving_index: bool,
}

/// A prefix of the stream.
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

/// What the next commit builds on.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Tip {
    #[prost(uint64, tag = "1")]
    pub offset: u64,
    #[prost(uint64, tag = "2")]
    pub sequence: u64,
    #[prost(uint64, tag = "3")]
    pub incarnation: u64,
    #[prost(btree_map = "string, message", tag = "4")]
    pub epochs: BTreeMap<String, Epoch>,
    #[prost(uint64, tag = "5")]
    pub imported: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Head {
    /// The last event's offset, or 0.
    pub offset: u64,
    /// The offset of the latest tombstone, or 0. Nothing before it can be read.
    pub incarnation: u64,
}

impl Head {
    pub fn is_empty(self) -> bool {
        self.offset == self.incarnation
    }
}

impl Tip {
    pub fn head(&self) -> Head {
        Head { offset: self.offset, incarnation: self.incarnation }
    }
}

impl Known {
    /// A tombstone follows anything, since what preceded it may be purged.
    pub fn is_followed_by(&self, commit: &Commit) -> bool {
        commit.first_offset == self.tip.offset + 1
            || (commit.is_tombstone() && commit.first_offset > self.tip.offset)
    }

    pub fn apply(&mut self, sequence: u64, commit: &Commit, events: Vec<Arc<StoredEvent>>) {
        if commit.is_tombstone() {
            *self = Self::default();
        }
        let (offset, incarnation) = (commit.last_offset(), commit.incarnation);
        self.tip =
            Tip { offset, sequence, incarnation, epochs: commit.epochs.clone(), imported: commit.imported };
        self.index.add(commit.first_offset, sequence, &events);
        let bytes = events.iter().map(|event| event.payload.json().len() + size_of::<StoredEvent>()).sum();
        self.recent.push_back(Recent { events, bytes });
        while self.recent.len() > RECENT_COMMITS
            || (self.recent.len() > 1
                && self.recent.iter().map(|recent| recent.bytes).sum::<usize>() > RECENT_BYTES)
        {
            self.recent.pop_front();
        }
    }
}

impl Journal {
    /// How long a stream that falls idle now should stay in memory, given its usual time.
    pub fn idle_time(&self, usual: Duration) -> Duration {
        if self.0.streams.lock().len() > ROOMY_STREAMS { usual.min(BRIEF_IDLE) } else { usual }
    }

    /// Does no I/O.
    pub fn stream(&self, id: &StreamId) -> Stream {
        let mut streams = self.0.streams.lock();
        if let Some(inner) = streams.get(id).and_then(std::sync::Weak::upgrade) {
            *inner.last_used.lock() = Instant::now();
            return Stream(inner);
        }
        let layout = self.layout();
        let stream = Stream(Arc::new(Inner {
            journal: self.clone(),
            id: id.clone(),
            address: layout.address(id),
            shard: layout.shard_of(layout.partition_of(id)),
            state: Mutex::default(),
            news: Notify::new(),
            syncing: Default::default(),
            queue: Mutex::default(),
            subscription: OnceCell::new(),
            views: Mutex::default(),
            last_used: Mutex::new(Instant::now()),
            released: Notify::new(),
        }));
        streams.insert(id.clone(), Arc::downgrade(&stream.0));
        drop(streams);
        self.host().spawn(stream.clone().linger()).detach();
        stream
    }
}

impl Stream {
    pub fn id(&self) -> &StreamId {
        &self.0.id
    }

    pub fn journal(&self) -> &Journal {
        &self.0.journal
    }

    /// Lets the handle leave memory now, unless someone else is using it.
    pub async fn release(self) {
        self.save_before_sleep().await;
        self.0.released.notify_one();
    }

    /// Keeps the handle in memory while it is in use, and a little longer.
    async fn linger(self) {
        loop {
            let idle = self.journal().idle_time(IDLE);
            if tokio::time::timeout(idle, self.0.released.notified()).await.is_ok() {
                return;
            }
            if Arc::strong_count(&self.0) == 1 && self.0.last_used.lock().elapsed() >= idle {
                return Box::pin(self.save_before_sleep()).await;
            }
        }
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

    pub(crate) fn subject(&self) -> String {
        self.names().subject(Space::Journal, &self.0.address)
    }

    /// A subject that belongs to this stream, outside the journal itself.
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
