//! Hands commits to followers, and holds their cursors until they have stored what they took.

use std::{sync::Arc, time::Duration};

use everturn_base::Sequence;
use everturn_journal::Delivery;

use super::StreamTable;
use crate::{Store, follower::AnyFollower};

/// Followers gather commits for this long before they store anything.
const BATCH_TIME: Duration = Duration::from_secs(1);

/// The first commits of a partition that a follower has taken and not stored.
#[derive(Clone, Copy, Default)]
pub(in crate::runner) struct Unstored {
    /// This was taken since the follower last began to store.
    fresh: Option<Sequence>,
    storing: Option<Sequence>,
}

impl Unstored {
    pub fn first(self) -> Option<Sequence> {
        self.fresh.into_iter().chain(self.storing).min()
    }
}

impl StreamTable {
    pub(super) fn hand_to_follower(&self, index: usize, follower: &dyn AnyFollower, delivery: &Delivery) {
        if !follower.take(delivery) {
            return;
        }
        if let Some(partition) = self.state.lock().partitions.get_mut(&delivery.partition) {
            partition.unstored.entry(index).or_default().fresh.get_or_insert(delivery.position());
        }
        self.followed.notify_one();
    }

    /// Has the followers store what they take. It does nothing while they take nothing.
    pub(in crate::runner) async fn run_followers(self: Arc<Self>) {
        let store = Store::unfenced(&self.journal, &self.domain.name);
        loop {
            self.followed.notified().await;
            tokio::time::sleep(BATCH_TIME).await;
            for (index, follower) in &self.domain.followers {
                self.change_unstored(*index, |was| Unstored { fresh: None, storing: was.first() });
                if follower.store(&store).await {
                    self.change_unstored(*index, |was| Unstored { storing: None, ..was });
                } else {
                    self.followed.notify_one();
                }
            }
        }
    }

    fn change_unstored(&self, index: usize, change: impl Fn(Unstored) -> Unstored) {
        for partition in self.state.lock().partitions.values_mut() {
            if let Some(unstored) = partition.unstored.get_mut(&index) {
                *unstored = change(*unstored);
            }
        }
    }
}
