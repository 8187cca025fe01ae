//! Keeps a process's cache of the revisions in force, which the journal's announcements keep current.
//!
//! The broker announces a commit before it acknowledges it. So whatever is caused by a changed definition reaches
//! this process after the announcement does, and a look-up takes in every announcement that has arrived.

use std::{
    collections::HashMap,
    future::poll_fn,
    sync::Arc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use everturn_base::{Definition, Offset, StoredEvent, StreamId, Task};
use everturn_broker::Notice;
use futures::{StreamExt, stream::BoxStream};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    Journal, Layout, Result, Revision, Stream,
    layout::{Names, Space, escape},
};

/// What an entry costs beside its payload. A name that has no definition costs this much too.
const ENTRY_BYTES: usize = 1024;
/// Between the servers of a cluster, an announcement can be lost with no sign of it. There an entry is read
/// again when it is used after this long.
const TRUSTED_ON_A_CLUSTER: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct DefinitionCache {
    state: Arc<Mutex<State>>,
    /// One task takes in announcements between look-ups, so that they do not pile up.
    task: tokio::sync::Mutex<Option<Task>>,
}

#[derive(Default)]
struct State {
    /// There is one subscription for each kind that has been looked up.
    announcements: Vec<(&'static str, BoxStream<'static, Notice>)>,
    /// A look-up polls with the task's waker, since a subscription wakes only whoever polled it last.
    waker: Option<Waker>,
    entries: HashMap<StreamId, CachedDefinition>,
    bytes: usize,
    /// This counts the announcements, so that a reading which one has overtaken is not kept.
    changes: u64,
}

#[derive(Clone)]
struct CachedDefinition {
    /// This is the stream's last offset.
    head: Offset,
    revision: Option<Arc<StoredEvent>>,
    read_at: Instant,
}

impl CachedDefinition {
    fn bytes(&self) -> usize {
        ENTRY_BYTES + self.revision.as_ref().map_or(0, |event| event.payload.json().len())
    }
}

impl State {
    fn take_in_announcements(&mut self, layout: Layout) {
        let waker = self.waker.clone().unwrap_or_else(|| Waker::noop().clone());
        let mut context = Context::from_waker(&waker);
        for index in 0..self.announcements.len() {
            // Tokio's budget could otherwise hide an announcement that has arrived.
            while let Poll::Ready(Some(notice)) =
                std::pin::pin!(tokio::task::unconstrained(self.announcements[index].1.next()))
                    .poll(&mut context)
            {
                match notice {
                    Notice::Message(message) => {
                        if let Some(id) = layout.stream_at(Names::rest(&message.subject)) {
                            self.forget(&id);
                        }
                    }
                    Notice::MaybeMissed => self.forget_all(),
                }
            }
        }
    }

    fn forget(&mut self, id: &StreamId) {
        self.changes += u64::from(self.follows(id.kind()));
        self.bytes -= self.entries.remove(id).map_or(0, |entry| entry.bytes());
    }

    fn forget_all(&mut self) {
        (self.entries, self.bytes, self.changes) = (HashMap::new(), 0, self.changes + 1);
    }

    fn follows(&self, kind: &str) -> bool {
        self.announcements.iter().any(|(followed, _)| *followed == kind)
    }

    /// Adds an entry. The cache is emptied first if it would hold more than `most_bytes`.
    fn insert(&mut self, id: StreamId, entry: CachedDefinition, most_bytes: usize) {
        if self.bytes + entry.bytes() > most_bytes {
            self.forget_all();
        }
        self.bytes += entry.bytes();
        self.bytes -= self.entries.insert(id, entry).map_or(0, |replaced| replaced.bytes());
    }
}

impl DefinitionCache {
    /// Drops a definition from the cache. Call it for this process's own commits, which it must see at once
    /// wherever the announcement is.
    pub fn forget(&self, id: &StreamId) {
        self.state.lock().forget(id);
    }
}

impl Journal {
    /// Returns the revision in force, and asks the broker only if it may have changed since the last time.
    /// Where a change must hold at once, as a revocation must, refresh the definition's stream instead.
    pub async fn cached_definition<D: Definition>(
        &self,
        project: &str,
        name: &str,
    ) -> Result<Option<Revision<D>>> {
        let id = StreamId::new(project, [D::KIND, name])?;
        let entry = self.current_entry::<D>(&id).await?;
        entry.revision.map(|event| Revision::require(&id, &event)).transpose()
    }

    /// Returns a definition's stream, read up to its head. Like [`Journal::cached_definition`], it asks the
    /// broker only if the stream may have changed.
    pub async fn cached_stream<D: Definition>(&self, id: &StreamId) -> Result<Stream> {
        let (entry, stream) = (self.current_entry::<D>(id).await?, self.stream(id));
        if stream.head().await?.position() < entry.head {
            stream.refresh().await?;
        }
        Ok(stream)
    }

    async fn current_entry<D: Definition>(&self, id: &StreamId) -> Result<CachedDefinition> {
        match self.trusted_entry(id) {
            Some(entry) => Ok(entry),
            None => Box::pin(self.read_into_cache::<D>(id)).await,
        }
    }

    fn trusted_entry(&self, id: &StreamId) -> Option<CachedDefinition> {
        let mut state = self.0.definitions.state.lock();
        state.take_in_announcements(self.layout());
        let entry = state.entries.get(id).filter(|_| self.is_connected())?;
        let is_trusted = entry.read_at.elapsed() < TRUSTED_ON_A_CLUSTER || !self.server().is_clustered;
        is_trusted.then(|| entry.clone())
    }

    async fn read_into_cache<D: Definition>(&self, id: &StreamId) -> Result<CachedDefinition> {
        self.follow_announcements(D::KIND).await?;
        let (changes, read_at) = (self.0.definitions.state.lock().changes, Instant::now());
        let stream = self.stream(id);
        let head = stream.refresh().await?.position();
        let entry = CachedDefinition { head, revision: stream.latest_revision_event::<D>().await?, read_at };

        let mut state = self.0.definitions.state.lock();
        state.take_in_announcements(self.layout());
        if state.changes == changes {
            state.insert(id.clone(), entry.clone(), self.host().budget().cache_bytes());
        }
        Ok(entry)
    }

    async fn follow_announcements(&self, kind: &'static str) -> Result<()> {
        let DefinitionCache { state, task } = &self.0.definitions;
        let mut task = task.lock().await;
        if state.lock().follows(kind) {
            return Ok(());
        }
        let subject = self.names().subject(Space::Announced, &format!("*.{}.>", escape(kind)));
        let announcements = self.broker().subscribe(subject).await?;
        state.lock().announcements.push((kind, announcements));
        let (state, layout) = (state.clone(), self.layout());
        *task = Some(self.host().spawn(poll_fn(move |context| {
            let mut state = state.lock();
            state.waker = Some(context.waker().clone());
            state.take_in_announcements(layout);
            Poll::Pending
        })));
        Ok(())
    }
}
