//! What the fleet keeps in its bucket, and under which keys.

use std::collections::BTreeMap;

use everturn_broker::Entry;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// For each processor, the shard sequence up to which a partition owes nothing without a `due` entry.
pub type Cursors = BTreeMap<String, u64>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Active,
    /// Ready, but owning nothing.
    Standby,
    Draining,
    /// For good: the process must join again under a new id.
    #[default]
    Dead,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Load {
    /// Streams in memory.
    pub streams: usize,
    /// Attempts under way.
    pub running: usize,
    /// Streams that wait for room in memory or for an attempt to end.
    pub queued: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Heartbeat {
    pub mode: Mode,
    pub host: String,
    pub build: String,
    pub load: Load,
    pub cursors: BTreeMap<u32, Cursors>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Partition {
    pub owner: Option<String>,
    /// Absent in the write that moves ownership, whose own revision is the epoch.
    pub epoch: Option<u64>,
    pub cursors: Cursors,
    /// By address: streams that an earlier owner is finishing, and that worker.
    pub lingering: BTreeMap<String, String>,
}

pub(crate) fn worker_key(domain: &str, worker: &str) -> String {
    format!("worker.{domain}.{worker}")
}

pub(crate) fn partition_key(domain: &str, partition: impl std::fmt::Display) -> String {
    format!("partition.{domain}.{partition}")
}

pub(crate) fn encode(record: &impl Serialize) -> Vec<u8> {
    #[expect(clippy::expect_used, reason = "records are plain data")]
    serde_json::to_vec(record).expect("a fleet record serialises")
}

/// `None` for a deleted key. A record that makes no sense reads as the default, which is the safe
/// reading of each: a dead worker, an unowned partition, a stream to look at now.
pub(crate) fn decode<T: DeserializeOwned + Default>(entry: &Entry) -> Option<T> {
    let record = serde_json::from_slice(entry.value.as_ref()?);
    Some(
        record
            .inspect_err(|error| tracing::warn!(key = entry.key, %error, "a fleet record is unreadable"))
            .unwrap_or_default(),
    )
}

/// Keeps the higher cursor of each processor, including those that this build does not host.
pub(crate) fn merge(mut cursors: Cursors, other: Option<&Cursors>) -> Cursors {
    for (processor, sequence) in other.into_iter().flatten() {
        let cursor = cursors.entry(processor.clone()).or_default();
        *cursor = (*cursor).max(*sequence);
    }
    cursors
}
