//! How far a mailbox has been read. It is kept on the router's stream, so the mailbox itself is never changed.

use everturn_base::Author;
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
    /// When this mailbox was first seen.
    since: Timestamp,
    validity: u32,
    /// All below it is stored, or is not to be answered.
    pub next_uid: u32,
    /// Below this, the server has numbered mail anew, and only its date says whether it is old.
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
        Numbering { validity, next_uid }: Numbering,
    ) -> Result<Self, Failure> {
        patiently(|| router.refresh()).await?;
        let latest = patiently(|| router.view::<Latest>("mailbox-cursor")).await?.state;
        let cursor = match latest.0.clone().filter(|cursor| cursor.owner == owner) {
            Some(cursor) if cursor.validity == validity => return Ok(cursor),
            Some(cursor) => Self { validity, next_uid: 1, renumbered_below: next_uid, ..cursor },
            None => {
                Self { owner, since: router.journal().host().now(), validity, next_uid, renumbered_below: 0 }
            }
        };
        cursor.save(router).await?;
        Ok(cursor)
    }

    /// Whether it was in the mailbox before the first connection.
    pub fn predates(&self, entry: &Entry) -> bool {
        entry.uid < self.renumbered_below && entry.arrived_at <= self.since
    }

    pub async fn save(&self, router: &Stream) -> Result<(), Failure> {
        let saving = async || {
            router.append(Append::of([NewEvent::new(Author::Service(KIND.to_owned()), self)?])).await
        };
        patiently(saving).await.map(drop)
    }
}
