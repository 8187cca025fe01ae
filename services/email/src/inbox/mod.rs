//! This processor keeps one IMAP session open for each connection that has an `imap_url`.

mod cursor;
mod imap;

use everturn_channel::ConnectionState;
use everturn_contracts::limits;
use everturn_contracts::{connection::Connection, hook};
use everturn_email_contract::{KIND, PLACE, delivery};
use everturn_sdk::{
    Definition, Failure, Keeper, Keeps, Nothing, Plan, Processor, Recorded, Reducer, Skip, Streams, Timestamp,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::{cursor::Cursor, imap::Mailbox};
use crate::{
    account::{Accounts, unusable},
    digest,
};

pub(crate) struct Inboxes(pub Accounts);

#[derive(PartialEq)]
struct Watch {
    /// The seal differs for each revision, so a change to the connection opens a new session.
    seal: String,
    since: Timestamp,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Watched {
    declared: ConnectionState,
    /// The connection has named this mailbox since this time.
    since: Timestamp,
}

impl Watched {
    /// Returns the user whose mailbox is to be watched, if there is one.
    fn username(&self) -> Option<&Value> {
        let settings = &self.declared.of_kind(KIND)?.settings;
        settings.get("imap_url").and(settings.get("username").or(settings.get("address")))
    }
}

impl Reducer for Watched {
    type Consumes = <ConnectionState as Reducer>::Consumes;

    fn reduce(&mut self, recorded: &Recorded<Self::Consumes>) -> Result<(), Skip> {
        let before = self.username().cloned();
        self.declared.reduce(recorded)?;
        if self.username() != before.as_ref() {
            self.since = recorded.time;
        }
        Ok(())
    }
}

impl Processor for Inboxes {
    const NAME: &'static str = "inboxes";
    const STREAMS: Streams = Streams::Kind(Connection::KIND);

    type State = Watched;
    type Emits = Nothing;
    type Performs = ();

    fn reconcile(&self, watched: &Watched, plan: &mut Plan<Self>) {
        if let Some(connection) = watched.declared.of_kind(KIND)
            && connection.settings.contains_key("imap_url")
        {
            plan.keep(Watch { seal: connection.seal.clone(), since: watched.since });
        }
    }
}

impl Keeps<Watch> for Inboxes {
    async fn keep(&self, keeper: &Keeper<Self>, watch: &Watch) -> Result<(), Failure> {
        let (id, store) = (keeper.stream().id(), keeper.store());
        let account = self.0.open(store, id.project(), id.name()).await?;
        let (mut mailbox, numbering) = Mailbox::open(&account).await?;
        let owner = digest(&account.settings.username().to_ascii_lowercase());
        let router =
            store.open(&hook::stream(id.project(), KIND, id.name(), PLACE).map_err(unusable)?).await?;
        let mut cursor = Cursor::resume(&router, owner, watch.since, numbering).await?;
        tracing::info!(connection = %id, "watching the mailbox");
        loop {
            everturn_channel::check_reach_kept(store, &account.connected, account.reach).await?;
            for entry in mailbox.list(cursor.next_uid).await? {
                let is_stale = store.host().now().since(entry.arrived_at) > limits::DELIVERY_LIFE;
                if is_stale || cursor.predates(&entry) {
                    cursor.next_uid = entry.uid.saturating_add(1);
                    continue;
                }
                // A mail is in memory as the server sent it, as a delivery and as a blob.
                let bytes = 3 * entry.bytes.min(everturn_email_contract::limits::MAIL_BYTES) as u64;
                let _memory = store.host().budget().reserve(id.project(), bytes).await;
                let mail = delivery(mailbox.fetch(&entry).await?.into());
                everturn_channel::store_delivery(store, &account.connected, &mail).await?;
                cursor.next_uid = entry.uid.saturating_add(1);
                cursor.save(&router).await?;
            }
            mailbox = mailbox.wait().await?;
        }
    }
}
