//! Reads every commit of an installation, for work that exports events.

use std::sync::Arc;

use everturn_base::{Sequence, StoredEvent};
use everturn_journal::{Delivery, FeedItem, Journal, Selection, Streams};
use futures::{StreamExt, stream::BoxStream};

use super::retry_while_unavailable;
use crate::Failure;

/// Reads the commits of all streams without loading those streams.
///
/// A *commit* is the events that were appended to one stream together. The journal is split into *shards*,
/// and each commit has a *sequence* in its shard, which a reader can keep as its cursor.
#[derive(Clone, Copy)]
pub struct Commits<'a>(pub(super) &'a Journal);

impl Commits<'_> {
    /// Returns the current era. A restore begins a new one, in which earlier sequences mean nothing.
    pub fn era(self) -> u64 {
        self.0.layout().era.get()
    }

    /// Returns the number of shards, and the era since which each stream has been in its present one. Only a restore
    /// can move streams.
    pub fn sharding(self) -> (usize, u64) {
        (self.0.layout().shards as usize, self.0.layout().divided_in().get())
    }

    /// Returns the last sequence of each shard.
    pub async fn heads(self) -> Result<Vec<u64>, Failure> {
        let heads = retry_while_unavailable(|| self.0.shard_heads()).await?;
        Ok(heads.into_iter().map(Sequence::get).collect())
    }

    /// Returns the next few commits of a project in a shard, after one sequence and up to another.
    /// The list is empty only if there are none.
    pub async fn read(
        self,
        project: &str,
        shard: usize,
        after: u64,
        until: u64,
    ) -> Result<Vec<Delivery>, Failure> {
        retry_while_unavailable(|| {
            self.0.commits_of(project, shard, Sequence::new(after), Sequence::new(until))
        })
        .await
    }

    /// Works like [`Commits::read`], for all projects.
    pub async fn read_all(self, shard: usize, after: u64, until: u64) -> Result<Vec<Delivery>, Failure> {
        retry_while_unavailable(|| self.0.commits_in(shard, Sequence::new(after), Sequence::new(until))).await
    }

    /// Yields a shard's number after each thousand of its commits, so that a reader who follows no feed need not fall
    /// far behind. One may get lost.
    pub async fn milestones(self) -> BoxStream<'static, u32> {
        self.0.milestones().await
    }

    /// Yields every commit of a shard after a sequence, stored or still to come.
    pub fn follow(self, shard: u32, after: u64) -> BoxStream<'static, Delivery> {
        self.feed(&[Selection::all_of(Streams::All)], shard, after)
    }

    /// Works like [`Commits::follow`], for the commits of some streams that go to everyone or to one domain. The
    /// broker sends nothing for a plain turn.
    pub fn follow_addressed(
        self,
        domain: &str,
        streams: &[Streams],
        shard: u32,
        after: u64,
    ) -> BoxStream<'static, Delivery> {
        let addressed = |streams: &Streams| Selection {
            addressed_to: Some(domain.to_owned()),
            ..Selection::all_of(*streams)
        };
        self.feed(&Vec::from_iter(streams.iter().map(addressed)), shard, after)
    }

    fn feed(self, selections: &[Selection], shard: u32, after: u64) -> BoxStream<'static, Delivery> {
        let partitions = Vec::from_iter(self.0.layout().partitions_in(shard));
        let commits = self.0.feed(shard, &partitions, selections, Sequence::new(after)).filter_map(|item| {
            std::future::ready(match item {
                FeedItem::Commit(delivery) => Some(delivery),
                FeedItem::Passed(_) => None,
            })
        });
        commits.boxed()
    }

    /// Returns a commit's events. There are none if its stream has been removed since.
    pub async fn events(self, commit: &Delivery) -> Result<Vec<Arc<StoredEvent>>, Failure> {
        retry_while_unavailable(|| self.0.events_in(commit)).await
    }
}
