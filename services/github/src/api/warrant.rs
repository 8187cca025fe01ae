//! What must still hold before each request.

use everturn_contracts::connection::Connection;
use everturn_journal::Journal;
use everturn_processor::{Attempt, Failure, Keeper, Processor, patiently};

use super::{Api, codes};

/// The work that calls are made for.
#[async_trait::async_trait]
pub(crate) trait Warrant: Sync {
    fn journal(&self) -> &Journal;

    fn project(&self) -> &str;

    /// Waits for the lease, and fails if the work is about to move to another worker.
    async fn check(&self) -> Result<(), Failure>;
}

#[async_trait::async_trait]
impl<P: Processor, O: Sync> Warrant for Attempt<P, O> {
    fn journal(&self) -> &Journal {
        self.journal()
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
impl<P: Processor> Warrant for Keeper<P> {
    fn journal(&self) -> &Journal {
        self.journal()
    }

    fn project(&self) -> &str {
        self.stream().id().project()
    }

    /// The runner drops a kept job in both cases.
    async fn check(&self) -> Result<(), Failure> {
        Ok(())
    }
}

impl Api<'_> {
    /// Credentials that an operator has withdrawn are not used even once more.
    pub(super) async fn check_connection(&self) -> Result<(), Failure> {
        let reading = async || {
            let journal = self.warrant.journal();
            let stream = journal.definition::<Connection>(&self.connected.project, &self.connected.name)?;
            stream.refresh().await?;
            stream.latest_revision::<Connection>().await
        };
        match patiently(reading).await? {
            Some(current) if current.definition.seal == self.connected.connection.seal => Ok(()),
            _ => Err(Failure::transient(codes::CONNECTION_CHANGED, "the connection was changed or deleted")),
        }
    }
}
