//! Keeps the processes of an installation agreed on which key seals.
//!
//! One record names the key *in force*, and the *retiring* keys that may still seal a value. Every value is sealed
//! under the key in force, whichever key its writer would prefer. The record is in the fleet's bucket, which no backup
//! holds, so it is worked out from the values after a restore, as it is after an upgrade.

mod abandon;
mod holders;
mod report;
mod rotation;
mod sweep;

use std::collections::BTreeSet;

use everturn_base::KeyRevision;
use everturn_broker::{Error::Conflict, KeyEntry};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;

pub use self::{
    abandon::Losses,
    holders::{Hold, Holder},
    report::{KeyReport, KeyState, KeyUse},
    rotation::{Retired, Rotation},
};
use crate::{Error, Keyring, Result, Vault, records::Record};

const RECORD_KEY: &str = "sealing.keys";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct KeyRecord {
    in_force: String,
    retiring: BTreeSet<String>,
}

impl KeyRecord {
    fn only(key: &str) -> Self {
        Self { in_force: key.to_owned(), retiring: BTreeSet::new() }
    }

    fn needed(&self) -> impl Iterator<Item = &String> {
        [&self.in_force].into_iter().chain(&self.retiring)
    }

    /// Returns a record in which `key` is in force, and the other keys of this one are retiring.
    fn succeeded_by(&self, key: &str) -> Self {
        Self { retiring: self.needed().filter(|id| *id != key).cloned().collect(), ..Self::only(key) }
    }

    fn missing_from(&self, keyring: &Keyring) -> Vec<String> {
        let held = keyring.ids();
        self.needed().filter(|id| !held.contains(id)).cloned().collect()
    }
}

fn decode<T: DeserializeOwned>(entry: &KeyEntry) -> Option<T> {
    serde_json::from_slice(entry.value.as_ref()?).ok()
}

impl Vault {
    /// Returns this process's keys, arranged to seal with the one in force. Every running service can open that.
    pub async fn keyring_in_force(&self) -> Result<Keyring> {
        let (KeyRecord { in_force, .. }, _) = self.key_record().await?;
        self.keyring.sealing_with(&in_force).ok_or_else(|| self.wrong_key(&[in_force]))
    }

    fn wrong_key(&self, missing: &[String]) -> Error {
        Error::WrongKey { held: self.keyring.ids().join(" and "), missing: missing.join(" and ") }
    }

    /// Returns the record and its revision. It writes the first one, and only that takes a look at every value.
    async fn key_record(&self) -> Result<(KeyRecord, KeyRevision)> {
        let own = self.keyring.current_id()?;
        loop {
            let entry = self.journal.bucket().get(RECORD_KEY).await?;
            if let Some(record) = decode(&entry) {
                return Ok((record, entry.revision));
            }
            let record = self.keys_of_values().await?.unwrap_or_else(|| KeyRecord::only(&own));
            if let Some(revision) = self.replace_key_record(&record, entry.revision).await? {
                return Ok((record, revision));
            }
        }
    }

    /// Works like [`Vault::key_record`], but writes nothing. There is none if nothing has been sealed or recorded.
    async fn peek_key_record(&self) -> Result<Option<KeyRecord>> {
        match decode(&self.journal.bucket().get(RECORD_KEY).await?) {
            None => self.keys_of_values().await,
            record => Ok(record),
        }
    }

    /// Works a record out from the values. The key of the latest one is in force.
    async fn keys_of_values(&self) -> Result<Option<KeyRecord>> {
        let mut record = None::<KeyRecord>;
        self.each_value(|entry| {
            if let Some(value) = Record::of(entry) {
                let key = value.key_id();
                record = Some(record.take().unwrap_or_else(|| KeyRecord::only(key)).succeeded_by(key));
            }
        })
        .await?;
        Ok(record)
    }

    /// Returns the new revision, or `None` if another write came first.
    async fn replace_key_record(&self, record: &KeyRecord, at: KeyRevision) -> Result<Option<KeyRevision>> {
        let (bucket, value) = (self.journal.bucket(), json!(record).to_string().into_bytes());
        match self
            .journal
            .write_even_if_full(bucket.log(), || bucket.put(RECORD_KEY, value.clone(), at))
            .await
        {
            Err(Conflict) => Ok(None),
            written => Ok(Some(written?)),
        }
    }

    /// Visits the sealed values, oldest first. One that is replaced meanwhile may be left out.
    async fn each_value(&self, mut visit: impl FnMut(&KeyEntry)) -> Result<()> {
        let mut scan = self.journal.scan_secrets(Some(self.journal.secrets_revision().await?));
        while let Some(entries) = scan.next().await? {
            entries.iter().filter(|entry| entry.value.is_some()).for_each(&mut visit);
        }
        Ok(())
    }

    /// Sets or deletes a key of the fleet's bucket, whatever it held. Of writers that race, any one may win. A note may
    /// come with a time to live.
    async fn set_note(
        &self,
        key: &str,
        note: Option<(serde_json::Value, Option<std::time::Duration>)>,
    ) -> Result<()> {
        let bucket = self.journal.bucket();
        let entry = bucket.get(key).await?;
        let written = match note {
            Some((value, life)) => {
                bucket.put_for(key, value.to_string().into_bytes(), entry.revision, life).await
            }
            None if entry.value.is_some() => bucket.delete(key, entry.revision).await,
            None => return Ok(()),
        };
        match written {
            // A service must be able to start while the storage is full, or nobody could make room.
            Ok(_) | Err(Conflict | everturn_broker::Error::Full) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}
