//! What each processor has said of itself, for processes that do not link it.

use std::{collections::BTreeMap, sync::Arc};

use everturn_base::{Signal, StreamId, Task};
use everturn_broker::{Entry, Error as BrokerError};
use everturn_journal::{Journal, Result, escape};
use futures::StreamExt;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::records::{decode, encode};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Contract {
    pub domain: String,
    pub name: String,
    /// The first segments of the paths of its streams: none, a kind, or a kind and a channel.
    pub streams: Vec<String>,
    /// By type: those that it consumes, emits or performs.
    pub events: BTreeMap<String, KnownEvent>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KnownEvent {
    Private,
    /// With its payload's JSON Schema.
    Public(serde_json::Value),
}

impl Contract {
    /// Unlike its name, this is no other processor's.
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

/// The build that started last has the say.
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

/// Until a worker that hosts it starts again.
pub async fn forget(journal: &Journal, contract: &Contract) -> Result<()> {
    let (bucket, key) = (journal.bucket(), contract.key());
    Ok(bucket.delete(&key, bucket.get(&key).await?.revision).await.map(drop)?)
}

/// Every contract, kept current by one watch.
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
        let take = move |entry: Entry| match decode::<Contract>(&entry) {
            Some(contract) => drop(kept.lock().insert(entry.key, Arc::new(contract))),
            None => drop(kept.lock().remove(&entry.key)),
        };
        let watching = journal.host().spawn(async move {
            while let Some(entry) = entries.next().await {
                entry.map_or_else(|| loaded.set(true), &take);
            }
        });
        Self { known, is_loaded, _watching: watching }
    }

    /// By domain and name. The first call waits for the broker.
    pub async fn all(&self) -> Vec<Arc<Contract>> {
        self.is_loaded.wait_for(|is_loaded| is_loaded).await;
        self.known.lock().values().cloned().collect()
    }
}
