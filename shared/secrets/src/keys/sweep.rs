//! Rewrites the bucket under the key in force.
//!
//! A writer may stall between reading which key is in force and storing its value. But it always replaces a revision
//! that it had read before, and a sweep replaces every revision that is older than itself. So such a write either lands
//! before the sweep reaches it, or is refused.

use everturn_base::KeyRevision;
use everturn_broker::{Error::Conflict, KeyEntry};
use futures::{StreamExt, TryStreamExt};

use super::KeyRecord;
use crate::{Result, Vault, accounts, records::Record};

const SWEPT_TOGETHER: usize = 16;

/// What a sweep does with a value that it cannot open.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Unreadable {
    Keep,
    Erase,
}

impl Vault {
    /// Seals every value under the key in force, and then takes the retiring keys off the record. Returns `false` if
    /// somebody else changed the record first.
    pub(super) async fn retire(
        &self,
        record: &KeyRecord,
        at: KeyRevision,
        unreadable: Unreadable,
    ) -> Result<bool> {
        let began_at = self.journal.secrets_revision().await?;
        let mut scan = self.journal.scan_secrets(None);
        while let Some(entries) = scan.next().await? {
            if self.key_record().await?.1 != at {
                return Ok(false);
            }
            let mut sweeps = Vec::new();
            for entry in entries {
                sweeps.push(self.sweep(entry, &record.in_force, began_at, unreadable));
            }
            futures::stream::iter(sweeps).buffer_unordered(SWEPT_TOGETHER).try_collect::<()>().await?;
        }
        Ok(self.replace_key_record(&KeyRecord::only(&record.in_force), at).await?.is_some())
    }

    async fn sweep(
        &self,
        mut entry: KeyEntry,
        in_force: &str,
        began_at: KeyRevision,
        unreadable: Unreadable,
    ) -> Result<()> {
        loop {
            let is_old = entry.revision <= began_at && entry.revision != KeyRevision::ABSENT;
            let is_in_force = Record::of(&entry).is_some_and(|record| record.key_id() == in_force);
            let is_done = match self.unseal(&entry.key, &entry) {
                Ok((label, value)) if is_old || !is_in_force => {
                    let life = accounts::life_of(&entry.key, &value, self.journal.host().now());
                    self.replace_for(&entry, label, &value, life).await?
                }
                Err(_) if entry.value.is_some() && unreadable == Unreadable::Erase => {
                    self.give_up(&entry).await?
                }
                Err(_) if is_old => self.rewrite(&entry).await?,
                _ => true,
            };
            if is_done {
                return Ok(());
            }
            entry = self.journal.secrets().get(&entry.key).await?;
        }
    }

    /// Gives a value or a deletion marker a new revision. Returns `false` if another write came first.
    pub(super) async fn rewrite(&self, entry: &KeyEntry) -> Result<bool> {
        let bucket = self.journal.secrets();
        let written = match &entry.value {
            Some(value) => bucket.put(&entry.key, value.to_vec(), entry.revision).await,
            None => {
                self.journal
                    .write_even_if_full(bucket.log(), || bucket.delete(&entry.key, entry.revision))
                    .await
            }
        };
        match written {
            Err(Conflict) => Ok(false),
            written => Ok(written.map(|_| true)?),
        }
    }
}
