//! This processor keeps one IMAP session open for each connection that has an `imap_url`.

mod cursor;
mod fetch;
mod imap;

use everturn_channel::ConnectionState;
use everturn_contracts::limits;
use everturn_contracts::{connection::Connection, hook};
use everturn_descriptor::hooks::{Health, RECEIVING};
use everturn_email_contract::{KIND, PLACE, delivery};
use everturn_sdk::{
    Definition, Failure, Fault, Keeper, Keeps, Nothing, Plan, Processor, Recorded, Reducer, Skip,
    StreamHandle, Streams, Timestamp,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::{cursor::Cursor, fetch::Fetched, imap::Mailbox};
use crate::{
    account::{Account, Accounts, unusable},
    digest,
};

/// Nothing ever reports that this activity works, so its warning stays until the connection is changed.
const SKIPPED: &str = "fetching";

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
        let opening = async {
            let mut session = Session::open(&account, watch.since).await?;
            tracing::info!(connection = %id, "watching the mailbox");
            session.take_new_mail().await.map(|()| session)
        };
        // Servers end sessions routinely, so only one that has never worked counts against the connection.
        let mut session = match opening.await {
            Ok(session) => session,
            Err(failure) => {
                account.report_failure(RECEIVING, &failure).await;
                return Err(failure);
            }
        };
        loop {
            session.mailbox = session.mailbox.wait().await?;
            session.take_new_mail().await?;
        }
    }
}

struct Session<'a> {
    account: &'a Account,
    mailbox: Mailbox,
    router: StreamHandle,
    cursor: Cursor,
    /// Whether the connection's status says that a mail is being refused. It is `None` before the first report.
    reported_refusal: Option<bool>,
}

impl<'a> Session<'a> {
    async fn open(account: &'a Account, since: Timestamp) -> Result<Self, Failure> {
        let Account { store, connected, settings, .. } = account;
        let (mailbox, numbering) = Mailbox::open(account).await?;
        let owner = digest(&settings.username().to_ascii_lowercase());
        let router = hook::stream(&connected.project, KIND, &connected.name, PLACE).map_err(unusable)?;
        let router = store.open(&router).await?;
        let cursor = Cursor::resume(&router, owner, since, numbering).await?;
        Ok(Self { account, mailbox, router, cursor, reported_refusal: None })
    }

    async fn take_new_mail(&mut self) -> Result<(), Failure> {
        let Account { store, connected, reach, .. } = self.account;
        everturn_channel::check_reach_kept(store, connected, *reach).await?;
        let (listed, mut refused) = (self.mailbox.list(self.cursor.next_uid).await?, None);
        for (index, entry) in listed.iter().enumerate() {
            let is_stale = store.host().now().since(entry.arrived_at) > limits::DELIVERY_LIFE;
            if is_stale || self.cursor.predates(entry) {
                self.cursor.next_uid = entry.uid.saturating_add(1);
                continue;
            }
            let size = fetch::size(&mut self.mailbox, self.account, entry.uid).await?;
            // A mail is in memory as the server sent it, as a delivery and as a blob.
            let bytes =
                3 * size.unwrap_or(usize::MAX).min(everturn_email_contract::limits::MAIL_BYTES) as u64;
            let _memory = store.host().budget().reserve(&connected.project, bytes).await;
            match fetch::fetch(&mut self.mailbox, self.account, entry, size, &listed[index + 1..]).await? {
                Fetched::Mail(raw) => {
                    everturn_channel::store_delivery(store, connected, &delivery(raw.into())).await?
                }
                Fetched::Refused => {
                    let message = format!(
                        "the server refused the mail with UID {}, which came at {} and gets no answer",
                        entry.uid, entry.arrived_at
                    );
                    tracing::warn!(connection = connected.name, "{message}");
                    self.account.report(SKIPPED, Health::Warning(&Fault::new("mail_skipped", message))).await;
                }
                Fetched::NotNow => {
                    refused = Some(Fault::new(
                        "mail_refused",
                        format!("the server refuses the mail with UID {}", entry.uid),
                    ));
                    break;
                }
            }
            self.cursor.next_uid = entry.uid.saturating_add(1);
            self.cursor.save(&self.router).await?;
        }
        if self.reported_refusal.replace(refused.is_some()) != Some(refused.is_some()) {
            self.account.report(RECEIVING, refused.as_ref().map_or(Health::Working, Health::Warning)).await;
        }
        Ok(())
    }
}
