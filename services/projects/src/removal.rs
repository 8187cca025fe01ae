//! Removes all that a deleted project held.

use std::time::Duration;

use everturn_agent_contract::ledger::Ledger;
use everturn_contracts::project::{Project, REGISTRY, Registration, Removal};

use everturn_sdk::{
    Attempt, Definition, Failure, Performs, Plan, Processor, Recovery, Store, StreamId, Streams, Terms,
    retry_while_unavailable,
};
use everturn_secrets::{Keyring, Vault};

use futures::future::try_join_all;

/// A request that a gateway accepted just before the deletion makes its last write within this time.
const LAST_WRITE_WITHIN: Duration = Duration::from_secs(10);
const REMOVED_TOGETHER: usize = 32;

pub(crate) struct Remover {
    pub keyring: Keyring,
}

/// Returns the terms of work that is safe to repeat, and must be done however long it takes.
pub(crate) fn until_done() -> Terms {
    Terms {
        expires_in: Duration::from_secs(30 * 24 * 60 * 60),
        recovery: Recovery::Repeat,
        ..Terms::default()
    }
}

impl Processor for Remover {
    const NAME: &'static str = "project-removal";
    const STREAMS: Streams = Streams::Kind(Project::KIND);
    const CLEANS_UP: bool = true;

    type State = Registration;
    type Emits = Removal;
    type Performs = (Removal,);

    fn reconcile(&self, state: &Registration, plan: &mut Plan<Self>) {
        if *state == Registration::Deleted && plan.stream().project() == REGISTRY {
            plan.start(Removal {});
        }
    }
}

impl Performs<Removal> for Remover {
    fn terms(&self, _: &Removal) -> Terms {
        until_done()
    }

    async fn perform(&self, attempt: &Attempt<Self, Removal>) -> Result<u64, Failure> {
        let quiet_at = attempt.now() + LAST_WRITE_WITHIN;
        let at_once = self.sweep(attempt).await.map_err(Failure::wait_for_repair)?;
        attempt.store().host().sleep_until(quiet_at).await;
        Ok(at_once + self.sweep(attempt).await.map_err(Failure::wait_for_repair)?)
    }
}

impl Remover {
    async fn sweep(&self, attempt: &Attempt<Self, Removal>) -> Result<u64, Failure> {
        let (store, project, mut removed) = (attempt.store(), attempt.stream().name(), 0);
        loop {
            let streams = store.list_recent(project, REMOVED_TOGETHER).await?;
            if streams.is_empty() {
                // A former owner must not go on, because the name may belong to a new project by now.
                attempt.may_act().await;
                let ledger = Ledger::of(store.raw(), project)?;
                retry_while_unavailable(|| ledger.remove(crate::DOMAIN)).await?;
                let purged = Vault::new(store.raw(), &self.keyring).purge(project).await;
                purged.map_err(|error| Failure::transient("removal_failed", error))?;
                return Ok(removed);
            }
            try_join_all(streams.iter().map(|id| remove(store, id))).await?;
            removed += streams.len() as u64;
        }
    }
}

async fn remove(store: &Store, id: &StreamId) -> Result<(), Failure> {
    let stream = store.open(id).await?;
    stream.remove().await?;
    stream.close().await;
    Ok(())
}
