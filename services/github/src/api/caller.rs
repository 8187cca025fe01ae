//! These checks must pass before each request.

use everturn_contracts::connection::Connection;
use everturn_sdk::{Attempt, Failure, Keeper, Processor, Store};

use super::{Api, codes};

/// The attempt or the job on whose behalf calls are made.
#[async_trait::async_trait]
pub(crate) trait Caller: Sync {
    fn store(&self) -> &Store;

    fn project(&self) -> &str;

    /// Waits for the lease, and fails if the work is about to move to another worker.
    async fn check(&self) -> Result<(), Failure>;
}

#[async_trait::async_trait]
impl<P: Processor, O: Sync> Caller for Attempt<P, O> {
    fn store(&self) -> &Store {
        self.store()
    }

    fn project(&self) -> &str {
        self.stream().project()
    }

    async fn check(&self) -> Result<(), Failure> {
        self.may_act().await;
        if self.is_leaving() {
            return Err(Failure::transient(codes::DRAINING, "another worker will go on with this"));
        }
        Ok(())
    }
}

#[async_trait::async_trait]
impl<P: Processor> Caller for Keeper<P> {
    fn store(&self) -> &Store {
        self.store()
    }

    fn project(&self) -> &str {
        self.stream().id().project()
    }

    /// Does nothing, because the runner drops a kept job when its lease lapses or it moves.
    async fn check(&self) -> Result<(), Failure> {
        Ok(())
    }
}

impl Api<'_> {
    /// Fails if the connection has changed, so that credentials that an operator has withdrawn are never used
    /// again.
    pub(super) async fn check_connection(&self) -> Result<(), Failure> {
        let (project, name) = (&self.connected.project, &self.connected.name);
        let revisions = self.caller.store().open_definition::<Connection>(project, name).await?;
        match revisions.latest_revision::<Connection>().await? {
            Some(current) if current.definition.seal == self.connected.connection.seal => Ok(()),
            _ => Err(Failure::transient(codes::CONNECTION_CHANGED, "the connection was changed or deleted")),
        }
    }
}
