use std::{future::poll_fn, pin::pin, sync::Arc, task::Poll, time::Duration};

use everturn_base::{Era, KeyRevision, Signal, StreamId};
use everturn_broker::Connection;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::Journal;

/// Work waits out a suspension up to this long. After it the lease has lapsed, and what cannot wait is given up.
const LONGEST_PAUSE: Duration = Duration::from_millis(1700);

/// Orders the owners of a partition. A later owner always has a higher epoch.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, prost::Message)]
pub struct Epoch {
    #[prost(uint64, tag = "1")]
    pub era: u64,
    #[prost(uint64, tag = "2")]
    pub revision: u64,
}

impl Epoch {
    /// Makes the epoch that began with this revision of a partition's record.
    pub fn new(era: Era, revision: KeyRevision) -> Self {
        Self { era: era.get(), revision: revision.get() }
    }

    /// Returns the revision of the partition's record with which this epoch began.
    pub fn key_revision(self) -> KeyRevision {
        KeyRevision::new(self.revision)
    }
}

/// A worker's right to write for its domain. The journal refuses it once it sees a higher epoch.
#[derive(Clone, Debug)]
pub struct Fence {
    pub domain: String,
    pub epoch: Epoch,
    pub lease: Lease,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeaseState {
    /// Nobody may take over before this. Past it the worker is suspended, until a renewal succeeds.
    Until(Instant),
    /// The worker has not joined yet, or has left.
    Lost,
}

impl LeaseState {
    fn is_held(self) -> bool {
        matches!(self, Self::Until(deadline) if Instant::now() < deadline)
    }
}

/// Tells a worker whether it may act now.
#[derive(Clone, Debug)]
pub struct Lease(Signal<LeaseState>);

impl PartialEq for Lease {
    fn eq(&self, other: &Self) -> bool {
        self.0.is_same_as(&other.0)
    }
}

impl Lease {
    pub fn new(state: Signal<LeaseState>) -> Self {
        Self(state)
    }

    pub fn is_held(&self) -> bool {
        self.0.get().is_held()
    }

    /// Waits out a suspension. It never returns once the lease is lost.
    pub async fn held(&self) {
        self.0.wait_for(LeaseState::is_held).await;
    }

    /// Returns whether the worker has been suspended for more than a moment, or the lease is lost.
    pub fn has_lapsed(&self) -> bool {
        self.lapses_at().is_none()
    }

    /// Waits out a short suspension. It returns false if the lease lapses instead.
    pub async fn resumes(&self) -> bool {
        tokio::select! {
            biased;
            () = self.held() => true,
            () = self.lapsed() => false,
        }
    }

    /// Runs `work` only while the lease is held. It drops the work and returns `None` if the lease lapses.
    pub async fn run_while_held<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        while self.resumes().await {
            let until_suspended = poll_fn(|context| {
                if self.is_held() { work.as_mut().poll(context).map(Some) } else { Poll::Ready(None) }
            });
            tokio::select! {
                biased;
                () = self.lapsed() => break,
                done = until_suspended => if done.is_some() {
                    return done;
                },
            }
        }
        None
    }

    async fn lapsed(&self) {
        while let Some(time) = self.lapses_at() {
            tokio::time::sleep_until(time).await;
        }
    }

    /// Returns when the lease will lapse unless it is renewed, or `None` if it has.
    fn lapses_at(&self) -> Option<Instant> {
        let LeaseState::Until(deadline) = self.0.get() else { return None };
        Some(deadline + LONGEST_PAUSE).filter(|time| Instant::now() < *time)
    }
}

/// The stream that a worker is working on, and its right to do so.
pub(crate) struct FencedWork {
    pub stream: StreamId,
    pub fence: Fence,
}

impl Journal {
    /// Returns a handle for work on `stream`. Each append through it waits for the fence's lease, and is not
    /// sent while that is not held. Only appends to `stream` carry the epoch, because any other stream
    /// may be in another partition, whose epochs cannot be compared with it.
    pub fn fenced(&self, stream: &StreamId, fence: &Fence) -> Self {
        Self(self.0.clone(), Some(Arc::new(FencedWork { stream: stream.clone(), fence: fence.clone() })))
    }

    /// Returns a handle whose appends no lease holds back.
    pub fn unfenced(&self) -> Self {
        Self(self.0.clone(), None)
    }

    /// Returns this process's connection, for others to pass to [`Journal::has_hung_up`].
    pub fn connection(&self) -> Option<Connection> {
        self.broker().connection()
    }

    /// Returns whether the broker has seen a connection close, and its process has no other. That process may be
    /// alive, and may not know.
    pub async fn has_hung_up(&self, connection: &Connection) -> bool {
        self.broker().has_hung_up(connection).await
    }
}
