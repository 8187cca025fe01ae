//! Runs one worker's membership of its domain's fleet. A worker that is expelled joins again under a new id.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use everturn_base::{KeyRevision, Signal};
use everturn_broker::{Bucket, Error, KeyEntry};
use everturn_journal::{FORMAT, Journal, Lease, LeaseState};
use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use tokio::{sync::Notify, time::Instant};

use crate::{
    PartitionOwner, RENEWAL,
    hangups::Hangups,
    heartbeat::{LeaseRenewer, Steadiness},
    rebalancer::{Change, Rebalancer},
    records::{Features, Heartbeat, Mode, partition_key, worker_key},
};

const AFTER_CONFLICT: Duration = Duration::from_millis(2);
const AFTER_ERROR: Duration = Duration::from_millis(100);

/// What a worker says about itself.
#[derive(Clone, Debug)]
pub struct Profile {
    pub domain: String,
    /// Whether this is one of Everturn's own domains.
    pub is_built_in: bool,
    pub processors: Features,
    pub host: String,
    pub build: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ended {
    /// Another worker marked this one dead. Its partitions may have new owners.
    Expelled,
    /// It drained, or was told to stop.
    Left,
}

pub struct Member {
    journal: Journal,
    profile: Profile,
    id: String,
    lease: Signal<LeaseState>,
    released: Arc<Notify>,
}

impl Member {
    pub fn new(journal: Journal, profile: Profile) -> Self {
        let id = hex::encode(journal.host().random::<8>());
        let lease = Signal::new(LeaseState::Lost);
        Self { journal, profile, id, lease, released: Arc::default() }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn lease(&self) -> Lease {
        Lease::new(self.lease.clone())
    }

    /// Returns what the worker must notify when it has finished a stream of a partition that it has left.
    pub fn released(&self) -> Arc<Notify> {
        self.released.clone()
    }

    /// Runs until the worker has drained, is expelled, or `stop` ends. The lease is lost by then.
    pub async fn run(
        self,
        partition_owner: Arc<dyn PartitionOwner>,
        mode: &Signal<Mode>,
        stop: impl Future<Output = ()>,
    ) -> Ended {
        let steadiness = Steadiness::default();
        let mut renewer = LeaseRenewer {
            bucket: self.journal.bucket(),
            key: worker_key(&self.profile.domain, &self.id),
            revision: KeyRevision::ABSENT,
            lease: self.lease.clone(),
            steadiness: steadiness.clone(),
        };
        let partitions = self.journal.layout().partitions;
        let heartbeat = |mode| Heartbeat {
            mode,
            format: FORMAT,
            processors: self.profile.processors.clone(),
            host: self.profile.host.clone(),
            build: self.profile.build.clone(),
            load: partition_owner.load(),
            cursors: (0..partitions)
                .filter_map(|partition| Some((partition, partition_owner.cursors(partition)?)))
                .collect(),
            recovering: (0..partitions)
                .filter(|partition| partition_owner.is_recovering(*partition))
                .collect(),
            term_ms: None,
            connection: self.journal.connection(),
        };
        let ended = tokio::select! {
            biased;
            () = stop => Ended::Left,
            () = renewer.beat(mode, heartbeat) => Ended::Expelled,
            ended = self.keep_records(partition_owner.clone(), steadiness) => ended,
        };
        self.lease.set(LeaseState::Lost);
        if ended == Ended::Left {
            renewer.mark_self_dead(heartbeat(Mode::Dead)).await;
        }
        ended
    }

    async fn keep_records(&self, partition_owner: Arc<dyn PartitionOwner>, steadiness: Steadiness) -> Ended {
        let (bucket, domain, layout) = (self.journal.bucket(), &self.profile.domain, self.journal.layout());
        let mut rebalancer =
            Rebalancer::new(domain.clone(), self.id.clone(), layout, self.lease(), partition_owner);
        let mut watch = bucket.watch(&[worker_key(domain, "*"), partition_key(domain, "*")]).fuse();
        while let Some(Some(entry)) = watch.next().await {
            rebalancer.view.apply(&entry);
        }
        let (mut builds, mut hangups) = (BTreeSet::new(), Hangups::new(self.journal.clone()));
        let (mut writes, mut keys_in_flight) = (FuturesUnordered::new(), BTreeSet::new());
        loop {
            while let Some(Some(news)) = watch.next().now_or_never() {
                if let Some(entry) = news {
                    rebalancer.view.apply(&entry);
                }
            }
            if rebalancer.view.is_dead(&self.id) {
                return Ended::Expelled;
            }
            if rebalancer.has_drained() {
                return Ended::Left;
            }
            rebalancer.partition_owner.note_features(rebalancer.view.features());
            let earlier_builds = std::mem::replace(&mut builds, rebalancer.view.builds());
            if !earlier_builds.is_subset(&builds) {
                rebalancer.partition_owner.note_that_a_build_has_left();
            }
            hangups.follow(&rebalancer.view, &self.id, steadiness.failed_at());
            let mut look_again = Instant::now() + 2 * RENEWAL;
            // Until our own heartbeat is in the view, we would not count ourselves as a candidate.
            if rebalancer.lease.is_held() && rebalancer.view.heartbeat(&self.id).is_some() {
                let (mut changes, deadline) = steadiness
                    .since()
                    .map(|since| rebalancer.review_workers(since, &hangups))
                    .unwrap_or_default();
                look_again = deadline.unwrap_or(look_again);
                changes.extend(rebalancer.review_partitions());
                let changes = changes.into_iter().filter(|change| keys_in_flight.insert(change.key.clone()));
                writes.extend(changes.map(|change| write(&bucket, change)));
            }
            loop {
                tokio::select! {
                    biased;
                    Some((key, entry)) = writes.next() => {
                        keys_in_flight.remove(&key);
                        if let Some(entry) = entry {
                            rebalancer.view.apply(&entry);
                        }
                    }
                    Some(news) = watch.next() => match news {
                        Some(entry) => rebalancer.view.apply(&entry),
                        None => continue,
                    },
                    () = self.released.notified() => {}
                    () = hangups.found.notified() => {}
                    () = self.lease.changed() => {}
                    () = tokio::time::sleep_until(look_again) => {}
                }
                break;
            }
        }
    }
}

/// Makes a change, and returns what was learnt about the key. A write that failed is decided again from the view.
async fn write(bucket: &Bucket, Change { key, revision, value }: Change) -> (String, Option<KeyEntry>) {
    let written = match &value {
        Some(value) => bucket.put(&key, value.clone(), revision).await,
        None => bucket.delete(&key, revision).await,
    };
    let entry = match written {
        Ok(revision) => Some(KeyEntry { key: key.clone(), revision, value: value.map(Into::into) }),
        Err(error) => {
            tokio::time::sleep(if error == Error::Conflict { AFTER_CONFLICT } else { AFTER_ERROR }).await;
            bucket.get(&key).await.ok()
        }
    };
    (key, entry)
}
