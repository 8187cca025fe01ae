use everturn_base::Signal;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

/// When a worker took a partition. A later owner always has a higher epoch.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, prost::Message)]
pub struct Epoch {
    #[prost(uint64, tag = "1")]
    pub era: u64,
    #[prost(uint64, tag = "2")]
    pub revision: u64,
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
    Lost,
}

impl LeaseState {
    fn is_held(self) -> bool {
        matches!(self, Self::Until(deadline) if Instant::now() < deadline)
    }
}

/// Whether a worker may act now.
#[derive(Clone, Debug)]
pub struct Lease(Signal<LeaseState>);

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

    /// Waits until the worker is suspended, or the lease is lost.
    pub async fn lapsed(&self) {
        while let LeaseState::Until(deadline) = self.0.get()
            && Instant::now() < deadline
        {
            tokio::time::sleep_until(deadline).await;
        }
    }
}
