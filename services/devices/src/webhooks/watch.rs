//! This module tells webhooks which commits to read. A worker has one feed per shard for all of its webhooks,
//! and no feed while no webhook is running. A commit that no webhook wants is recognised by its header alone.

use everturn_sdk::{Commit, Failure, Signal, Store, Task};
use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use everturn_devices_contract::Subscription;
use futures::StreamExt;
use parking_lot::Mutex;

/// After this many unwanted commits a webhook records its position, which bounds what the next owner reads
/// again.
pub(super) const COMMITS_PER_RECORD: u32 = 4096;

#[derive(Default)]
pub(super) struct CommitWatcher(Mutex<Weak<Feeds>>);

struct Feeds {
    registry: Arc<Mutex<Listeners>>,
    _tasks: Vec<Task>,
}

struct Listeners {
    /// For each shard, this is the last sequence that the listeners were told about.
    positions: Vec<u64>,
    by_project: BTreeMap<String, Vec<Weak<Listener>>>,
}

struct Listener {
    subscription: Arc<Subscription>,
    /// Each shard has one signal.
    new_commits: Vec<Signal<NewCommits>>,
}

/// A summary of the project's commits in one shard since the listener last asked.
#[derive(Clone, Copy, Default)]
pub(super) struct NewCommits {
    pub first_wanted: Option<u64>,
    pub last: u64,
    pub commits: u32,
}

pub(super) struct Watch {
    /// For each shard, the watch reports every commit after this sequence.
    pub starts_after: Vec<u64>,
    listener: Arc<Listener>,
    _feeds: Arc<Feeds>,
}

impl Watch {
    pub async fn next(&self, shard: usize) -> NewCommits {
        let (signal, mut taken) = (&self.listener.new_commits[shard], NewCommits::default());
        signal
            .wait_for(|new_commits| {
                new_commits.first_wanted.is_some() || new_commits.commits >= COMMITS_PER_RECORD
            })
            .await;
        signal.update(|new_commits| {
            taken = new_commits;
            NewCommits::default()
        });
        taken
    }
}

impl CommitWatcher {
    pub async fn listen(
        &self,
        store: &Store,
        project: &str,
        subscription: &Arc<Subscription>,
    ) -> Result<Watch, Failure> {
        let heads = store.commits().heads().await?;
        let mut shared = self.0.lock();
        let feeds = shared.upgrade().unwrap_or_else(|| Arc::new(Feeds::start(store, &heads)));
        *shared = Arc::downgrade(&feeds);

        let new_commits = heads.iter().map(|_| Signal::default()).collect();
        let listener = Arc::new(Listener { subscription: subscription.clone(), new_commits });
        let mut registry = feeds.registry.lock();
        let listeners = registry.by_project.entry(project.to_owned()).or_default();
        listeners.retain(|listener| listener.strong_count() > 0);
        listeners.push(Arc::downgrade(&listener));
        let starts_after =
            heads.iter().zip(&registry.positions).map(|(head, notified)| *head.max(notified)).collect();
        drop(registry);
        Ok(Watch { starts_after, listener, _feeds: feeds })
    }
}

impl Feeds {
    fn start(store: &Store, heads: &[u64]) -> Self {
        let registry =
            Arc::new(Mutex::new(Listeners { positions: heads.to_vec(), by_project: BTreeMap::new() }));
        let follow = |(shard, head): (u32, &u64)| {
            let (mut feed, registry) = (store.commits().follow(shard, *head), registry.clone());
            store.host().spawn(async move {
                while let Some(commit) = feed.next().await {
                    registry.lock().notify(shard as usize, &commit);
                    tokio::task::coop::consume_budget().await;
                }
            })
        };
        Self { _tasks: (0..).zip(heads).map(follow).collect(), registry }
    }
}

impl Listeners {
    fn notify(&mut self, shard: usize, commit: &Commit) {
        let sequence = commit.sequence();
        self.positions[shard] = sequence;
        let listeners = self.by_project.get(commit.stream.project()).into_iter().flatten();
        for listener in listeners.filter_map(Weak::upgrade) {
            let wanted = listener.subscription.may_want(commit).then_some(sequence);
            listener.new_commits[shard].update(|new_commits| NewCommits {
                first_wanted: new_commits.first_wanted.or(wanted),
                last: sequence,
                commits: new_commits.commits.saturating_add(1),
            });
        }
    }
}
