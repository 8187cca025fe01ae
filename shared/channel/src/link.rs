//! A domain's side of a connection.

use everturn_base::system::DefinitionDeleted;
use everturn_contracts::connection::Connection;
use everturn_hooks::{Connected, Connections, Delivery};
use everturn_journal::Journal;
use everturn_processor::{Failure, Recorded, Reducer, Skip, events, patiently};
use everturn_secrets::{Error, Keyring};
use serde::{Deserialize, Serialize};

events! {
    pub enum DeclaredEvent { Revised(Connection), Deleted(DefinitionDeleted) }
}

/// The revision in force, as a fold of a connection's stream.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Declared(Option<Connection>);

impl Reducer for Declared {
    type Consumes = DeclaredEvent;

    fn reduce(&mut self, recorded: &Recorded<DeclaredEvent>) -> Result<(), Skip> {
        self.0 = match &recorded.event {
            DeclaredEvent::Revised(connection) => Some(connection.clone()),
            DeclaredEvent::Deleted(_) => None,
        };
        Ok(())
    }
}

impl Declared {
    /// Each revision has another `seal`, so a job that holds it starts afresh when anything changes.
    pub fn of_kind(&self, kind: &str) -> Option<&Connection> {
        self.0.as_ref().filter(|connection| connection.kind == kind)
    }
}

/// Opens a connection as it is now. It fails for good if that is deleted, or has become another kind.
pub async fn connect(
    journal: &Journal,
    keyring: &Keyring,
    kind: &str,
    project: &str,
    name: &str,
) -> Result<Connected, Failure> {
    match Connections::new(journal, keyring).open(project, name).await {
        Ok(Some(connected)) if connected.connection.kind == kind => Ok(connected),
        Ok(_) => Err(Failure::permanent(
            "connection_deleted",
            format!("there is no {kind} connection named {name}"),
        )),
        Err(Error::Journal(error)) => Err(Failure::transient("journal_unavailable", error)),
        // The operator can mend the key, and what waits meanwhile should not be lost.
        Err(error) => Err(Failure::transient("credentials_unreadable", error)),
    }
}

/// Stores what came over a link, waiting through any absence of the broker.
pub async fn store(journal: &Journal, connected: &Connected, delivery: &Delivery) -> Result<(), Failure> {
    patiently(|| delivery.store(journal, connected)).await
}
