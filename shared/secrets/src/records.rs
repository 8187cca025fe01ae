//! Reads and writes the broker's bucket of sealed values.

use std::time::Duration;

use everturn_base::KeyRevision;
use everturn_broker::{Error::Conflict, KeyEntry};
use everturn_journal::{about_to_write, escape};
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{Error, Result, Vault, keyring::Sealed};

/// What is stored in the clear beside a value. Changing it makes the value unreadable.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Label {
    pub revision: u64,
    pub origins: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Record {
    #[serde(flatten)]
    sealed: Sealed,
    #[serde(flatten)]
    pub label: Label,
}

impl Record {
    pub fn of(entry: &KeyEntry) -> Option<Self> {
        serde_json::from_slice(entry.value.as_ref()?).ok()
    }

    pub fn key_id(&self) -> &str {
        &self.sealed.key_id
    }
}

fn binding(key: &str, label: &Label) -> Vec<u8> {
    json!([key, label.revision, label.origins]).to_string().into_bytes()
}

impl Vault {
    /// Seals a value and stores it in place of `entry`. Returns `false` if another write came first.
    pub(crate) async fn replace(&self, entry: &KeyEntry, label: Label, value: &[u8]) -> Result<bool> {
        self.replace_for(entry, label, value, None).await
    }

    /// Works like [`Vault::replace`], for a value that may lapse by itself.
    pub(crate) async fn replace_for(
        &self,
        entry: &KeyEntry,
        label: Label,
        value: &[u8],
        life: Option<Duration>,
    ) -> Result<bool> {
        self.keyring.current_id()?;
        about_to_write().await?;
        let bucket = self.journal.secrets();
        // A rotation stops a late write by replacing the revision that it expects, so even a new value needs one.
        let mut revision = entry.revision;
        if revision == KeyRevision::ABSENT {
            revision = match bucket.delete(&entry.key, revision).await {
                Err(Conflict) => return Ok(false),
                marked => marked?,
            };
        }
        let keyring = Box::pin(self.keyring_in_force()).await?;
        let sealed = keyring.seal(self.journal.host(), &binding(&entry.key, &label), value)?;
        let record = json!(Record { sealed, label }).to_string().into_bytes();
        match bucket.put_for(&entry.key, record, revision, life).await {
            Ok(_) => Ok(true),
            Err(Conflict) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    pub(crate) fn unseal(&self, what: &str, entry: &KeyEntry) -> Result<(Label, Vec<u8>)> {
        let Record { sealed, label } = Record::of(entry).ok_or_else(|| Error::Damaged(what.to_owned()))?;
        let value = self.keyring.open(what, &binding(&entry.key, &label), &sealed)?;
        Ok((label, value))
    }

    /// Erases the value under `key`, unless its revision is `before` or later.
    pub(crate) async fn erase(&self, key: &str, before: u64) -> Result<()> {
        let bucket = self.journal.secrets();
        loop {
            let entry = bucket.get(key).await?;
            if entry.value.is_none()
                || Record::of(&entry).is_some_and(|record| record.label.revision >= before)
            {
                return Ok(());
            }
            about_to_write().await?;
            match self.journal.write_even_if_full(bucket.log(), || bucket.delete(key, entry.revision)).await {
                Err(Conflict) => {}
                other => return Ok(other.map(drop)?),
            }
        }
    }

    pub(crate) async fn keys(&self, filter: String) -> Vec<String> {
        let (mut entries, mut keys) = (self.journal.secrets().watch(&[filter]), Vec::new());
        while let Some(Some(entry)) = entries.next().await {
            keys.extend(entry.value.map(|_| entry.key));
        }
        keys
    }

    /// Erases a project's values and its signing key. The caller must remove the project's streams. It is safe to
    /// repeat.
    pub async fn purge(&self, project: &str) -> Result<()> {
        for key in self.keys(format!("{}.>", escape(project))).await {
            self.erase(&key, u64::MAX).await?;
        }
        Ok(())
    }
}
