//! Stores how many bytes each project has in each shard and among the blobs.
//!
//! Whoever counts reads a log from where the last count ended, and adds each message to its project's record. The
//! record says how far it has got in that log, so no message is added twice. A purge first counts up to its end, and then
//! subtracts what it is about to delete. The records are in the fleet's bucket, and can be rebuilt by counting from the start.

use std::collections::BTreeMap;

use everturn_base::{KeyRevision, Sequence};
use everturn_broker::{EVERYTHING, Error as BrokerError, Message};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::Log;
use crate::{
    Error, Journal, Result, Stream,
    commit::Commit,
    layout::{Names, escape, unescape},
    scan::{Scan, retry_briefly},
    sync::READ_COMMITS,
};

/// The label of a blob that lapses by itself. Nobody would subtract it, so it is not counted.
pub(crate) const PASSING: &str = "passing";
/// The label of a tally's document that never changes. One that is replaced is not counted, as nobody would subtract it.
pub(crate) const LASTING: &str = "lasting";
/// The broker stores about this much with a message, beside its subject and payload.
const OVERHEAD_BYTES: u64 = 128;
const DIGEST_CHARACTERS: usize = 64;
/// A record names at most this many purges that are under way.
const MOST_PURGES: usize = 64;

/// Returns how much a message counts for.
pub(crate) fn weight(subject: &str, payload_bytes: usize) -> u64 {
    (subject.len() + payload_bytes) as u64 + OVERHEAD_BYTES
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Count {
    /// This is the sequence of the last message that was added.
    through: Sequence,
    pub bytes: u64,
    /// The entries of these streams take this much of the catalogue.
    pub entry_bytes: u64,
}

impl Count {
    fn add(&mut self, log: Log, message: &Message) {
        if message.sequence <= self.through || !is_counted(log, message) {
            return;
        }
        let begins_stream =
            |commit: Commit| commit.first_offset().previous() == commit.incarnation().tombstone();
        if log != Log::Blobs && Commit::parse(&message.payload).is_ok_and(begins_stream) {
            self.entry_bytes += weight(&message.subject, 0);
        }
        self.bytes += weight(&message.subject, message.payload.len());
        self.through = message.sequence;
    }
}

/// Of the blobs' log, only lasting content counts, which is named by its digest or labelled as such.
fn is_counted(log: Log, message: &Message) -> bool {
    let is_content =
        || message.subject.rsplit('.').nth(1).is_some_and(|name| name.len() == DIGEST_CHARACTERS);
    let label = message.label.as_deref();
    log != Log::Blobs || label == Some(LASTING) || (label != Some(PASSING) && is_content())
}

/// Deletes the messages of a log that match a filter and come before a sequence.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Purge {
    log: String,
    filter: String,
    before: Sequence,
}

/// One project's record.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Counts {
    /// These are keyed by [`Log::key`].
    pub logs: BTreeMap<String, Count>,
    /// These have been subtracted, and may not have been carried out yet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    purges: Vec<Purge>,
}

fn counts_key(project: &str) -> String {
    format!("stored.{}", escape(project))
}

fn position_key(log: Log) -> String {
    format!("counted.{}", log.key())
}

fn project_of(message: &Message) -> Option<String> {
    unescape(Names::rest(&message.subject).split('.').nth(3)?)
}

/// Counts logs from their start, in memory, for whoever fills them.
#[derive(Default)]
pub(crate) struct Census {
    projects: BTreeMap<String, Counts>,
    positions: BTreeMap<Log, Sequence>,
}

impl Census {
    pub fn add(&mut self, log: Log, message: &Message) {
        if let Some(project) = project_of(message) {
            self.projects.entry(project).or_default().logs.entry(log.key()).or_default().add(log, message);
        }
        self.positions.insert(log, message.sequence);
    }

    /// Returns the keys and values for the fleet's bucket.
    pub fn into_records(self) -> Vec<(String, Vec<u8>)> {
        let counts = self.projects.iter().map(|(project, counts)| (counts_key(project), encode(counts)));
        counts.chain(self.positions.iter().map(|(log, last)| (position_key(*log), encode(last)))).collect()
    }
}

fn encode(record: &impl Serialize) -> Vec<u8> {
    serde_json::json!(record).to_string().into_bytes()
}

impl Journal {
    pub(super) fn counted_logs(&self) -> Vec<Log> {
        (0..self.layout().shards).map(Log::Shard).chain([Log::Blobs]).collect()
    }

    /// Counts whatever is not counted yet. After an upgrade that is everything, which would otherwise
    /// keep the first request waiting.
    pub(crate) async fn count_everything(&self) -> Result<()> {
        for log in self.counted_logs() {
            retry_briefly(|| self.count_up(log)).await?;
        }
        Ok(())
    }

    pub(super) async fn counts_of(&self, project: &str) -> Result<Counts> {
        Ok(self.record(&counts_key(project)).await?.0)
    }

    /// Counts a log up to its present end.
    pub(crate) async fn count_up(&self, log: Log) -> Result<()> {
        let name = log.name(self.names());
        let head = self.read_room(&name).await?;
        let counting = self.0.capacity.0.lock().room(&name).counting.clone();
        let _alone = counting.lock().await;
        loop {
            let (position, _): (Sequence, _) = self.record(&position_key(log)).await?;
            if position >= head {
                return Ok(());
            }
            let messages = self.broker().read(&name, EVERYTHING, position.next(), READ_COMMITS).await?;
            if messages.is_empty() {
                // The last blobs may have lapsed or been purged. Only the leader can say that nothing is left.
                return match self.broker().last(&name, EVERYTHING).await? {
                    Some(last) if last.sequence > position => {
                        Err(Error::Unavailable("the broker's replicas are behind".to_owned()))
                    }
                    _ => Ok(()),
                };
            }
            self.count(log, position, &messages).await?;
        }
    }

    /// Counts the messages that follow `after` in a log, unless earlier ones are still to be counted.
    pub(crate) async fn count(&self, log: Log, after: Sequence, messages: &[Message]) -> Result<()> {
        let (position, revision): (Sequence, _) = self.record(&position_key(log)).await?;
        let Some(last) = messages.last().filter(|last| after <= position && position < last.sequence) else {
            return Ok(());
        };
        let mut by_project = BTreeMap::<String, Vec<&Message>>::new();
        for message in messages.iter().filter(|message| message.sequence > position) {
            if let Some(project) = project_of(message) {
                by_project.entry(project).or_default().push(message);
            }
        }
        for (project, messages) in by_project {
            let add = |counts: &mut Counts| {
                let count = counts.logs.entry(log.key()).or_default();
                for message in &messages {
                    count.add(log, message);
                }
            };
            self.change_counts(&project, add).await?;
        }
        // If somebody else has moved the position meanwhile, theirs is as true as this one.
        self.replace_record(&position_key(log), &last.sequence, revision).await.map(drop)
    }

    async fn change_counts(&self, project: &str, change: impl Fn(&mut Counts)) -> Result<()> {
        let (key, changing) = (counts_key(project), self.changing_lock(project));
        let _alone = changing.lock().await;
        loop {
            let (old, revision): (Counts, _) = self.record(&key).await?;
            let mut new = old.clone();
            change(&mut new);
            if new == old || self.replace_record(&key, &new, revision).await? {
                return Ok(());
            }
        }
    }

    /// Reads a record. One that is missing or unreadable counts as empty, so that it can stop no removal.
    async fn record<T: DeserializeOwned + Default>(&self, key: &str) -> Result<(T, KeyRevision)> {
        let entry = self.bucket().get(key).await?;
        let value = entry.value.and_then(|value| serde_json::from_slice(&value).ok());
        Ok((value.unwrap_or_default(), entry.revision))
    }

    /// Returns `false` if another write came first.
    async fn replace_record(&self, key: &str, value: &impl Serialize, revision: KeyRevision) -> Result<bool> {
        let (bucket, value) = (self.bucket(), encode(value));
        match self.write_even_if_full(bucket.log(), || bucket.put(key, value.clone(), revision)).await {
            Ok(_) => Ok(true),
            Err(BrokerError::Conflict) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }
}

/// What a purge is about to delete.
struct Doomed {
    first: Sequence,
    count: Count,
}

/// What came of trying to subtract a purge from its project's record.
enum Subtraction {
    Done,
    /// This other purge must be finished first.
    After(Purge),
    /// Somebody else has deleted the messages.
    Outdated,
}

impl Stream {
    /// Deletes this stream's messages that match a filter and come before a sequence, and frees their room in the
    /// project's counts. It frees that once, however many processes do this at a time and wherever they crash.
    pub(crate) async fn purge_counted(&self, log: Log, filter: String, before: Sequence) -> Result<()> {
        let purge = Purge { log: log.name(self.names()), filter, before };
        match Box::pin(self.subtract_and_purge(log, &purge)).await {
            Ok(true) => Ok(()),
            // Even if the bucket has no room for the counts, the data must go.
            Ok(false) | Err(Error::Full) => self.carry_out(&purge).await,
            Err(error) => Err(error),
        }
    }

    /// Returns `false`, and deletes nothing, if none of the messages counts.
    async fn subtract_and_purge(&self, log: Log, purge: &Purge) -> Result<bool> {
        while let Some(doomed) = self.measure(log, purge).await? {
            self.journal().count_up(log).await?;
            match self.subtract(log, purge, &doomed).await? {
                Subtraction::Done => return self.finish(purge).await.map(|()| true),
                Subtraction::After(other) => self.finish(&other).await?,
                Subtraction::Outdated => {}
            }
        }
        Ok(false)
    }

    async fn measure(&self, log: Log, purge: &Purge) -> Result<Option<Doomed>> {
        let (journal, until) = (self.journal(), purge.before.previous());
        let (name, filter) = (purge.log.clone(), purge.filter.clone());
        let mut scan = Scan { journal, log: name, filter, after: Sequence::ZERO, until };
        let mut doomed = None;
        while let Some(messages) = scan.next().await? {
            for message in messages.iter().filter(|message| is_counted(log, message)) {
                let first = Doomed { first: message.sequence, count: Count::default() };
                doomed.get_or_insert(first).count.add(log, message);
            }
        }
        Ok(doomed)
    }

    async fn subtract(&self, log: Log, purge: &Purge, doomed: &Doomed) -> Result<Subtraction> {
        let (journal, project) = (self.journal(), self.id().project());
        let (key, changing) = (counts_key(project), journal.changing_lock(project));
        let _alone = changing.lock().await;
        loop {
            let (mut counts, revision): (Counts, _) = journal.record(&key).await?;
            let is_crowded = counts.purges.len() >= MOST_PURGES;
            if let Some(other) = counts.purges.iter().find(|other| is_crowded || other.filter == purge.filter)
            {
                return Ok(Subtraction::After(other.clone()));
            }
            // Whoever subtracted these messages earlier is either named in the record or has deleted them.
            let first = self.broker().read(&purge.log, EVERYTHING, doomed.first, 1).await?;
            if first.first().is_none_or(|first| first.sequence != doomed.first) {
                return Ok(Subtraction::Outdated);
            }
            let count = counts.logs.entry(log.key()).or_default();
            count.bytes = count.bytes.saturating_sub(doomed.count.bytes);
            count.entry_bytes = count.entry_bytes.saturating_sub(doomed.count.entry_bytes);
            counts.purges.push(purge.clone());
            if journal.replace_record(&key, &counts, revision).await? {
                return Ok(Subtraction::Done);
            }
        }
    }

    async fn finish(&self, purge: &Purge) -> Result<()> {
        self.carry_out(purge).await?;
        let forget = |counts: &mut Counts| counts.purges.retain(|other| other != purge);
        self.journal().change_counts(self.id().project(), forget).await
    }

    async fn carry_out(&self, purge: &Purge) -> Result<()> {
        Ok(self.broker().purge(&purge.log, &purge.filter, Some(purge.before)).await?)
    }
}
