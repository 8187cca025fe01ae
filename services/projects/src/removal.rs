//! Removes all that a deleted project held.

use std::time::Duration;

use everturn_contracts::project::{Project, REGISTRY, Registration, Removal};
use everturn_journal::Stream;
use everturn_processor::{Attempt, Definition, Failure, Performs, Plan, Processor, Recovery, Streams, Terms};
use everturn_secrets::{Keyring, Vault};
use everturn_telemetry::current_trace;
use futures::future::try_join_all;

use crate::DOMAIN;

/// A request that a gateway let in just before the deletion has made its last write by then.
const STRAGGLERS: Duration = Duration::from_secs(10);
const REMOVED_TOGETHER: usize = 32;

pub(crate) struct Remover {
    pub keyring: Keyring,
}

/// For work that is safe to repeat, and must be done however long it takes.
pub(crate) fn until_done() -> Terms {
    Terms {
        expires_in: Duration::from_secs(30 * 24 * 60 * 60),
        recovery: Recovery::Repeat,
        ..Terms::default()
    }
}

/// Whatever stands in the way, such as full storage, may pass.
pub(crate) fn may_pass(error: impl ToString) -> Failure {
    Failure::transient("removal_failed", error)
}

impl Processor for Remover {
    const NAME: &'static str = "project-removal";
    const STREAMS: Streams = Streams::Kind(Project::KIND);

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
        let quiet_at = attempt.now() + STRAGGLERS;
        let at_once = self.sweep(attempt).await?;
        attempt.journal().host().sleep_until(quiet_at).await;
        Ok(at_once + self.sweep(attempt).await?)
    }
}

impl Remover {
    async fn sweep(&self, attempt: &Attempt<Self, Removal>) -> Result<u64, Failure> {
        let (journal, project, mut removed) = (attempt.journal(), attempt.stream().name(), 0);
        loop {
            let streams = journal.latest_streams(project, REMOVED_TOGETHER).await.map_err(may_pass)?;
            // A former owner must not go on: the name may belong to a new project by now.
            attempt.may_act().await;
            if streams.is_empty() {
                Vault::new(journal, &self.keyring).purge(project).await.map_err(may_pass)?;
                return Ok(removed);
            }
            try_join_all(streams.iter().map(|id| remove(journal.stream(id)))).await?;
            removed += streams.len() as u64;
        }
    }
}

pub(crate) async fn remove(stream: Stream) -> Result<(), Failure> {
    stream.remove(DOMAIN, current_trace()).await.map_err(may_pass)?;
    stream.release().await;
    Ok(())
}
