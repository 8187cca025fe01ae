//! One worker's life in its domain's fleet, under one id.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use everturn_base::Signal;
use everturn_broker::{Bucket, Entry, Error};
use everturn_journal::{Journal, Lease, LeaseState};
use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use tokio::{sync::Notify, time::Instant};

use crate::{
    RENEWAL, Tenant,
    heartbeat::{Pulse, Steadiness},
    records::{Heartbeat, Mode, partition_key, worker_key},
    steward::{Change, Steward},
};

const AFTER_CONFLICT: Duration = Duration::from_millis(2);
const AFTER_ERROR: Duration = Duration::from_millis(100);

/// What a worker says about itself.
#[derive(Clone, Debug)]
pub struct Profile {
    pub domain: String,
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
        let lease = Signal::new(LeaseState::Until(Instant::now()));
        Self { journal, profile, id, lease, released: Arc::default() }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn lease(&self) -> Lease {
        Lease::new(self.lease.clone())
    }

    /// The tenant notifies this when a lingering stream has finished.
    pub fn released(&self) -> Arc<Notify> {
        self.released.clone()
    }

    /// Runs until the worker has drained, is expelled, or `stop` ends. The lease is lost by then.
    pub async fn run(
        self,
        tenant: Arc<dyn Tenant>,
        mode: &Signal<Mode>,
        stop: impl Future<Output = ()>,
    ) -> Ended {
        let steadiness = Steadiness::default();
        let mut pulse = Pulse {
            bucket: self.journal.bucket(),
            key: worker_key(&self.profile.domain, &self.id),
            revision: 0,
            lease: self.lease.clone(),
            steadiness: steadiness.clone(),
        };
        let partitions = self.journal.layout().partitions;
        let heartbeat = |mode| Heartbeat {
            mode,
            host: self.profile.host.clone(),
            build: self.profile.build.clone(),
            load: tenant.load(),
            cursors: (0..partitions)
                .filter_map(|partition| Some((partition, tenant.cursors(partition)?)))
                .collect(),
        };
        let ended = tokio::select! {
            biased;
            () = stop => Ended::Left,
            () = pulse.beat(mode, heartbeat) => Ended::Expelled,
            ended = self.keep_records(tenant.clone(), steadiness) => ended,
        };
        self.lease.set(LeaseState::Lost);
        if ended == Ended::Left {
            pulse.mark_self_dead(heartbeat(Mode::Dead)).await;
        }
        ended
    }

    async fn keep_records(&self, tenant: Arc<dyn Tenant>, steadiness: Steadiness) -> Ended {
        let (bucket, domain, layout) = (self.journal.bucket(), &self.profile.domain, self.journal.layout());
        let mut steward = Steward::new(domain.clone(), self.id.clone(), layout, self.lease(), tenant);
        let mut watch = bucket.watch(&[worker_key(domain, "*"), partition_key(domain, "*")]).fuse();
        while let Some(Some(entry)) = watch.next().await {
            steward.view.apply(&entry);
        }
        let (mut writes, mut keys_in_flight) = (FuturesUnordered::new(), BTreeSet::new());
        loop {
            while let Some(Some(news)) = watch.next().now_or_never() {
                news.inspect(|entry| steward.view.apply(entry));
            }
            if steward.view.is_dead(&self.id) {
                return Ended::Expelled;
            }
            if steward.has_drained() {
                return Ended::Left;
            }
            let mut look_again = Instant::now() + 2 * RENEWAL;
            // Until our own heartbeat is in the view, we would not count ourselves as a candidate.
            if steward.lease.is_held() && steward.view.heartbeat(&self.id).is_some() {
                let (mut changes, deadline) =
                    steadiness.since().map(|since| steward.review_workers(since)).unwrap_or_default();
                look_again = deadline.unwrap_or(look_again);
                changes.extend(steward.review_partitions());
                let changes = changes.into_iter().filter(|change| keys_in_flight.insert(change.key.clone()));
                writes.extend(changes.map(|change| write(&bucket, change)));
            }
            loop {
                tokio::select! {
                    biased;
                    Some((key, entry)) = writes.next() => {
                        keys_in_flight.remove(&key);
                        Option::inspect(entry, |entry| steward.view.apply(entry));
                    }
                    Some(news) = watch.next() => match news {
                        Some(entry) => steward.view.apply(&entry),
                        None => continue,
                    },
                    () = self.released.notified() => {}
                    () = self.lease.changed() => {}
                    () = tokio::time::sleep_until(look_again) => {}
                }
                break;
            }
        }
    }
}

/// Returns what was learnt about the key. A write that failed is decided again from the view.
async fn write(bucket: &Bucket, Change { key, revision, value }: Change) -> (String, Option<Entry>) {
    let written = match &value {
        Some(value) => bucket.put(&key, value.clone(), revision).await,
        None => bucket.delete(&key, revision).await,
    };
    let entry = match written {
        Ok(revision) => Some(Entry { key: key.clone(), revision, value: value.map(Into::into) }),
        Err(error) => {
            tokio::time::sleep(if error == Error::Conflict { AFTER_CONFLICT } else { AFTER_ERROR }).await;
            bucket.get(&key).await.ok()
        }
    };
    (key, entry)
}
