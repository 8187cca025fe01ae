//! Watching a mailbox: one IMAP session for each declared connection that has an `imap_url`.

mod cursor;
mod imap;

use everturn_base::limits;
use everturn_channel::Declared;
use everturn_contracts::{connection::Connection, hook};
use everturn_hooks::email::{KIND, PLACE, delivery};
use everturn_processor::{Definition, Failure, Keeper, Keeps, Nothing, Plan, Processor, Streams};

use self::{cursor::Cursor, imap::Mailbox};
use crate::{
    account::{Accounts, unusable},
    digest,
};

pub(crate) struct Inboxes(pub Accounts);

/// It holds the revision's seal, so that a change opens a new session.
#[derive(PartialEq)]
struct Watch(String);

impl Processor for Inboxes {
    const NAME: &'static str = "inboxes";
    const STREAMS: Streams = Streams::Kind(Connection::KIND);

    type State = Declared;
    type Emits = Nothing;
    type Performs = ();

    fn reconcile(&self, declared: &Declared, plan: &mut Plan<Self>) {
        if let Some(connection) = declared.of_kind(KIND)
            && connection.settings.contains_key("imap_url")
        {
            plan.keep(Watch(connection.seal.clone()));
        }
    }
}

impl Keeps<Watch> for Inboxes {
    async fn keep(&self, keeper: &Keeper<Self>, _: &Watch) -> Result<(), Failure> {
        let (id, journal) = (keeper.stream().id(), keeper.journal());
        let account = self.0.open(journal, id.project(), id.name()).await?;
        let router = journal.stream(&hook::stream(id.project(), KIND, id.name(), PLACE).map_err(unusable)?);
        let (mut mailbox, numbering) = Mailbox::open(&account).await?;
        let owner = digest(&account.settings.username().to_ascii_lowercase());
        let mut cursor = Cursor::resume(&router, owner, numbering).await?;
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
