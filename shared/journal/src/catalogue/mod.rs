//! The list of streams, latest activity first.
//!
//! Each shard has a catalogue log that keeps one entry a stream, in the order of their last commits.
//! Appending never writes to it. It is brought up to date from the shard by whoever lists, and by
//! whoever makes a shard's every thousandth commit, so that no listing has much to catch up on.

mod list;

use std::{collections::HashMap, time::Duration};

use everturn_base::retry::Backoff;
use everturn_broker::{EVERYTHING, Error as BrokerError, Expect, Message, Write};
pub use list::{Listed, Listing};
use prost::Message as _;

use crate::{
    Journal, Result,
    commit::Commit,
    layout::{Names, Space},
};

const UPDATE_EVERY: u64 = 1000;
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

impl Journal {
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
