//! Stores each processor's description of itself, for processes that do not link it.

use std::{collections::BTreeMap, sync::Arc};

use everturn_base::{Signal, StreamId, Task};
use everturn_broker::{Error as BrokerError, KeyEntry};
use everturn_journal::{Journal, Result, escape};
use futures::StreamExt;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::records::{decode, encode};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Contract {
    pub domain: String,
    pub name: String,
    /// Its streams' paths begin with these segments. There may be none, a kind, or a kind and a channel.
    pub streams: Vec<String>,
    /// These are the events that it consumes, emits or performs, keyed by type.
    pub events: BTreeMap<String, KnownEvent>,
    #[serde(default)]
    pub projects: ServedProjects,
}

/// The names of the projects that a processor serves, where `*` stands for all.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ServedProjects(pub Vec<String>);

impl Default for ServedProjects {
    /// A build that names no projects serves them all.
    fn default() -> Self {
        Self(vec!["*".to_owned()])
    }
}

impl ServedProjects {
    pub fn include(&self, project: &str) -> bool {
        self.0.iter().any(|name| name == project || name == "*")
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KnownEvent {
    Private,
    /// Clients may append the event. This holds its payload's JSON Schema.
    Public(serde_json::Value),
}

impl Contract {
    /// Returns an id that is unique in the installation. The name is unique only in its domain.
    pub fn id(&self) -> String {
        format!("{}.{}", self.domain, self.name)
    }

    pub fn covers(&self, stream: &StreamId) -> bool {
        match &self.streams[..] {
            [] => true,
            [kind] => stream.kind() == kind,
            [kind, channel, ..] => stream.kind() == kind && stream.channel() == Some(channel),
        }
    }

    fn key(&self) -> String {
        format!("contract.{}", escape(&self.id()))
    }
}

/// Stores a contract in place of any earlier one, so the build that started last decides.
pub async fn register(journal: &Journal, contract: &Contract) -> Result<()> {
    let (bucket, key, record) = (journal.bucket(), contract.key(), encode(contract));
    loop {
        let entry = bucket.get(&key).await?;
        if entry.value.as_deref() == Some(&record) {
            return Ok(());
        }
        match bucket.put(&key, record.clone(), entry.revision).await {
            Err(BrokerError::Conflict) => {}
            written => return Ok(written.map(drop)?),
        }
    }
}

/// Deletes a contract. It comes back if a worker that hosts the processor starts again.
pub async fn forget(journal: &Journal, contract: &Contract) -> Result<()> {
    let (bucket, key) = (journal.bucket(), contract.key());
    Ok(bucket.delete(&key, bucket.get(&key).await?.revision).await.map(drop)?)
}

/// Holds every contract, and keeps them current with one watch.
pub struct Contracts {
    known: Arc<Mutex<BTreeMap<String, Arc<Contract>>>>,
    is_loaded: Signal<bool>,
    _watching: Task,
}

impl Contracts {
    pub fn watch(journal: &Journal) -> Self {
        let (known, is_loaded) = (Arc::<Mutex<BTreeMap<_, _>>>::default(), Signal::new(false));
        let mut entries = journal.bucket().watch(&["contract.*".to_owned()]);
        let (kept, loaded) = (known.clone(), is_loaded.clone());
        let take = move |entry: KeyEntry| {
            match decode::<Contract>(&entry) {
                Some(contract) => kept.lock().insert(entry.key, Arc::new(contract)),
                None => kept.lock().remove(&entry.key),
            };
        };
        let watching = journal.host().spawn(async move {
            while let Some(entry) = entries.next().await {
                match entry {
                    Some(entry) => take(entry),
                    None => loaded.set(true),
                }
            }
        });
        Self { known, is_loaded, _watching: watching }
    }

    /// Returns every contract, sorted by domain and name. The first call waits for the broker.
    pub async fn all(&self) -> Vec<Arc<Contract>> {
        self.is_loaded.wait_for(|is_loaded| is_loaded).await;
        self.known.lock().values().cloned().collect()
    }
}
