//! A `due` entry records that a stream still has work to do, so that a cursor may pass the stream's commits.

use std::collections::{BTreeMap, BTreeSet};

use everturn_base::{KeyRevision, Offset, StreamId, Timestamp};
use everturn_broker::{Error as BrokerError, KeyEntry};
use everturn_journal::{Journal, Layout, Result};
use futures::StreamExt;
use serde::{Deserialize, Serialize};

use crate::{
    InterestSet,
    records::{decode, encode, partition_key},
};

/// With more entries than this to load, it is quicker to read the whole bucket than to have the broker filter it.
const MOST_FILTERED: usize = 1000;

/// Tells a stream's owner when to look at it again: to finish an attempt, for a timer, or to retry.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Due {
    /// The per-event hook has run up to this offset.
    pub position: Offset,
    /// After this offset, the hook has run for all of `interests`. Earlier events were left to the cursors.
    #[serde(skip_serializing_if = "is_zero")]
    pub hooked_after: Offset,
    /// These are the interests of the build that wrote the entry.
    pub interests: InterestSet,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reservation: Option<Reservation>,
    /// This is the stream's last offset when the entry was decided. The entry covers no later commit.
    pub through: Offset,
    /// The owner must look at the stream again at this time.
    pub at: Timestamp,
    pub waiting: Waiting,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stopped: Option<Stopped>,
    /// This is kept for metrics, so that a sleeping stream need not be read.
    pub open: OpenCount,
    /// This many workers in a row have died in this stream's hooks. A worker counts itself before it runs them.
    #[serde(skip_serializing_if = "is_zero")]
    pub deaths: u32,
    /// While a worker has counted itself, this is how many of the partition's owners had died by then. If no more
    /// have died since, that worker only handed the partition over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner_deaths: Option<u32>,
}

fn is_zero<T: Default + PartialEq>(number: &T) -> bool {
    *number == T::default()
}

/// A build that replaces a wider build's entry cannot tell what that was for. It keeps this in its own entries, so
/// that the stream is looked at again when such a build returns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reservation {
    /// These are the interests that the narrower build lacks.
    pub interests: InterestSet,
    /// The wider build's hook had run up to this offset.
    pub position: Offset,
    /// After this time the wider build is taken to be gone for good.
    pub until: Timestamp,
}

/// Counts the open obligations of one or more streams.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpenCount {
    pub count: usize,
    /// This is when work on the oldest began. Those that are held or deferred wait by design, and are left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
}

impl OpenCount {
    pub fn plus(self, other: Self) -> Self {
        Self { count: self.count + other.count, since: self.since.into_iter().chain(other.since).min() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Waiting {
    /// The stream waits for room to start an attempt.
    Capacity,
    /// It waits for the next attempt after a failure.
    Retry,
    /// It waits for its processor to stop holding an obligation, or for that to expire.
    Held,
    Timer,
    /// It waits for its project's suspension to be lifted.
    Suspended,
    /// It waits for the next try after a panic or a damaged stream, or for a fix after it has killed workers.
    Failure,
    /// It waits for another build that can read the stream, or that has what a request or an entry needs.
    NewerBuild,
    /// It waits for `stream/resumed`, because its processor ran away.
    Resume,
    /// It waits for nothing, but has a job that its owner keeps running, such as a connection to a vendor.
    Kept,
    /// It waits for somebody to take the work that its owner offers, such as a user's worker.
    Taker,
    /// It waits for a running attempt to end.
    #[default]
    #[serde(other)]
    Attempt,
}

/// Says why a processor has stopped on a stream. The failures are counted here, since the fold may be what fails.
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
    revision: KeyRevision,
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

    fn of(entry: &KeyEntry) -> Self {
        Self { revision: entry.revision, due: decode(entry), is_unsure: false }
    }
}

/// Reads and writes one domain's `due` entries.
#[derive(Clone)]
pub struct DueStore {
    journal: Journal,
    domain: String,
}

/// Reads `due.<domain>.<processor>.<address>`.
pub(crate) fn parse_key(layout: Layout, key: &str) -> Option<(&str, &str, StreamId)> {
    let ["due", domain, processor, address] = key.splitn(4, '.').collect::<Vec<_>>()[..] else { return None };
    Some((domain, processor, layout.stream_at(address)?))
}

impl DueStore {
    pub fn new(journal: Journal, domain: &str) -> Self {
        Self { journal, domain: domain.to_owned() }
    }

    /// Returns the entries of newly taken partitions, given with their epochs, from a replica that has seen the
    /// moves.
    pub async fn load(&self, partitions: &[(u32, KeyRevision)]) -> Vec<(String, StreamId, DueSlot)> {
        let filters = partitions.iter().flat_map(|(partition, _)| {
            [format!("due.{}.*.{partition}.>", self.domain), partition_key(&self.domain, partition)]
        });
        let latest_move = partitions.iter().map(|(_, epoch)| *epoch).max().unwrap_or(KeyRevision::ABSENT);
        let numbers: BTreeSet<_> = partitions.iter().map(|(partition, _)| partition.to_string()).collect();
        let is_wanted = |key: &str| {
            matches!(key.splitn(5, '.').collect::<Vec<_>>()[..],
                ["due", domain, _, partition, _] if domain == self.domain && numbers.contains(partition))
        };
        let bucket = self.journal.bucket();
        let (mut watch, mut is_filtered) = (bucket.watch(&filters.collect::<Vec<_>>()), true);
        let (mut entries, mut reached) = (BTreeMap::new(), KeyRevision::ABSENT);
        while let Some(news) = watch.next().await {
            match news {
                Some(_) if is_filtered && entries.len() == MOST_FILTERED => {
                    (watch, is_filtered, entries, reached) =
                        (bucket.watch_all(), false, BTreeMap::new(), KeyRevision::ABSENT);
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
