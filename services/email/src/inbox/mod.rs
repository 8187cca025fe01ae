//! Watching a mailbox: one IMAP session for each declared connection that has an `imap_url`.

mod cursor;
mod imap;

use everturn_base::limits;
use everturn_channel::Declared;
use everturn_contracts::{connection::Connection, hook};
use everturn_hooks::email::{KIND, PLACE, delivery};
use everturn_processor::{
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
    /// The revision's, so that a change opens a new session.
    seal: String,
    since: Timestamp,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Watched {
    declared: Declared,
    /// When the connection began to name this mailbox.
    since: Timestamp,
}

impl Watched {
    /// Whose mailbox is to be watched, if anybody's.
    fn username(&self) -> Option<&Value> {
        let settings = &self.declared.of_kind(KIND)?.settings;
        settings.get("imap_url").and(settings.get("username").or(settings.get("address")))
    }
}

impl Reducer for Watched {
    type Consumes = <Declared as Reducer>::Consumes;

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
        let (id, journal) = (keeper.stream().id(), keeper.journal());
        let account = self.0.open(journal, id.project(), id.name()).await?;
        let router = journal.stream(&hook::stream(id.project(), KIND, id.name(), PLACE).map_err(unusable)?);
        let (mut mailbox, numbering) = Mailbox::open(&account).await?;
        let owner = digest(&account.settings.username().to_ascii_lowercase());
        let mut cursor = Cursor::resume(&router, owner, watch.since, numbering).await?;
        tracing::info!(connection = %id, "watching the mailbox");
        loop {
            for entry in mailbox.list(cursor.next_uid).await? {
                let is_stale = journal.host().now().since(entry.arrived_at) > limits::DELIVERY_LIFE;
                if is_stale || cursor.predates(&entry) {
                    cursor.next_uid = entry.uid.saturating_add(1);
                    continue;
                }
                let mail = delivery(mailbox.fetch(&entry).await?.into());
                everturn_channel::store(journal, &account.connected, &mail).await?;
                cursor.next_uid = entry.uid.saturating_add(1);
                cursor.save(&router).await?;
            }
            mailbox = mailbox.wait().await?;
        }
    }
}
