//! Lets an attempt or a kept job read and write streams.

mod batch;
mod commits;
mod handle;

use std::{collections::BTreeMap, convert::Infallible, sync::Arc};

use bytes::Bytes;
use everturn_base::{Definition, Era, EventSet, Host, StreamId, Timestamp, retry::Backoff};
use everturn_journal::{Error, Fence, Journal, Listed, Listing, Revision};
use futures::{TryStreamExt, stream::BoxStream};
use serde::{Serialize, de::DeserializeOwned};

pub use self::{
    batch::{Appended, Batch},
    commits::Commits,
    handle::{StreamHandle, View},
};
use crate::{
    Failure,
    definitions::{resolve, resolve_cached},
};

/// The streams of an installation, as an [`Attempt`](crate::Attempt) or a [`Keeper`](crate::Keeper) sees them.
///
/// [`Store::open`] returns a [`StreamHandle`], which reads and writes one stream. Three rules make
/// those writes safe when workers die or lose their partitions:
///
/// 1. **A write is fenced.** It waits while the worker's lease has lapsed, and is never sent once the
///    lease is lost.
/// 2. **A write has an idempotency key**, so it is stored once however often the attempt is repeated.
/// 3. **A write goes only to the incarnation that was opened**, so it cannot revive a removed stream.
///
/// Every call waits for as long as the broker is away. Any other error is a [`Failure::Unknown`], because
/// the store cannot know whether your code has acted already. See [`Failure::before_effect`].
#[derive(Clone)]
pub struct Store {
    journal: Journal,
    writer: Arc<Writer>,
}

/// Describes who writes through a store.
#[derive(Clone)]
struct Writer {
    domain: String,
    /// The default keys of its events begin with this.
    key_prefix: String,
    /// The era of the input that led to the work. After a restore, it tells the processors of the target
    /// stream that they may have handled the same event in the time that was lost.
    cause_era: Option<Era>,
}

impl Store {
    /// Makes a store for work that belongs to no partition, such as answering [questions](Store::answer_questions).
    /// No lease covers such work, so its writes are not fenced.
    pub fn unfenced(journal: &Journal, domain: &str) -> Self {
        let writer = Writer { domain: domain.to_owned(), key_prefix: domain.to_owned(), cause_era: None };
        Self { journal: journal.unfenced(), writer: Arc::new(writer) }
    }

    pub(crate) fn fenced(
        own: &everturn_journal::Stream,
        fence: &Fence,
        key_prefix: String,
        cause_era: Option<Era>,
    ) -> Self {
        let writer = Writer { domain: fence.domain.clone(), key_prefix, cause_era };
        Self { journal: own.journal().fenced(own.id(), fence), writer: Arc::new(writer) }
    }

    pub(crate) fn key_prefix(&self) -> &str {
        &self.writer.key_prefix
    }

    /// Returns an [unfenced](Store::unfenced) store for something that outlives the work which made it, such
    /// as a pooled connection. A fenced store would wait for ever once its worker has lost the lease.
    pub fn detached(&self) -> Self {
        Self::unfenced(&self.journal, &self.writer.domain)
    }

    /// Returns the process's clock, randomness and tasks. The testkit controls all three.
    pub fn host(&self) -> &Host {
        self.journal.host()
    }

    /// Opens a stream as it is now, with every event that was acknowledged before this call.
    /// A stream needs no creating: one that was never written to is empty.
    pub async fn open(&self, id: &StreamId) -> Result<StreamHandle, Failure> {
        let stream = self.journal.stream(id);
        let incarnation = retry_while_unavailable(|| stream.refresh()).await?.incarnation;
        Ok(StreamHandle::new(self.clone(), stream, incarnation))
    }

    /// Opens an [incarnation](StreamHandle::incarnation) that you have recorded, without asking the broker.
    pub fn open_incarnation(&self, id: &StreamId, incarnation: u64) -> StreamHandle {
        StreamHandle::new(self.clone(), self.journal.stream(id), incarnation)
    }

    /// Opens the stream that holds the revisions of a definition.
    pub async fn open_definition<D: Definition>(
        &self,
        project: &str,
        name: &str,
    ) -> Result<StreamHandle, Failure> {
        self.open(&StreamId::new(project, [D::KIND, name])?).await
    }

    /// Returns the revision of a definition that is in force, or `None` if there is none.
    pub async fn latest<D: Definition>(
        &self,
        project: &str,
        name: &str,
    ) -> Result<Option<Revision<D>>, Failure> {
        retry_while_unavailable(|| resolve(&self.journal, project, name, None)).await
    }

    /// Works like [`Store::latest`], but asks the broker only when the definition has changed. Use it on a hot
    /// path, unless a change must hold at once even if a cluster loses its announcement.
    pub async fn cached<D: Definition>(
        &self,
        project: &str,
        name: &str,
    ) -> Result<Option<Revision<D>>, Failure> {
        retry_while_unavailable(|| resolve_cached(&self.journal, project, name, None)).await
    }

    /// Returns a revision that an event refers to. It stays readable after the definition is deleted.
    pub async fn definition<D: Definition>(
        &self,
        project: &str,
        name: &str,
        revision: u64,
    ) -> Result<Revision<D>, Failure> {
        let found = retry_while_unavailable(|| resolve(&self.journal, project, name, Some(revision))).await?;
        found.ok_or_else(|| Failure::missing_revision(name, revision))
    }

    /// Returns one page of a project's streams of a kind, the most recently active first.
    /// Pass the page's `next` as the `cursor` to get the page after it.
    pub async fn list(
        &self,
        project: &str,
        kind: &str,
        cursor: Option<&str>,
        limit: usize,
    ) -> Result<Listing, Failure> {
        retry_while_unavailable(|| self.journal.list(project, kind, cursor, limit)).await
    }

    /// Returns a project's most recently active streams, of any kind.
    pub async fn list_recent(&self, project: &str, limit: usize) -> Result<Vec<StreamId>, Failure> {
        retry_while_unavailable(|| self.journal.latest_streams(project, limit)).await
    }

    /// Yields a project's streams of a kind whose last activity `is_old`. It also yields the first of each
    /// shard that is not, which tells you when to look again. It cannot resume, so it ends with an error if
    /// the broker stays away.
    pub fn list_oldest<'a>(
        &'a self,
        project: &'a str,
        kind: &'a str,
        is_old: impl Fn(Timestamp) -> bool + 'a,
    ) -> impl futures::Stream<Item = Result<Listed, Failure>> + 'a {
        self.journal.oldest(project, kind, is_old).map_err(Failure::from)
    }

    /// Finds a project's streams of a kind that hold a wanted event, each with the latest incarnation that
    /// does. It reads all of their commits, so use it only for rare work such as an erasure.
    pub async fn search<E: EventSet>(
        &self,
        project: &str,
        kind: &str,
        is_wanted: impl Fn(&E) -> bool,
    ) -> Result<BTreeMap<StreamId, u64>, Failure> {
        self.search_until(project, kind, Timestamp::NEVER, is_wanted).await
    }

    /// Works like [`Store::search`], among the events that were stored by a time.
    pub async fn search_until<E: EventSet>(
        &self,
        project: &str,
        kind: &str,
        until: Timestamp,
        is_wanted: impl Fn(&E) -> bool,
    ) -> Result<BTreeMap<StreamId, u64>, Failure> {
        retry_while_unavailable(|| self.journal.streams_holding(project, kind, until, &is_wanted)).await
    }

    /// Returns a reader of all commits, in the order of their shards.
    pub fn commits(&self) -> Commits<'_> {
        Commits(&self.journal)
    }

    /// Answers other processes' questions on a topic, up to `at_once` at a time, until it is dropped.
    /// Each question reaches one listener, and nothing of it is stored. Projects take turns, if the questions are
    /// JSON objects with a `project` or a `stream`.
    pub async fn answer_questions<F: Future<Output = Vec<u8>>>(
        &self,
        topic: &str,
        at_once: usize,
        answer: impl Fn(Bytes) -> F,
    ) -> Infallible {
        self.journal.answer_questions(topic, at_once, answer).await
    }

    /// Sends a message to every process that listens to the topic. It is not stored and may get lost, so repeat what
    /// matters. Its JSON must be well under a mebibyte.
    pub async fn broadcast(&self, topic: &str, message: &impl Serialize) {
        self.journal.broadcast(topic, message).await;
    }

    /// Returns the messages that are [broadcast](Store::broadcast) on a topic from now on.
    pub async fn broadcasts<M: DeserializeOwned + Send + 'static>(
        &self,
        topic: &str,
    ) -> BoxStream<'static, M> {
        self.journal.broadcasts(topic).await
    }

    /// Returns the argument for a function that a contract crate shares with the gateway, such as the vault's.
    ///
    /// What such a function writes is fenced too, but it chooses its own keys and incarnations. Wrap the
    /// call in [`retry_while_unavailable`].
    pub fn raw(&self) -> &Journal {
        &self.journal
    }
}

/// Repeats a call of a contract crate's function for as long as the broker is away.
/// The methods of [`Store`] and [`StreamHandle`] do this by themselves.
pub async fn retry_while_unavailable<T, F>(call: impl Fn() -> F) -> Result<T, Failure>
where
    F: Future<Output = Result<T, Error>>,
{
    let mut retries = Backoff::BROKER.start();
    loop {
        match call().await {
            Err(Error::Unavailable(_)) => retries.pause().await,
            done => return Ok(done?),
        }
    }
}
