//! Defines the records that the fleet keeps in its bucket, and their keys.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use everturn_base::KeyRevision;
use everturn_broker::{Connection, KeyEntry};
use everturn_journal::FORMAT;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::Cursors;

/// For each processor, the names of what a build can do that another may not.
pub type Features = BTreeMap<String, BTreeSet<String>>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Active,
    /// The worker is ready, but takes no partition.
    Standby,
    Draining,
    /// This is final, so the process must join again under a new id.
    #[default]
    Dead,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Load {
    /// This counts the streams in memory.
    pub streams: usize,
    /// This counts the attempts under way.
    pub running: usize,
    /// This counts the streams that wait for room in memory or for an attempt to end.
    pub queued: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Heartbeat {
    pub mode: Mode,
    /// The worker writes this storage format. Format 1 did not say.
    pub format: u32,
    /// These are the worker's processors, each with its features.
    pub processors: Features,
    pub host: String,
    pub build: String,
    pub load: Load,
    pub cursors: BTreeMap<u32, Cursors>,
    /// These partitions were taken from a dead worker, and this one has not yet got through their unfinished work.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub recovering: BTreeSet<u32>,
    /// Unless a later heartbeat is stored, the worker stops acting this long after it sent this one.
    pub term_ms: Option<u16>,
    pub connection: Option<Connection>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Partition {
    pub owner: Option<String>,
    /// This is absent in the write that moves ownership, whose own revision is the epoch.
    pub epoch: Option<KeyRevision>,
    pub cursors: Cursors,
    /// This maps the address of each stream that an earlier owner is finishing to that worker's id.
    #[serde(rename = "lingering")]
    pub finishing: BTreeMap<String, String>,
    /// This many owners in a row had died at the last move, with no recovery between them.
    pub deaths: u32,
}

impl Heartbeat {
    /// Returns `None` for a deleted key. One that this build cannot decode may be a newer build's, so it reads as
    /// that of a live worker on standby. It keeps its partitions until its lease runs out.
    pub fn read(entry: &KeyEntry) -> Option<Self> {
        let unreadable = |_| Self { mode: Mode::Standby, format: FORMAT, ..Self::default() };
        Some(serde_json::from_slice(entry.value.as_ref()?).unwrap_or_else(unreadable))
    }

    pub fn term(&self) -> Option<Duration> {
        self.term_ms.map(|term| Duration::from_millis(term.into()))
    }

    /// Returns whether the worker is of an older format, in which it can no longer append.
    pub fn is_obsolete(&self) -> bool {
        self.format < FORMAT
    }

    /// Returns whether the worker was running this partition with no earlier death left to recover from.
    pub fn has_recovered(&self, partition: u32) -> bool {
        self.cursors.contains_key(&partition) && !self.recovering.contains(&partition)
    }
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

/// Returns `None` for a deleted key. A record that makes no sense reads as the default, which is the safe
/// reading of each: an unowned partition, or a stream to look at now.
pub(crate) fn decode<T: DeserializeOwned + Default>(entry: &KeyEntry) -> Option<T> {
    let record = serde_json::from_slice(entry.value.as_ref()?);
    Some(
        record
            .inspect_err(|error| tracing::warn!(key = entry.key, %error, "a fleet record is unreadable"))
            .unwrap_or_default(),
    )
}
