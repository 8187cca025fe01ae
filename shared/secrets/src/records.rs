//! The bucket of sealed values.

use everturn_broker::{Entry, Error::Conflict};
use everturn_journal::escape;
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
    pub fn of(entry: &Entry) -> Option<Self> {
        serde_json::from_slice(entry.value.as_ref()?).ok()
    }
}

/// How many values [`Vault::reseal`] found in each state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Resealed {
    pub resealed: usize,
    pub already_current: usize,
    /// Under neither key, or damaged. They are left as they are.
    pub unreadable: usize,
}

fn binding(key: &str, label: &Label) -> Vec<u8> {
    json!([key, label.revision, label.origins]).to_string().into_bytes()
}

impl Vault {
    /// False if another write came first.
    pub(crate) async fn replace(&self, entry: &Entry, label: Label, value: &[u8]) -> Result<bool> {
        let sealed = self.keyring.seal(self.journal.host(), &binding(&entry.key, &label), value)?;
        let record = json!(Record { sealed, label }).to_string().into_bytes();
        match self.journal.secrets().put(&entry.key, record, entry.revision).await {
            Ok(_) => Ok(true),
            Err(Conflict) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    pub(crate) fn unseal(&self, what: &str, entry: &Entry) -> Result<(Label, Vec<u8>)> {
        let Record { sealed, label } = Record::of(entry).ok_or_else(|| Error::Damaged(what.to_owned()))?;
        let value = self.keyring.open(what, &binding(&entry.key, &label), &sealed)?;
        Ok((label, value))
    }

    /// Spares a value of revision `before` or later.
    pub(crate) async fn erase(&self, key: &str, before: u64) -> Result<()> {
        let bucket = self.journal.secrets();
        loop {
            let entry = bucket.get(key).await?;
            if entry.value.is_none()
                || Record::of(&entry).is_some_and(|record| record.label.revision >= before)
            {
                return Ok(());
            }
            match bucket.delete(key, entry.revision).await {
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

    /// Erases a project's values and its signing key. Its streams are the caller's to remove. Safe to repeat.
    pub async fn purge(&self, project: &str) -> Result<()> {
        for key in self.keys(format!("{}.>", escape(project))).await {
            self.erase(&key, u64::MAX).await?;
        }
        Ok(())
    }

    /// Seals under the current key all that is under the previous one. Safe to repeat, and to run twice at once.
    pub async fn reseal(&self) -> Result<Resealed> {
        let mut counts = Resealed::default();
        for key in self.keys(">".to_owned()).await {
            self.reseal_one(&key, &mut counts).await?;
        }
        Ok(counts)
    }

    async fn reseal_one(&self, key: &str, counts: &mut Resealed) -> Result<()> {
        loop {
            let entry = self.journal.secrets().get(key).await?;
            if entry.value.is_none() {
                return Ok(());
            }
            let is_current = Record::of(&entry).is_some_and(|record| self.keyring.is_current(&record.sealed));
            match self.unseal(key, &entry) {
                Err(_) => counts.unreadable += 1,
                Ok(_) if is_current => counts.already_current += 1,
                Ok((label, value)) => {
                    if !self.replace(&entry, label, &value).await? {
                        continue;
                    }
                    counts.resealed += 1;
                }
            }
            return Ok(());
        }
    }
}
