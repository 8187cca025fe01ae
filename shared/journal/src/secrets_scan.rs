//! Reads the whole bucket of sealed values. Unlike a watch, it misses nothing when a replica is behind.

use everturn_base::{KeyRevision, Sequence};
use everturn_broker::KeyEntry;

use crate::{
    Journal, Result,
    scan::{Scan, retry_briefly},
};

/// The values and the deletion markers of the bucket, in the order of their revisions.
pub struct SecretsScan<'a>(Scan<'a>);

impl SecretsScan<'_> {
    /// Returns the next batch, which may be empty, or `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Vec<KeyEntry>>> {
        let (bucket, batch) = (self.0.journal.secrets(), self.0.next().await?);
        Ok(batch.map(|messages| messages.into_iter().map(|message| bucket.entry_of(message)).collect()))
    }
}

impl Journal {
    /// Returns the revision of the latest write to the bucket of sealed values.
    pub async fn secrets_revision(&self) -> Result<KeyRevision> {
        let log = self.secrets().log().to_owned();
        let state = retry_briefly(|| async { Ok(self.broker().state(&log).await?) }).await?;
        Ok(KeyRevision::stored_at(state.last_sequence))
    }

    /// Reads the bucket of sealed values up to a revision. With none, it also reads what is written meanwhile.
    pub fn scan_secrets(&self, until: Option<KeyRevision>) -> SecretsScan<'_> {
        let bucket = self.secrets();
        SecretsScan(Scan {
            journal: self,
            log: bucket.log().to_owned(),
            filter: bucket.subject(">"),
            after: Sequence::ZERO,
            until: until.map_or(Sequence::MAX, KeyRevision::sequence),
        })
    }
}
