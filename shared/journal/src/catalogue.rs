//! The list of streams, latest activity first.
//!
//! Each shard has a catalogue log that keeps one entry a stream, in the order of their last commits.
//! Appending never writes to it. It is brought up to date from the shard by whoever lists, and by
//! whoever makes a shard's every thousandth commit, so that no listing has much to catch up on.

use std::{collections::HashMap, time::Duration};

use everturn_base::{Invalid, StreamId, Timestamp, retry::Backoff};
use everturn_broker::{EVERYTHING, Error as BrokerError, Expect, Message, Write};
use prost::Message as _;

use crate::{
    Journal, Result,
    commit::Commit,
    layout::{Names, Space, escape},
    scan::Scan,
    sync::STALE_READS,
};

const UPDATE_EVERY: u64 = 1000;
/// A list reads this many entries unfiltered for each that it wants. Filters suit only what is rarer.
const UNFILTERED_ENTRIES: usize = 8;
const REMOVED_ENTRY_LIFE: Duration = Duration::from_secs(60);

#[derive(Clone, PartialEq, prost::Message)]
struct Entry {
    /// Of the stream's last commit. The newest entry's is how far the catalogue has got.
    #[prost(uint64, tag = "1")]
    sequence: u64,
    #[prost(int64, tag = "2")]
    time_micros: i64,
    #[prost(bool, tag = "3")]
    is_removed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    pub stream: StreamId,
    pub active_at: Timestamp,
}

#[derive(Clone, Debug)]
pub struct Listing {
    pub items: Vec<Listed>,
    pub next: Option<String>,
}

#[derive(Clone, Copy)]
struct Wanted<'a> {
    project: &'a str,
    kind: Option<&'a str>,
}

impl Wanted<'_> {
    fn filter(self, names: &Names) -> String {
        let kind = self.kind.map_or_else(|| "*".to_owned(), escape);
        names.subject(Space::Catalogue, &format!("*.{kind}.*.{}.*", escape(self.project)))
    }

    fn contains(self, stream: &StreamId) -> bool {
        stream.project() == self.project && self.kind.is_none_or(|kind| stream.kind() == kind)
    }
}

impl Journal {
    /// A stream that is appended to while its list is being paged moves to the front.
    pub async fn list(
        &self,
        project: &str,
        kind: &str,
        cursor: Option<&str>,
        limit: usize,
    ) -> Result<Listing> {
        self.list_matching(Wanted { project, kind: Some(kind) }, cursor, limit).await
    }

    /// A project's most recently active streams, of any kind.
    pub async fn latest_streams(&self, project: &str, limit: usize) -> Result<Vec<StreamId>> {
        let listing = self.list_matching(Wanted { project, kind: None }, None, limit).await?;
        Ok(listing.items.into_iter().map(|item| item.stream).collect())
    }

    /// A project's streams of a kind, from each shard's least recently active to its first that is not old.
    pub fn oldest<'a>(
        &'a self,
        project: &str,
        kind: &str,
        is_old: impl Fn(Timestamp) -> bool + 'a,
    ) -> impl futures::Stream<Item = Result<Listed>> + 'a {
        let filter = Wanted { project, kind: Some(kind) }.filter(self.names());
        async_stream::try_stream! {
            'shards: for shard in 0..self.layout().shards {
                let (log, until) = (self.names().catalogue(shard), self.update_catalogue(shard).await?);
                let mut scan = Scan { journal: self, log, filter: filter.clone(), after: 0, until };
                while let Some(messages) = scan.next().await? {
                    for listed in messages.iter().filter_map(|message| self.listed(message)) {
                        let is_last = !is_old(listed.active_at);
                        yield listed;
                        if is_last {
                            continue 'shards;
                        }
                    }
                }
            }
        }
    }

    async fn list_matching(&self, wanted: Wanted<'_>, cursor: Option<&str>, limit: usize) -> Result<Listing> {
        let shards = self.layout().shards;
        let mut bounds = match cursor {
            Some(cursor) => {
                let bounds = cursor.split('-').map(|bound| bound.parse().ok()).collect::<Option<Vec<u64>>>();
                let bounds = bounds.filter(|bounds| bounds.len() == shards as usize);
                bounds.ok_or_else(|| Invalid::new("cursor", "is not one that this list gave"))?
            }
            None => {
                futures::future::try_join_all((0..shards).map(|shard| self.update_catalogue(shard))).await?
            }
        };
        let reads = (0..shards)
            .zip(&bounds)
            .map(|(shard, bound)| self.newest_entries(shard, wanted, *bound, limit + 1));
        let mut queues = futures::future::try_join_all(reads).await?;

        let mut items = Vec::new();
        while items.len() < limit
            && let Some(shard) =
                (0..queues.len()).max_by_key(|shard| queues[*shard].last().map(|(_, item)| item.active_at))
            && let Some((sequence, item)) = queues[shard].pop()
        {
            bounds[shard] = sequence - 1;
            items.push(item);
        }
        let has_more = queues.iter().any(|queue| !queue.is_empty());
        Ok(Listing {
            items,
            next: has_more.then(|| bounds.iter().map(u64::to_string).collect::<Vec<_>>().join("-")),
        })
    }

    /// At least `count` entries up to a sequence, if there are as many, oldest first.
    /// The broker reads only forwards, so this steps back through windows that widen where matches are rare.
    async fn newest_entries(
        &self,
        shard: u32,
        wanted: Wanted<'_>,
        mut end: u64,
        count: usize,
    ) -> Result<Vec<(u64, Listed)>> {
        let (log, most, mut found) = (self.names().catalogue(shard), 2 * count.max(32), Vec::new());
        let mut stale_reads = Backoff::BROKER.start();
        let filters =
            [(EVERYTHING.to_owned(), UNFILTERED_ENTRIES * count), (wanted.filter(self.names()), usize::MAX)];
        for (filter, most_read) in filters {
            if found.len() >= count || end == 0 {
                break;
            }
            end = end.min(self.broker().last(&log, &filter).await?.map_or(0, |newest| newest.sequence));
            let (mut width, mut read) = (most as u64, 0);
            while found.len() < count && end > 0 && read < most_read {
                let start = end.saturating_sub(width);
                let mut window = self.broker().read(&log, &filter, start + 1, most).await?;
                let reaches_end = window.last().is_some_and(|last| last.sequence >= end);
                if !reaches_end && window.len() == most {
                    width = (width / 4).max(most as u64);
                } else if !reaches_end && stale_reads.failures() < STALE_READS {
                    stale_reads.pause().await;
                } else {
                    window.retain(|message| message.sequence <= end);
                    let entries = window.iter().rev().filter_map(|it| Some((it.sequence, self.listed(it)?)));
                    found.extend(entries.filter(|(_, listed)| wanted.contains(&listed.stream)));
                    let is_sparse = window.len() < most / 4;
                    (end, width) = (start, if is_sparse { width.saturating_mul(4) } else { width });
                    read += window.len();
                }
            }
        }
        found.reverse();
        Ok(found)
    }

    fn listed(&self, message: &Message) -> Option<Listed> {
        let entry = Entry::decode(message.payload.clone()).ok().filter(|entry| !entry.is_removed)?;
        let stream = self.layout().stream_at(Names::rest(&message.subject))?;
        Some(Listed { stream, active_at: Timestamp::from_micros(entry.time_micros) })
    }

    pub(crate) fn catalogue_if_due(&self, shard: u32, sequence: u64) {
        if sequence.is_multiple_of(UPDATE_EVERY) {
            let journal = self.clone();
            let updating = async move {
                if let Err(error) = journal.update_catalogue(shard).await {
                    tracing::debug!(shard, %error, "the catalogue was not updated");
                }
            };
            self.host().spawn(updating).detach();
        }
    }

    /// Returns the catalogue's last sequence.
    async fn update_catalogue(&self, shard: u32) -> Result<u64> {
        let _alone = self.0.cataloguing[shard as usize].lock().await;
        let (names, broker) = (self.names(), self.broker());
        let log = names.shard(shard);
        let head = broker.last(&log, EVERYTHING).await?.map_or(0, |last| last.sequence);
        let mut retries = Backoff::BROKER.start();
        'again: loop {
            let end_before = broker.state(&names.catalogue(shard)).await?.last_sequence;
            let newest = broker.last(&names.catalogue(shard), EVERYTHING).await?;
            // Another process may have written between those two calls.
            let mut end = end_before.max(newest.as_ref().map_or(0, |newest| newest.sequence));
            let mut position = newest
                .and_then(|newest| Entry::decode(newest.payload).ok())
                .map_or(0, |entry| entry.sequence);
            while position < head {
                let messages = self.read_known(&log, EVERYTHING, position + 1, UPDATE_EVERY as usize).await?;
                position = messages.last().map_or(head, |last| last.sequence);
                for write in self.entries_for(&messages) {
                    // Chained by the log's sequence, so that two updaters cannot interleave.
                    match broker.write(Write { expect: Expect::Log(end), ..write }).await {
                        Ok(sequence) => end = sequence,
                        Err(BrokerError::Conflict) => {
                            retries.pause().await;
                            continue 'again;
                        }
                        Err(error) => return Err(error.into()),
                    }
                }
            }
            return Ok(end);
        }
    }

    /// One entry for each stream's last commit. What is not a commit is skipped.
    fn entries_for(&self, messages: &[Message]) -> impl Iterator<Item = Write> + use<> {
        let mut latest = HashMap::new();
        for message in messages {
            if let Some(commit) =
                Commit::decode(message.payload.clone()).ok().filter(|commit| commit.count > 0)
            {
                let entry = Entry {
                    sequence: message.sequence,
                    time_micros: commit.time_micros,
                    is_removed: commit.is_tombstone(),
                };
                latest.insert(Names::rest(&message.subject), entry);
            }
        }
        let mut entries: Vec<_> = latest
            .into_iter()
            .map(|(rest, entry)| (self.names().subject(Space::Catalogue, rest), entry))
            .collect();
        entries.sort_by_key(|(_, entry)| entry.sequence);
        // The newest entry is the catalogue's position, so it must not expire.
        let newest = entries.last().map(|(_, entry)| entry.sequence);
        entries.into_iter().map(move |(subject, entry)| Write {
            subject,
            payload: entry.encode_to_vec().into(),
            time_to_live: (entry.is_removed && Some(entry.sequence) != newest).then_some(REMOVED_ENTRY_LIFE),
            ..Write::default()
        })
    }
}
