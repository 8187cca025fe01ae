//! Counts the sealed values by key.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    KeyRecord, decode,
    holders::{Holder, REFUSED},
};
use crate::{Error, Result, Vault, records::Record};

const COUNT_KEY: &str = "sealing.count";
/// The whole installation shares one count, which lapses after this time.
const COUNT_LIFE: Duration = Duration::from_secs(15 * 60);

/// Which keys seal the installation's values, and which keys its services have.
#[derive(Debug, Serialize, Deserialize)]
pub struct KeyReport {
    pub keys: Vec<KeyUse>,
    /// While this is true, the services need both of their keys.
    pub is_rotating: bool,
    /// How many values are damaged, or are under an [unknown](KeyState::Unknown) key.
    pub unreadable: u64,
    /// The keys that the installation needs, and that the reporting process lacks although it has a key.
    pub missing: Vec<String>,
    pub running: Vec<Holder>,
    /// The services that have lately refused to run, for lack of a key, and have not started since.
    pub refused: Vec<Holder>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct KeyUse {
    pub id: String,
    pub values: u64,
    pub state: KeyState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeyState {
    /// Every new value is sealed under it.
    InForce,
    /// It comes into force once it is the `EVERTURN_SECRET_KEY` of every running service.
    Next,
    /// Its values are being sealed again.
    Retiring,
    /// It seals a value, but no service is required to have it.
    Unknown,
}

#[derive(Serialize, Deserialize)]
struct Count {
    values: u64,
    unreadable: u64,
}

impl KeyReport {
    pub fn values(&self) -> u64 {
        self.keys.iter().map(|key| key.values).sum()
    }

    /// Returns the key that every service has as its `EVERTURN_SECRET_KEY_PREVIOUS`, if nothing needs it.
    pub fn spare_key(&self) -> Option<&String> {
        let mut previous = self.running.iter().filter(|it| !it.keys.is_empty()).map(|it| it.keys.get(1));
        let first = previous.next()??;
        let is_unused = !self.is_rotating && self.keys.iter().all(|key| key.id != *first);
        (is_unused && previous.all(|key| key == Some(first))).then_some(first)
    }
}

impl Vault {
    /// Reads every value. It needs no key, but only with the keys can it tell that a value was altered.
    pub async fn key_report(&self) -> Result<KeyReport> {
        // A key may come into force, or retire, while the values are read.
        let before = self.peek_key_record().await?;
        let (mut counts, mut unreadable) = (BTreeMap::<String, u64>::new(), 0);
        self.each_value(|entry| match Record::of(entry) {
            Some(record) if !matches!(self.unseal(&entry.key, entry), Err(Error::Damaged(_))) => {
                *counts.entry(record.key_id().to_owned()).or_default() += 1;
            }
            _ => unreadable += 1,
        })
        .await?;
        let (running, record) = (self.running().await, self.peek_key_record().await?);

        let mut states = BTreeMap::new();
        states.extend(counts.keys().map(|id| (id, KeyState::Unknown)));
        states.extend(running.iter().filter_map(|holder| Some((holder.keys.first()?, KeyState::Next))));
        states.extend(
            before.iter().chain(&record).flat_map(KeyRecord::needed).map(|id| (id, KeyState::Retiring)),
        );
        states.extend(record.iter().map(|record| (&record.in_force, KeyState::InForce)));
        let keys = Vec::from_iter(states.into_iter().map(|(id, state)| KeyUse {
            id: id.clone(),
            values: counts.get(id).copied().unwrap_or(0),
            state,
        }));
        unreadable +=
            keys.iter().filter(|key| key.state == KeyState::Unknown).map(|key| key.values).sum::<u64>();
        let missing =
            record.filter(|_| self.keyring.has_key()).map(|record| record.missing_from(&self.keyring));
        let report = KeyReport {
            is_rotating: keys.iter().any(|key| matches!(key.state, KeyState::Next | KeyState::Retiring)),
            keys,
            unreadable,
            missing: missing.unwrap_or_default(),
            running,
            refused: self.notes(REFUSED).await.into_iter().map(|(_, holder)| holder).collect(),
        };
        if self.keyring.has_key() && report.missing.is_empty() {
            self.save_count(&report).await?;
        }
        Ok(report)
    }

    async fn save_count(&self, report: &KeyReport) -> Result<()> {
        let count = Count { values: report.values(), unreadable: report.unreadable };
        self.set_note(COUNT_KEY, Some((json!(count), Some(COUNT_LIFE)))).await
    }

    /// Returns how many values this process cannot open. That takes one read, unless the last count has lapsed.
    pub async fn unreadable_values(&self) -> Result<u64> {
        let Count { values, unreadable } = match decode(&self.journal.bucket().get(COUNT_KEY).await?) {
            Some(count) => count,
            None => self.count().await?,
        };
        Ok(if self.keyring.has_key() { unreadable } else { values.max(unreadable) })
    }

    /// Renews the count if this process has no key. It may have been made before the first value was stored.
    pub async fn count_again_if_keyless(&self) -> Result<()> {
        if !self.keyring.has_key() {
            self.count().await?;
        }
        Ok(())
    }

    async fn count(&self) -> Result<Count> {
        let report = self.key_report().await?;
        if !self.keyring.has_key() {
            self.save_count(&report).await?;
        }
        Ok(Count { values: report.values(), unreadable: report.unreadable })
    }
}
