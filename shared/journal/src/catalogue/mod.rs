//! The catalogue lists streams in the order of their latest activity.
//!
//! Each shard has a catalogue log that keeps one entry a stream, in the order of their last commits.
//! Appending never writes to it. It is brought up to date from the shard by whoever lists, and by
//! whoever makes a shard's every thousandth commit, so that no listing has much to catch up on.

mod list;

use std::{collections::HashMap, time::Duration};

use everturn_base::{Sequence, StreamId, retry::Backoff};
use everturn_broker::{EVERYTHING, Error as BrokerError, Expect, Message, Write};
use futures::stream::BoxStream;
pub use list::{Listed, Listing};
use prost::Message as _;

use crate::{
    Journal, Result,
    capacity::Log,
    commit::Commit,
    layout::{Names, Space},
};

const UPDATE_EVERY: u64 = 1000;
const MILESTONES: &str = "milestones";
const REMOVED_ENTRY_LIFE: Duration = Duration::from_secs(60);

#[derive(Clone, PartialEq, prost::Message)]
struct CatalogueEntry {
    /// This is the sequence of the stream's last commit. In the newest entry, it shows how far the catalogue has
    /// got.
    #[prost(uint64, tag = "1")]
    sequence: u64,
    #[prost(int64, tag = "2")]
    time_micros: i64,
    #[prost(bool, tag = "3")]
    is_removed: bool,
}

impl Journal {
    pub(crate) fn catalogue_if_due(&self, shard: u32, sequence: Sequence) {
        if sequence.get().is_multiple_of(UPDATE_EVERY) {
            let journal = self.clone();
            let updating = async move {
                journal.broadcast(MILESTONES, &shard).await;
                journal.catalogue_and_count(shard).await;
            };
            self.host().spawn(updating).detach();
        }
    }

    /// Yields a shard's number after each thousand of its commits. One may get lost.
    pub async fn milestones(&self) -> BoxStream<'static, u32> {
        self.broadcasts(MILESTONES).await
    }

    /// Brings a shard's catalogue up to date, and counts the commits that it reads for that by project.
    pub(crate) async fn catalogue_and_count(&self, shard: u32) {
        if let Err(error) = self.follow_shard(shard, true).await {
            tracing::debug!(shard, %error, "the catalogue was not updated");
        }
    }

    /// Brings a shard's catalogue up to date, and returns its last sequence.
    async fn update_catalogue(&self, shard: u32) -> Result<Sequence> {
        self.follow_shard(shard, false).await
    }

    async fn follow_shard(&self, shard: u32, counts: bool) -> Result<Sequence> {
        let _alone = self.0.cataloguing[shard as usize].lock().await;
        let (names, broker) = (self.names(), self.broker());
        let log = names.shard(shard);
        let head = broker.last(&log, EVERYTHING).await?.map_or(Sequence::ZERO, |last| last.sequence);
        let mut retries = Backoff::BROKER.start();
        'again: loop {
            let end_before = broker.state(&names.catalogue(shard)).await?.last_sequence;
            let newest = broker.last(&names.catalogue(shard), EVERYTHING).await?;
            // Another process may have written between those two calls.
            let mut end = end_before.max(newest.as_ref().map_or(Sequence::ZERO, |newest| newest.sequence));
            let mut position = newest
                .and_then(|newest| CatalogueEntry::decode(newest.payload).ok())
                .map_or(Sequence::ZERO, |entry| Sequence::new(entry.sequence));
            while position < head {
                let messages =
                    self.read_known(&log, EVERYTHING, position.next(), UPDATE_EVERY as usize).await?;
                if counts {
                    self.count(Log::Shard(shard), position, &messages).await?;
                }
                position = messages.last().map_or(head, |last| last.sequence);
                for write in self.entries_for(&messages) {
                    // Each write expects the log's last sequence, so that two updaters cannot interleave.
                    let write = Write { expect: Expect::Log(end), ..write };
                    // Removing a project lists its streams, so this must work when the catalogue is full.
                    match self
                        .write_even_if_full(&names.catalogue(shard), || broker.write(write.clone()))
                        .await
                    {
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

    /// Returns the streams that a replica of a shard's catalogue lists, each with the sequence of its last commit.
    pub(crate) async fn catalogued(&self, shard: u32) -> Result<Vec<(StreamId, Sequence)>> {
        let (log, mut from, mut streams) = (self.names().catalogue(shard), Sequence::FIRST, Vec::new());
        loop {
            let messages = self.broker().read(&log, EVERYTHING, from, UPDATE_EVERY as usize).await?;
            let Some(last) = messages.last() else { return Ok(streams) };
            from = last.sequence.next();
            streams.extend(messages.into_iter().filter_map(|message| {
                let entry = CatalogueEntry::decode(message.payload).ok()?;
                Some((self.layout().stream_at(Names::rest(&message.subject))?, Sequence::new(entry.sequence)))
            }));
        }
    }

    /// Returns one entry for each stream's last commit. A message that is not a commit is skipped.
    fn entries_for(&self, messages: &[Message]) -> impl Iterator<Item = Write> + use<> {
        let mut latest = HashMap::new();
        for message in messages {
            if let Some(commit) =
                Commit::decode(message.payload.clone()).ok().filter(|commit| commit.count > 0)
            {
                let entry = CatalogueEntry {
                    sequence: message.sequence.get(),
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
