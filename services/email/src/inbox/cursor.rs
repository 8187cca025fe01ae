//! How far a mailbox has been read. It is kept on the router's stream, so the mailbox itself is never changed.

use std::time::Duration;

use everturn_base::{Author, limits};
use everturn_hooks::email::KIND;
use everturn_journal::{Append, NewEvent, Stream};
use everturn_processor::{Failure, Recorded, Reducer, Skip, Timestamp, event, patiently};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::imap::{Entry, Numbering};

/// A former owner may set it back, which only has some mail read again and found to be duplicates.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(super) struct Cursor {
    /// A digest of the account's name.
    owner: String,
    /// When this mailbox was declared.
    since: Timestamp,
    validity: u32,
    /// All below it is stored, or is not to be answered.
    pub next_uid: u32,
    /// Below this, mail was there at the first login or was numbered anew, so only its date says whether it is old.
    renumbered_below: u32,
}
event!(Cursor = "email/mailbox-read");

#[derive(Clone, Default, Serialize, Deserialize)]
struct Latest(Option<Cursor>);

impl Reducer for Latest {
    type Consumes = Cursor;

    fn reduce(&mut self, recorded: &Recorded<Cursor>) -> Result<(), Skip> {
        self.0 = Some(recorded.event.clone());
        Ok(())
    }
}

impl Cursor {
    pub async fn resume(
        router: &Stream,
        owner: String,
        declared_at: Timestamp,
        Numbering { validity, next_uid }: Numbering,
    ) -> Result<Self, Failure> {
        let incarnation = patiently(|| router.refresh()).await?.incarnation;
        let latest = patiently(|| router.view::<Latest>("mailbox-cursor")).await?.state;
        let cursor = match latest.0.clone().filter(|cursor| cursor.owner == owner) {
            Some(cursor) if cursor.validity == validity => return Ok(cursor),
            Some(cursor) => Self { validity, next_uid: 1, renumbered_below: next_uid, ..cursor },
            None => {
                // A removal forgets keys, so mail from before it would be answered again.
                let tombstone = patiently(|| router.event_at(incarnation)).await?;
                let since = tombstone.map_or(declared_at, |tombstone| declared_at.max(tombstone.time));
                let first_uid = next_uid.saturating_sub(limits::MAIL_BACKLOG).max(1);
                Self { owner, since, validity, next_uid: first_uid, renumbered_below: next_uid }
            }
        };
        cursor.save(router).await?;
        Ok(cursor)
    }

    /// Whether it was in the mailbox before that was declared. Its date is in whole seconds.
    pub fn predates(&self, entry: &Entry) -> bool {
        entry.uid < self.renumbered_below && entry.arrived_at + Duration::from_secs(1) <= self.since
    }

    pub async fn save(&self, router: &Stream) -> Result<(), Failure> {
        let saving = async || {
            router.append(Append::of([NewEvent::new(Author::Service(KIND.to_owned()), self)?])).await
        };
        patiently(saving).await.map(drop)
    }
}
