//! Telling webhooks where to read. A worker has one feed a shard for all of its webhooks, and none
//! while it has no webhook at work. A commit that no webhook wants is judged by its header alone.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use everturn_base::{Signal, Task};
use everturn_journal::{Delivery, Journal, Result, Streams};
use everturn_notifications::Subscription;
use futures::StreamExt;
use parking_lot::Mutex;

/// After this many unwanted commits a webhook records its place, which bounds what a successor reads again.
pub(super) const WORTH_RECORDING: u32 = 4096;

#[derive(Default)]
pub(super) struct Bells(Mutex<Weak<Feeds>>);

struct Feeds {
    audience: Arc<Mutex<Audience>>,
    _tasks: Vec<Task>,
}

struct Audience {
    /// By shard: the last sequence that was told.
    positions: Vec<u64>,
    by_project: BTreeMap<String, Vec<Weak<Listener>>>,
}

struct Listener {
    subscription: Arc<Subscription>,
    /// By shard.
    news: Vec<Signal<News>>,
}

/// The project's commits in one shard since its listener last asked.
#[derive(Clone, Copy, Default)]
pub(super) struct News {
    pub first_wanted: Option<u64>,
    pub last: u64,
    pub commits: u32,
}

pub(super) struct Ear {
    /// By shard: it hears of every commit after this one.
    pub hears_after: Vec<u64>,
    listener: Arc<Listener>,
    _feeds: Arc<Feeds>,
}

impl Ear {
    pub async fn next(&self, shard: usize) -> News {
        let (signal, mut taken) = (&self.listener.news[shard], News::default());
        signal.wait_for(|news| news.first_wanted.is_some() || news.commits >= WORTH_RECORDING).await;
        signal.update(|news| {
            taken = news;
            News::default()
        });
        taken
    }
}

impl Bells {
    pub async fn listen(
        &self,
        journal: &Journal,
        project: &str,
        subscription: &Arc<Subscription>,
    ) -> Result<Ear> {
        let heads = journal.shard_heads().await?;
        let mut shared = self.0.lock();
        let feeds = shared.upgrade().unwrap_or_else(|| Arc::new(Feeds::start(journal, &heads)));
        *shared = Arc::downgrade(&feeds);

        let news = heads.iter().map(|_| Signal::default()).collect();
        let listener = Arc::new(Listener { subscription: subscription.clone(), news });
        let mut audience = feeds.audience.lock();
        let listeners = audience.by_project.entry(project.to_owned()).or_default();
        listeners.retain(|listener| listener.strong_count() > 0);
        listeners.push(Arc::downgrade(&listener));
        let hears_after = heads.iter().zip(&audience.positions).map(|(head, told)| *head.max(told)).collect();
        drop(audience);
        Ok(Ear { hears_after, listener, _feeds: feeds })
    }
}

impl Feeds {
    fn start(journal: &Journal, heads: &[u64]) -> Self {
        let audience =
            Arc::new(Mutex::new(Audience { positions: heads.to_vec(), by_project: BTreeMap::new() }));
        let follow = |(shard, head): (u32, &u64)| {
            let partitions: Vec<_> = journal.layout().partitions_in(shard).collect();
            let (mut feed, audience) =
                (journal.feed(shard, &partitions, &[Streams::All], *head, |_, _| true), audience.clone());
            journal.host().spawn(async move {
                while let Some(commit) = feed.next().await {
                    audience.lock().tell(shard as usize, &commit);
                    tokio::task::coop::consume_budget().await;
                }
            })
        };
        Self { _tasks: (0..).zip(heads).map(follow).collect(), audience }
    }
}

impl Audience {
    fn tell(&mut self, shard: usize, commit: &Delivery) {
        let sequence = commit.sequence();
        self.positions[shard] = sequence;
        let listeners = self.by_project.get(commit.stream.project()).into_iter().flatten();
        for listener in listeners.filter_map(Weak::upgrade) {
            let wanted = listener.subscription.may_want(commit).then_some(sequence);
            listener.news[shard].update(|news| News {
                first_wanted: news.first_wanted.or(wanted),
                last: sequence,
                commits: news.commits.saturating_add(1),
            });
        }
    }
}
