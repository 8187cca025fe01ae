//! Renewing a worker's lease.

use std::{sync::Arc, time::Duration};

use everturn_base::{Signal, retry::Backoff};
use everturn_broker::{Bucket, Error};
use everturn_journal::LeaseState;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    LEASE, RENEWAL,
    records::{Heartbeat, Mode, decode, encode},
};

/// A renewal that takes longer suggests that other workers' are held up too.
const SLOW: Duration = Duration::from_millis(500);
const RETRY: Backoff = Backoff { first: Duration::from_millis(10), longest: Duration::from_millis(200) };

/// The span over which this worker's renewals have all been prompt.
#[derive(Clone, Default)]
pub(crate) struct Steadiness(Arc<Mutex<Option<(Instant, Instant)>>>);

impl Steadiness {
    /// `None` unless the broker is taking renewals right now.
    pub fn since(&self) -> Option<Instant> {
        let (since, last) = (*self.0.lock())?;
        (last.elapsed() <= RENEWAL + SLOW).then_some(since)
    }

    fn renewed(&self, sent: Instant) {
        let since = self.since().filter(|_| sent.elapsed() <= SLOW).unwrap_or_else(Instant::now);
        *self.0.lock() = Some((since, sent));
    }
}

pub(crate) struct Pulse {
    pub bucket: Bucket,
    pub key: String,
    pub revision: u64,
    pub lease: Signal<LeaseState>,
    pub steadiness: Steadiness,
}

impl Pulse {
    /// Returns when the worker finds itself marked dead.
    pub async fn beat(&mut self, mode: &Signal<Mode>, heartbeat: impl Fn(Mode) -> Heartbeat) {
        let mut retries = RETRY.start();
        loop {
            let (sent, mode_changed) = (Instant::now(), mode.changed());
            let value = encode(&heartbeat(mode.get()));
            match tokio::time::timeout(RENEWAL, self.bucket.put(&self.key, value, self.revision)).await {
                Ok(Ok(revision)) => {
                    self.revision = revision;
                    self.lease.set(LeaseState::Until(sent + LEASE));
                    self.steadiness.renewed(sent);
                    retries.reset();
                    tokio::select! {
                        biased;
                        () = mode_changed => {}
                        () = tokio::time::sleep_until(sent + RENEWAL) => {}
                    }
                    continue;
                }
                Ok(Err(Error::Conflict)) if self.is_dead().await => return,
                _ => {}
            }
            *self.steadiness.0.lock() = None;
            retries.pause().await;
        }
    }

    /// After a conflict: either a renewal of ours landed unconfirmed, or somebody marked us.
    async fn is_dead(&mut self) -> bool {
        let Ok(entry) = self.bucket.get(&self.key).await else { return false };
        self.revision = self.revision.max(entry.revision);
        decode::<Heartbeat>(&entry).map_or(self.revision > 0, |heartbeat| heartbeat.mode == Mode::Dead)
    }

    /// Spares the others from waiting out the lease. If it fails, they do.
    pub async fn mark_self_dead(&mut self, last: Heartbeat) {
        let marking = async {
            while self.bucket.put(&self.key, encode(&last), self.revision).await == Err(Error::Conflict)
                && !self.is_dead().await
            {
                tokio::time::sleep(RETRY.first).await;
            }
        };
        let _best_effort = tokio::time::timeout(RENEWAL, marking).await;
    }
}
