//! The cursor says how far a mailbox has been read. It is kept on the router's stream, so the mailbox itself
//! is never changed.

use everturn_sdk::{Batch, Failure, Recorded, Reducer, Skip, StreamHandle, Timestamp, event};
use std::time::Duration;

use everturn_email_contract::limits;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::imap::{ListedMail, Numbering};

/// A former owner may move the cursor back. That only causes some mail to be read again and recognised as
/// duplicate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(super) struct Cursor {
    /// This is a digest of the account's name.
    owner: String,
    /// The mailbox was declared at this time.
    since: Timestamp,
    validity: u32,
    /// All mail below this UID is stored, or is not to be answered.
    pub next_uid: u32,
    /// Mail below this UID was there at the first login or was renumbered, so only its date shows whether it
    /// is old.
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
        router: &StreamHandle,
        owner: String,
        declared_at: Timestamp,
        Numbering { validity, next_uid }: Numbering,
    ) -> Result<Self, Failure> {
        let latest = router.view::<Latest>("mailbox-cursor").await?.state;
        let cursor = match latest.0.clone().filter(|cursor| cursor.owner == owner) {
            Some(cursor) if cursor.validity == validity => return Ok(cursor),
            Some(cursor) => Self { validity, next_uid: 1, renumbered_below: next_uid, ..cursor },
            None => {
                // Removing the stream forgets its idempotency keys, so mail from before the removal would be
                // answered again.
                let since = declared_at.max(router.previous_removal_time().await?.unwrap_or_default());
                let first_uid = next_uid.saturating_sub(limits::MAIL_BACKLOG).max(1);
                Self { owner, since, validity, next_uid: first_uid, renumbered_below: next_uid }
            }
        };
        cursor.save(router).await?;
        Ok(cursor)
    }

    /// Returns whether the mail arrived before the mailbox was declared. IMAP gives its date in whole
    /// seconds.
    pub fn predates(&self, entry: &ListedMail) -> bool {
        entry.uid < self.renumbered_below && entry.arrived_at + Duration::from_secs(1) <= self.since
    }

    pub async fn save(&self, router: &StreamHandle) -> Result<(), Failure> {
        // The stream is opened again, because it may have been removed since the session began.
        router.store().open(router.id()).await?.write(Batch::new().unkeyed(self)).await.map(drop)
    }
}
