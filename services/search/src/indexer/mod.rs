//! Keeps the index a view of the journal.
//!
//! The broker sends this domain no plain turn. The indexer reads the shards in *rounds* instead: when a question needs
//! it, when a folder or a memory changes, when anything is removed, and after each thousand commits of a shard.

mod conversations;
mod folders;
mod freshness;
mod memories;
mod progress;
mod queue;
mod record;

use std::{collections::BTreeSet, convert::Infallible, time::Duration};

use anyhow::{Context, Result, anyhow};
use everturn_agent_contract::memory;
use everturn_contracts::conversation;
use everturn_sdk::{Commit, Event, Failure, Store, StreamId, Streams, system::Removed};
use everturn_search_contract::DOMAIN;
use everturn_workspace_contract::workspace::FOLDERS;
use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, sleep_until},
};

use self::{
    conversations::Conversations,
    progress::{Cursor, Progress},
    queue::FolderQueue,
};
pub(crate) use self::{folders::Manifest, freshness::Freshness};
use crate::{index::Index, key::Key};

/// Changes that nobody waits for are gathered for this long, since each commit of the index costs several syncs.
const GATHERING: Duration = Duration::from_millis(200);
/// A long round commits the index after this many of the journal's commits, which bounds the records in memory.
const COMMITS_A_SAVE: usize = 8000;
/// Removals are gathered for this long before a purge, or for a multiple of the time that the last purge took.
const PURGE_DELAY: Duration = Duration::from_secs(1);
const PURGE_REST_FACTOR: u32 = 4;
const AFTER_FAILED_PURGE: Duration = Duration::from_secs(30);

/// Work that runs beside the rounds, as it has ended.
enum Done {
    Folder {
        folder: StreamId,
        is_finished: bool,
    },
    /// It holds how long the purge took.
    Purge(Result<Duration>),
}

pub(crate) struct Indexer<'a> {
    store: &'a Store,
    index: &'a Index,
    freshness: &'a Freshness,
    progress: Progress,
    conversations: Conversations,
    memories: BTreeSet<StreamId>,
    folders: FolderQueue,
    /// The folders that must be read before the index counts as built. It is `None` until the first round has ended.
    first_folders: Option<BTreeSet<StreamId>>,
    /// The removed streams that no purge has been started for.
    removed: BTreeSet<Key>,
    /// Those of the purge that is waiting or running.
    purging: BTreeSet<Key>,
    purge_delay: Duration,
    jobs: FuturesUnordered<BoxFuture<'static, Result<Done>>>,
    unsaved_commits: usize,
    has_unsaved_changes: bool,
}

pub(crate) fn journal_error(failure: Failure) -> anyhow::Error {
    anyhow!("{}", failure.fault().map_or("the journal cannot be read", |fault| &fault.message))
}

impl<'a> Indexer<'a> {
    pub async fn open(store: &'a Store, index: &'a Index, freshness: &'a Freshness) -> Result<Self> {
        let (progress, mut folders) = (Progress::load(store, index).await?, FolderQueue::default());
        progress.folders.iter().for_each(|folder| folders.push(folder));
        Ok(Self {
            store,
            index,
            freshness,
            conversations: Conversations::new(store, index),
            memories: BTreeSet::new(),
            folders,
            first_folders: None,
            removed: progress.removed.clone(),
            purging: BTreeSet::new(),
            purge_delay: PURGE_DELAY,
            progress,
            jobs: FuturesUnordered::new(),
            unsaved_commits: 0,
            has_unsaved_changes: false,
        })
    }

    pub async fn run(mut self) -> Result<Infallible> {
        let (store, freshness, news) = (self.store, self.freshness, Notify::new());
        let heads = store.commits().heads().await.map_err(journal_error)?;
        tokio::select! {
            never = listen(store, heads, freshness, &news) => match never {},
            failed = self.work(&news) => failed,
        }
    }

    async fn work(&mut self, news: &Notify) -> Result<Infallible> {
        let mut due = Some(Instant::now());
        loop {
            let is_wanted = tokio::select! {
                () = self.freshness.wanted.notified() => true,
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => true,
                () = news.notified() => false,
                Some(done) = self.jobs.next() => {
                    self.note_done(done?);
                    self.jobs.is_empty()
                }
            };
            if is_wanted {
                due = None;
                self.round().await?;
            } else {
                due.get_or_insert_with(|| Instant::now() + GATHERING);
            }
        }
    }

    /// Reads all that the journal holds now, and shows it to questions.
    async fn round(&mut self) -> Result<()> {
        let (began, commits) = (Instant::now(), self.store.commits());
        for (shard, head) in commits.heads().await.map_err(journal_error)?.into_iter().enumerate() {
            while let after = self.progress.cursors[shard].sequence
                && after < head
            {
                let batch = commits.read_all(shard, after, head).await.map_err(journal_error)?;
                self.take(&batch).await?;
                let last = batch.last().map(|last| Cursor { sequence: last.sequence(), time: last.time() });
                self.progress.cursors[shard] = last.unwrap_or(Cursor { sequence: head, time: None });
                if self.unsaved_commits >= COMMITS_A_SAVE {
                    self.save().await?;
                }
            }
        }
        self.start_folders();
        if !self.progress.is_built {
            self.progress.is_built =
                self.first_folders.get_or_insert_with(|| self.folders.unfinished()).is_empty();
            self.has_unsaved_changes |= self.progress.is_built;
        }
        if self.has_unsaved_changes {
            self.save().await?;
            self.start_folders();
        }
        self.start_purge();
        let folders = self.folders.unfinished();
        metrics::gauge!("everturn_search_pending_folders").set(folders.len() as f64);
        let is_built = self.progress.is_built;
        self.freshness.state.send_modify(|state| {
            state.changed.retain(|_, learnt_at| *learnt_at >= began);
            (state.read_at, state.folders, state.is_built) = (Some(began), folders, is_built);
        });
        Ok(())
    }

    async fn take(&mut self, batch: &[Commit]) -> Result<()> {
        self.unsaved_commits += batch.len();
        let mut of_conversations = Vec::new();
        for commit in batch {
            match commit.stream.kind() {
                conversation::KIND => {
                    // After a crash, a record in OpenSearch may already be past a removal that was never purged.
                    self.removed.extend(is_removal(commit).then(|| Key::of(&commit.stream)));
                    of_conversations.push(commit);
                }
                memory::KIND => {
                    self.memories.insert(commit.stream.clone());
                    self.removed.extend(is_removal(commit).then(|| Key::of(&commit.stream)));
                }
                // The folder's own turn makes the changes. Until then, a restart would read this commit again.
                FOLDERS => {
                    self.folders.push(&commit.stream);
                    self.progress.removed_folders.extend(is_removal(commit).then(|| commit.stream.clone()));
                    continue;
                }
                _ => continue,
            }
            self.has_unsaved_changes = true;
        }
        self.conversations.take(&of_conversations, &mut self.removed).await
    }

    async fn save(&mut self) -> Result<()> {
        self.conversations.write().await?;
        for memory in std::mem::take(&mut self.memories) {
            memories::index(self.store, self.index, &memory).await?;
        }
        (self.progress.folders, self.progress.removed) =
            (self.folders.unfinished(), &self.removed | &self.purging);
        self.index.engine.commit(serde_json::to_string(&self.progress)?).await?;
        self.folders.note_commit();
        (self.unsaved_commits, self.has_unsaved_changes) = (0, false);
        Ok(())
    }

    fn start(&mut self, job: impl Future<Output = Result<Done>> + Send + 'static) {
        self.jobs.push(self.store.host().run(job).map(|done| done.context("a job has panicked")?).boxed());
    }

    fn start_folders(&mut self) {
        while let Some(folder) = self.folders.start() {
            let (store, index) = (self.store.clone(), self.index.clone());
            self.start(async move {
                let is_finished = folders::index(&store, &index, &folder).await?;
                Ok(Done::Folder { folder, is_finished })
            });
        }
    }

    /// Starts a purge of the removed streams, whose deletions must all have been committed.
    fn start_purge(&mut self) {
        if self.purging.is_empty() && !self.removed.is_empty() {
            self.purging = std::mem::take(&mut self.removed);
            let (engine, delay) = (self.index.engine.clone(), self.purge_delay);
            let tags = Vec::from_iter(self.purging.iter().copied());
            self.start(async move {
                sleep(delay).await;
                let purging = async {
                    engine.prepare_purge().await?;
                    let began = Instant::now();
                    engine.purge(tags).await.map(|()| began.elapsed())
                };
                Ok(Done::Purge(purging.await))
            });
        }
    }

    fn note_done(&mut self, done: Done) {
        self.has_unsaved_changes = true;
        match done {
            Done::Folder { folder, is_finished } => {
                self.folders.end(&folder);
                if self.progress.removed_folders.contains(&folder) {
                    self.removed.insert(Key::of(&folder));
                    // A turn that began before the removal has not deleted anything, and another one is waiting.
                    self.progress
                        .removed_folders
                        .retain(|other| *other != folder || self.folders.is_waiting(other));
                }
                if !is_finished {
                    self.folders.push(&folder);
                } else if let Some(first) = &mut self.first_folders {
                    first.remove(&folder);
                }
                self.start_folders();
            }
            Done::Purge(Ok(took)) => {
                self.purging.clear();
                self.purge_delay = PURGE_DELAY.max(took * PURGE_REST_FACTOR);
            }
            // Nothing finds the documents any more, so searches go on meanwhile.
            Done::Purge(Err(error)) => {
                tracing::warn!(error = format!("{error:#}"), "erased text is still on the index's disk");
                self.removed.append(&mut self.purging);
                self.purge_delay = AFTER_FAILED_PURGE;
            }
        }
    }
}

fn is_removal(commit: &Commit) -> bool {
    commit.may_hold(|event_type| event_type == Removed::TYPE)
}

/// Notifies `news` of everything after `heads` that calls for a round.
async fn listen(store: &Store, heads: Vec<u64>, freshness: &Freshness, news: &Notify) -> Infallible {
    const KINDS: [Streams; 3] =
        [Streams::Kind(conversation::KIND), Streams::Kind(FOLDERS), Streams::Kind(memory::KIND)];
    let commits = store.commits();
    let feeds = (0..).zip(heads).map(|(shard, head)| commits.follow_addressed(DOMAIN, &KINDS, shard, head));
    let mut feeds = futures::stream::select_all(feeds);
    let mut milestones = commits.milestones().await;
    loop {
        tokio::select! {
            Some(commit) = feeds.next() => {
                if commit.stream.kind() != conversation::KIND {
                    freshness.state.send_modify(|state| {
                        state.changed.insert(commit.stream, Instant::now());
                    });
                } else if !is_removal(&commit) {
                    continue;
                }
            }
            Some(_) = milestones.next() => {}
            else => return std::future::pending().await,
        }
        news.notify_one();
    }
}
