//! `due` entries: what lets a cursor pass a stream that still owes something.

use std::collections::{BTreeMap, BTreeSet};

use everturn_base::{StreamId, Timestamp};
use everturn_broker::{Entry, Error as BrokerError};
use everturn_journal::{Journal, Layout, Result};
use futures::StreamExt;
use serde::{Deserialize, Serialize};

use crate::records::{decode, encode, partition_key};

/// With more entries than this to load, it is quicker to read the whole bucket than to have the broker filter it.
const MOST_FILTERED: usize = 1000;

/// The keepalive, the timer and the retry queue in one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Due {
    /// The offset up to which the per-event hook has run.
    pub position: u64,
    /// The head that this was decided at. It covers no later commit.
    pub through: u64,
    /// When to look again.
    pub at: Timestamp,
    pub waiting: Waiting,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stopped: Option<Stopped>,
    /// For metrics, so that a sleeping stream need not be read.
    pub open: Tally,
}

/// Open obligations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub count: usize,
    /// When work on the oldest began. Those that are held or deferred wait by design, and are left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
}

impl Tally {
    pub fn plus(self, other: Self) -> Self {
        Self { count: self.count + other.count, since: self.since.into_iter().chain(other.since).min() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Waiting {
    /// For room to start an attempt.
    Capacity,
    /// For the next attempt after a failure.
    Retry,
    /// For its processor to stop holding an obligation, or for that to expire.
    Held,
    Timer,
    /// For the next try after a panic or a damaged stream.
    Failure,
    /// For a worker that can read its commits.
    NewerBuild,
    /// For `stream/resumed`, after it ran away.
    Resume,
    /// For nothing: it has a job that its owner keeps running, such as a connection to a vendor.
    Kept,
    /// For a running attempt to end.
    #[default]
    #[serde(other)]
    Attempt,
}

/// Why a processor does not go on with a stream. Counted here, since the fold may be what fails.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stopped {
    pub waiting: Waiting,
    pub until: Timestamp,
    pub failures: u32,
    pub build: String,
    pub reason: String,
}

/// A worker's copy of one entry.
#[derive(Clone, Debug, Default)]
pub struct DueSlot {
    revision: u64,
    due: Option<Due>,
    /// A write went unconfirmed and may still land, so the copy proves nothing.
    is_unsure: bool,
}

impl DueSlot {
    pub fn due(&self) -> Option<&Due> {
        self.due.as_ref()
    }

    pub fn is_sure(&self) -> bool {
        !self.is_unsure
    }

    fn of(entry: &Entry) -> Self {
        Self { revision: entry.revision, due: decode(entry), is_unsure: false }
    }
}

/// One domain's entries.
#[derive(Clone)]
pub struct DueBook {
    journal: Journal,
    domain: String,
}

/// Reads `due.<domain>.<processor>.<address>`.
pub(crate) fn parse_key(layout: Layout, key: &str) -> Option<(&str, &str, StreamId)> {
    let ["due", domain, processor, address] = key.splitn(4, '.').collect::<Vec<_>>()[..] else { return None };
    Some((domain, processor, layout.stream_at(address)?))
}

impl DueBook {
    pub fn new(journal: Journal, domain: &str) -> Self {
        Self { journal, domain: domain.to_owned() }
    }

    /// The entries of newly taken partitions, given with their epochs, from a replica that has seen the moves.
    pub async fn load(&self, partitions: &[(u32, u64)]) -> Vec<(String, StreamId, DueSlot)> {
        let filters = partitions.iter().flat_map(|(partition, _)| {
            [format!("due.{}.*.{partition}.>", self.domain), partition_key(&self.domain, partition)]
        });
        let latest_move = partitions.iter().map(|(_, epoch)| *epoch).max().unwrap_or(0);
        let numbers: BTreeSet<_> = partitions.iter().map(|(partition, _)| partition.to_string()).collect();
        let is_wanted = |key: &str| {
            matches!(key.splitn(5, '.').collect::<Vec<_>>()[..],
                ["due", domain, _, partition, _] if domain == self.domain && numbers.contains(partition))
        };
        let bucket = self.journal.bucket();
        let (mut watch, mut is_filtered) = (bucket.watch(&filters.collect::<Vec<_>>()), true);
        let (mut entries, mut reached) = (BTreeMap::new(), 0);
        while let Some(news) = watch.next().await {
            match news {
                Some(_) if is_filtered && entries.len() == MOST_FILTERED => {
                    (watch, is_filtered, entries, reached) = (bucket.watch_all(), false, BTreeMap::new(), 0);
                }
                Some(entry) => {
                    reached = entry.revision;
                    if is_wanted(&entry.key) {
                        entries.insert(entry.key.clone(), DueSlot::of(&entry));
                    }
                }
                None if reached >= latest_move => break,
                None => {}
            }
        }
        let open = entries.into_iter().filter(|(_, slot)| slot.due.is_some());
        let named = |(key, slot): (String, DueSlot)| {
            parse_key(self.journal.layout(), &key)
                .map(|(_, processor, stream)| (processor.to_owned(), stream, slot))
        };
        open.filter_map(named).collect()
    }

    /// Writes or deletes an entry by revision. On a conflict it reads the entry again and returns
    /// false: the caller must fold up to its `through` and decide again.
    pub async fn store(
        &self,
        processor: &str,
        stream: &StreamId,
        slot: &mut DueSlot,
        due: Option<Due>,
    ) -> Result<bool> {
        let bucket = self.journal.bucket();
        let key = format!("due.{}.{processor}.{}", self.domain, self.journal.layout().address(stream));
        slot.is_unsure = true;
        let written = match &due {
            Some(due) => bucket.put(&key, encode(due), slot.revision).await,
            None => bucket.delete(&key, slot.revision).await,
        };
        match written {
            Ok(revision) => *slot = DueSlot { revision, due, is_unsure: false },
            // The reading may be stale too, so only our own write makes us sure again.
            Err(BrokerError::Conflict) => {
                *slot = DueSlot { is_unsure: true, ..DueSlot::of(&bucket.get(&key).await?) }
            }
            Err(error) => return Err(error.into()),
        }
        Ok(slot.is_sure())
    }
}
