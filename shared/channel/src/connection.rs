//! This module gives a channel's processors access to their connection.

use everturn_contracts::connection::Connection;
use everturn_descriptor::hooks::{Connected, Connections, Delivery};
use everturn_http::Reach;
use everturn_sdk::{
    Failure, Recorded, Reducer, Skip, Store, addresses, events, retry_while_unavailable,
    system::DefinitionDeleted,
};
use everturn_secrets::{Error, Keyring};
use serde::{Deserialize, Serialize};

events! {
    pub enum ConnectionEvent { Revised(Connection), Deleted(DefinitionDeleted) }
}

/// This state holds the current revision of a connection's stream.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ConnectionState(Option<Connection>);

impl Reducer for ConnectionState {
    type Consumes = ConnectionEvent;

    fn reduce(&mut self, recorded: &Recorded<ConnectionEvent>) -> Result<(), Skip> {
        self.0 = match &recorded.event {
            ConnectionEvent::Revised(connection) => Some(connection.clone()),
            ConnectionEvent::Deleted(_) => None,
        };
        Ok(())
    }
}

impl ConnectionState {
    /// Returns the connection if it is of this kind. Each revision has a different `seal`, so a job that
    /// holds the seal restarts when anything changes.
    pub fn of_kind(&self, kind: &str) -> Option<&Connection> {
        self.0.as_ref().filter(|connection| connection.kind == kind)
    }
}

/// Opens the current revision of a connection. It fails permanently if the connection was deleted or has
/// become another kind.
pub async fn open_connection(
    store: &Store,
    keyring: &Keyring,
    kind: &str,
    project: &str,
    name: &str,
) -> Result<Connected, Failure> {
    match Connections::new(store.raw(), keyring).open(project, name).await {
        Ok(Some(connected)) if connected.connection.kind == kind => Ok(connected),
        Ok(_) => Err(Failure::permanent(
            "connection_deleted",
            format!("there is no {kind} connection named {name}"),
        )),
        Err(Error::Journal(error)) => Err(Failure::transient("journal_unavailable", error)),
        // The operator can fix the key, and waiting messages should not be lost.
        Err(error) => Err(Failure::transient("credentials_unreadable", error)),
    }
}

/// Returns the addresses that a connection may reach now. HTTP requests can use [`addresses::guarded`] instead.
pub async fn reach_of(store: &Store, connected: &Connected) -> Result<Reach, Failure> {
    let reach = retry_while_unavailable(|| addresses::reach_of(store.raw(), &connected.project)).await;
    reach.map_err(Failure::before_effect)
}

/// Fails if a socket was opened with a reach that its project no longer has. Call it before each use of the socket.
pub async fn check_reach_kept(
    store: &Store,
    connected: &Connected,
    opened_with: Reach,
) -> Result<(), Failure> {
    if opened_with.and(reach_of(store, connected).await?) == opened_with {
        return Ok(());
    }
    Err(Failure::transient("address_forbidden", "the project may no longer reach private addresses"))
}

/// Stores a delivery that came over a socket or a poll. It keeps trying while the broker is unavailable.
pub async fn store_delivery(
    store: &Store,
    connected: &Connected,
    delivery: &Delivery,
) -> Result<(), Failure> {
    retry_while_unavailable(|| delivery.store(store.raw(), connected)).await
}
