//! Renews a worker's lease.

use std::{sync::Arc, time::Duration};

use everturn_base::{KeyRevision, Signal, retry::Backoff};
use everturn_broker::{Bucket, Error};
use everturn_journal::LeaseState;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    LEASE, RENEWAL,
    records::{Heartbeat, Mode, encode},
};

/// A renewal that takes longer suggests that other workers' are held up too.
const SLOW: Duration = Duration::from_millis(500);
/// A term outlasts the next renewal by at least this much.
const LEAST_MARGIN: Duration = Duration::from_millis(300);
const RETRY: Backoff = Backoff { first: Duration::from_millis(10), longest: Duration::from_millis(200) };

/// The span over which this worker's renewals have all succeeded.
#[derive(Clone, Default)]
pub(crate) struct Steadiness {
    span: Arc<Mutex<Option<(Instant, Instant)>>>,
    failed_at: Arc<Mutex<Option<Instant>>>,
}

impl Steadiness {
    /// Returns when the span began, or `None` unless the broker is taking renewals right now.
    pub fn since(&self) -> Option<Instant> {
        let (since, last) = (*self.span.lock())?;
        (last.elapsed() <= RENEWAL + SLOW).then_some(since)
    }

    /// Returns when a renewal last failed.
    pub fn failed_at(&self) -> Option<Instant> {
        *self.failed_at.lock()
    }

    fn failed(&self) {
        *self.span.lock() = None;
        *self.failed_at.lock() = Some(Instant::now());
    }

    fn renewed(&self, sent: Instant) {
        let unbroken = self.span.lock().filter(|(_, last)| last.elapsed() <= 2 * RENEWAL + SLOW);
        let since = unbroken.map_or_else(Instant::now, |(since, _)| since);
        *self.span.lock() = Some((since, sent));
    }
}

pub(crate) struct LeaseRenewer {
    pub bucket: Bucket,
    pub key: String,
    pub revision: KeyRevision,
    pub lease: Signal<LeaseState>,
    pub steadiness: Steadiness,
}

impl LeaseRenewer {
    /// Renews the lease until the worker finds itself marked dead.
    pub async fn beat(&mut self, mode: &Signal<Mode>, heartbeat: impl Fn(Mode) -> Heartbeat) {
        let mut retries = RETRY.start();
        let (mut due, mut lateness) = (Instant::now(), Duration::ZERO);
        loop {
            let (sent, mode_changed) = (Instant::now(), mode.changed());
            let term_ms = self.next_term_ms(sent, lateness);
            let value = encode(&Heartbeat { term_ms: Some(term_ms), ..heartbeat(mode.get()) });
            match tokio::time::timeout(RENEWAL, self.bucket.put(&self.key, value, self.revision)).await {
                Ok(Ok(revision)) => {
                    self.revision = revision;
                    self.lease.set(LeaseState::Until(sent + Duration::from_millis(term_ms.into())));
                    lateness = due.elapsed().min(RENEWAL).max(lateness * 3 / 4);
                    due = sent + RENEWAL;
                    self.steadiness.renewed(sent);
                    retries.reset();
                    tokio::select! {
                        biased;
                        () = mode_changed => {}
                        () = tokio::time::sleep_until(due) => {}
                    }
                    continue;
                }
                Ok(Err(Error::Conflict)) if self.is_dead().await => return,
                _ => {}
            }
            self.steadiness.failed();
            retries.pause().await;
        }
    }

    /// Returns how long a heartbeat that is sent now lets this worker act. A short term makes a takeover quick, and
    /// a worker whose renewals have been late needs a longer one to work without pauses.
    fn next_term_ms(&self, now: Instant, lateness: Duration) -> u16 {
        let wanted = (RENEWAL + LEAST_MARGIN.max(2 * lateness)).min(LEASE);
        // This heartbeat may land without our knowing, so it must also cover what is left of the last one's term.
        let left = match self.lease.get() {
            LeaseState::Until(deadline) => deadline.saturating_duration_since(now),
            LeaseState::Lost => Duration::ZERO,
        };
        u16::try_from(wanted.max(left).as_nanos().div_ceil(1_000_000)).unwrap_or(u16::MAX)
    }

    /// Finds out why a renewal conflicted. Either an earlier one landed unconfirmed, or another worker marked this
    /// one dead.
    async fn is_dead(&mut self) -> bool {
        let Ok(entry) = self.bucket.get(&self.key).await else { return false };
        self.revision = self.revision.max(entry.revision);
        Heartbeat::read(&entry)
            .map_or(self.revision != KeyRevision::ABSENT, |heartbeat| heartbeat.mode == Mode::Dead)
    }

    /// Marks this worker dead, so that the others need not wait out its lease. If the write fails, they wait.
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
