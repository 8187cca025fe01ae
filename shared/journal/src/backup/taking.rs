//! Takes a backup: a full one, or one that holds what has changed since a [`Mark`].

use std::{collections::BTreeMap, hash::Hasher};

use everturn_base::{Event, Sequence, system::Removed};
use everturn_broker::{LogState, Message};
use futures::future::try_join_all;
use tokio::io::AsyncWrite;

use super::{
    Contents, Mark, Result,
    deletions::{Survivors, without_part},
    file::{Header, Kind, Predecessor, Record, Writer},
    margin::Margin,
    mark::{Position, Tombstone},
};
use crate::{
    Error, Journal,
    capacity::PASSING,
    commit::Commit,
    feed::may_hold,
    layout::{ANY_AUDIENCE, Names, Space},
    scan::{Scan, retry_briefly},
    tally,
};

const QUESTIONS_AT_ONCE: usize = 32;

impl Journal {
    /// Writes a backup that holds every commit that was acknowledged before the call. Writers are not held up.
    pub async fn back_up(&self, out: impl AsyncWrite + Unpin) -> Result<Contents> {
        Ok(self.back_up_since(None, out).await?.0)
    }

    /// Works like [`Journal::back_up`], but leaves out what the backups up to `previous` hold. It also returns the
    /// mark for the next one.
    pub async fn back_up_since(
        &self,
        previous: Option<&Mark>,
        out: impl AsyncWrite + Unpin,
    ) -> Result<(Contents, Mark)> {
        // A backup of what a loss has left would soon take the place of the good ones.
        self.require_no_loss()?;
        if previous.is_some_and(|previous| !previous.can_be_continued(self.layout())) {
            return Err(Error::Misconfigured("the earlier backup cannot be continued".to_owned()).into());
        }
        let header = Header {
            layout: self.layout(),
            taken_at: self.host().now(),
            storage_bytes: Names::storage_bytes(state_of(self, self.bucket().log()).await?.max_bytes),
            family: retry_briefly(|| self.backup_history()).await?.family,
            follows: previous.map(|previous| Predecessor {
                checksum: previous.checksum.clone(),
                position: previous.position.clone(),
            }),
        };
        let (file, mark) = (Writer::begin(out, &header).await?, Mark::following(previous, self.layout()));
        let beginning = || Position {
            shards: vec![Sequence::ZERO; self.layout().shards as usize],
            ..Position::default()
        };
        let after = previous.map_or_else(beginning, |previous| previous.position.clone());
        Taking { journal: self, previous, after, file, mark }.run().await
    }
}

struct Taking<'a, W> {
    journal: &'a Journal,
    previous: Option<&'a Mark>,
    after: Position,
    file: Writer<W>,
    mark: Mark,
}

impl<W: AsyncWrite + Unpin> Taking<'_, W> {
    async fn run(mut self) -> Result<(Contents, Mark)> {
        let (journal, bucket) = (self.journal, self.journal.bucket());
        // Deletions are looked for first. Whatever made one possible was written before it, and so is copied below.
        if let Some(previous) = self.previous {
            self.record_purges(&previous.unpurged).await?;
            self.record_discards(&previous.perishable).await?;
        }
        // Secrets are copied before the commits, because a value that is newer than its stream's revisions could
        // never be replaced.
        self.copy_secrets().await?;
        let (first, second) = (journal.shard_heads().await?, journal.shard_heads().await?);
        // The end of the blobs is read after the heads, because a blob is put before the commit that refers to it.
        let last_blob = state_of(journal, &journal.names().blobs()).await?.last_sequence;
        (self.mark.position.shards, self.mark.position.blobs) = (first.clone(), last_blob);
        self.require_no_shorter_log()?;

        let mut activations = scan(journal, bucket.log(), bucket.subject("activation.>"), Sequence::ZERO);
        while let Some(messages) = activations.next().await? {
            for message in messages {
                self.file.push(&Record::of(Kind::Activation, 0, message)).await?;
            }
        }
        let mut margin = Margin::read(journal, &first, &second).await?;
        for (shard, head) in first.iter().enumerate() {
            self.copy_shard(shard, *head, &mut margin).await?;
        }
        let taken = margin.into_taken();
        for ((shard, sequence), message) in &taken {
            // The margin was read first. A purge since may have taken the commits that this one follows.
            if first_commit(journal, *shard, Names::rest(&message.subject)).await? <= *sequence {
                self.file.push(&Record::of(Kind::Commit, *shard, message.clone())).await?;
            }
        }
        self.copy_blobs(">", self.after.blobs, last_blob).await?;
        // A tally's documents move to the end of the log as they change. Reading to the very end finds them as they
        // were at one instant, with the sums of every commit that was purged during the backup.
        self.copy_blobs(&format!("*.{}.>", tally::KIND), last_blob, Sequence::MAX).await?;
        self.copy_late_tombstones(first, |place| taken.contains_key(&place)).await?;

        // This comes before the checksum, so that not even a pipe gets a whole backup of a damaged journal.
        journal.look_for_losses().await?;
        journal.require_no_loss()?;
        let contents = self.file.finish().await?;
        self.mark.checksum.clone_from(&contents.checksum);
        Ok((contents, self.mark))
    }

    /// A log never gets shorter, unless the broker has lost what it had acknowledged.
    fn require_no_shorter_log(&self) -> crate::Result<()> {
        let (now, then) = (&self.mark.position, &self.after);
        let has_shorter_shard = now.shards.iter().zip(&then.shards).any(|(now, then)| now < then);
        if has_shorter_shard || now.blobs < then.blobs || now.secrets < then.secrets {
            return Err(Error::Damaged("the broker holds less than it did at the last backup".to_owned()));
        }
        Ok(())
    }

    /// Copies the new sealed values. A deletion's marker soon expires, so an incremental backup also lists all the
    /// values that are left, if the bucket has changed at all.
    async fn copy_secrets(&mut self) -> Result<()> {
        let (journal, secrets) = (self.journal, self.journal.secrets());
        let LogState { last_sequence, bytes, .. } = state_of(journal, secrets.log()).await?;
        // The witness is in this log too, and changes all the time.
        let witness =
            last_in(journal, secrets.log(), &journal.names().subject(Space::Witness, "secrets")).await?;
        let bytes = bytes.saturating_sub(witness.map_or(0, |witness| witness.payload.len() as u64));
        (self.mark.position.secrets, self.mark.secrets_bytes) = (last_sequence, bytes);
        if self.previous.is_some_and(|previous| previous.secrets_bytes == bytes) {
            let newest = last_in(journal, secrets.log(), &secrets.subject(">")).await?;
            if newest.is_none_or(|newest| newest.sequence <= self.after.secrets) {
                return Ok(());
            }
        }
        let mut survivors = self.previous.map(|_| Survivors::default());
        let mut values = scan(self.journal, secrets.log(), secrets.subject(">"), Sequence::ZERO);
        while let Some(messages) = values.next().await? {
            for message in messages {
                if let Some(survivors) = &mut survivors {
                    if survivors.is_full() {
                        self.file.push(&survivors.take_record()).await?;
                    }
                    survivors.add(message.sequence);
                }
                if message.sequence > self.after.secrets {
                    self.file.push(&Record::of(Kind::Secret, 0, message)).await?;
                }
            }
        }
        match survivors {
            Some(mut survivors) => self.file.push(&survivors.take_record()).await,
            None => Ok(()),
        }
    }

    async fn copy_shard(&mut self, shard: usize, head: Sequence, margin: &mut Margin) -> Result<()> {
        let journal = self.journal;
        // A full backup meets every tombstone that there is. Only those that follow a copied commit matter later.
        let mut copied = self.previous.is_none().then(|| Addresses::with_room_for(head));
        let mut commits = journal.scan_shard(shard, ">", self.after.shards[shard], head);
        while let Some(messages) = commits.next().await? {
            let mut tombstones = Vec::new();
            for message in messages {
                margin.take_causes_of(journal, &message).await?;
                let tombstone = tombstone_in(shard, &message);
                match &mut copied {
                    Some(copied) => {
                        let may_follow_a_commit = copied.insert(Names::rest(&message.subject));
                        if let Some(tombstone) = tombstone.filter(|_| may_follow_a_commit) {
                            self.mark.list_unpurged(tombstone);
                        }
                    }
                    None => tombstones.extend(tombstone),
                }
                self.file.push(&Record::of(Kind::Commit, shard, message)).await?;
            }
            self.record_purges(&tombstones).await?;
        }
        Ok(())
    }

    async fn copy_blobs(&mut self, names: &str, after: Sequence, until: Sequence) -> Result<()> {
        let journal = self.journal;
        let filter = journal.names().subject(Space::Blobs, names);
        let mut chunks = Scan { until, ..scan(journal, &journal.names().blobs(), filter, after) };
        while let Some(messages) = chunks.next().await? {
            for message in messages {
                let name = Names::rest(&message.subject);
                if message.label.as_deref() == Some(PASSING) || name.split('.').nth(1) == Some(tally::KIND) {
                    let whole = without_part(name);
                    self.mark.list_perishable(whole, message.sequence);
                    // This may replace what an earlier backup holds.
                    if self.previous.is_some_and(|previous| previous.perishable.contains_key(whole)) {
                        self.record_deletion(Record::discard(name, message.sequence)).await?;
                    }
                }
                self.file.push(&Record::of(Kind::Blob, 0, message)).await?;
            }
        }
        Ok(())
    }

    /// Records the purges that have ended, and leaves the other tombstones to the next backup.
    async fn record_purges(&mut self, tombstones: &[Tombstone]) -> Result<()> {
        let journal = self.journal;
        for tombstones in tombstones.chunks(QUESTIONS_AT_ONCE) {
            let questions =
                Vec::from_iter(tombstones.iter().map(|it| first_commit(journal, it.shard, &it.address)));
            for (tombstone, first) in tombstones.iter().cloned().zip(try_join_all(questions).await?) {
                // A purge takes the commits last.
                if first >= tombstone.sequence {
                    self.record_deletion(Record::purge(tombstone)).await?;
                } else {
                    self.mark.list_unpurged(tombstone);
                }
            }
        }
        Ok(())
    }

    /// Records what is gone of these blobs and documents, and leaves the rest to the next backup.
    async fn record_discards(&mut self, perishable: &BTreeMap<String, Sequence>) -> Result<()> {
        let (journal, perishable) = (self.journal, Vec::from_iter(perishable));
        for perishable in perishable.chunks(QUESTIONS_AT_ONCE) {
            let questions = Vec::from_iter(perishable.iter().map(|(name, _)| first_part(journal, name)));
            for (&(name, &held_from), first) in perishable.iter().zip(try_join_all(questions).await?) {
                let gone_before = first.unwrap_or(Sequence::MAX).min(self.after.blobs.next());
                if gone_before > held_from {
                    self.record_deletion(Record::discard(name, gone_before)).await?;
                }
                if first.is_some() {
                    self.mark.list_perishable(name, gone_before.max(held_from));
                }
            }
        }
        Ok(())
    }

    async fn record_deletion(&mut self, record: Record) -> Result<()> {
        if self.mark.admit_deletion() {
            self.file.push(&record).await?;
        }
        Ok(())
    }

    /// Copies the tombstones that came during the backup. A stream that was removed meanwhile may have been purged
    /// half way through its copying. Its tombstone makes it whole again, as a removed stream.
    async fn copy_late_tombstones(
        &mut self,
        mut after: Vec<Sequence>,
        is_copied: impl Fn((usize, Sequence)) -> bool,
    ) -> Result<()> {
        let journal = self.journal;
        loop {
            let (heads, mut seen) = (journal.shard_heads().await?, 0);
            for (shard, (after, head)) in after.iter().zip(&heads).enumerate() {
                let mut commits = journal.scan_shard(shard, ">", *after, *head);
                while let Some(messages) = commits.next().await? {
                    seen += messages.len() as u64;
                    for message in messages {
                        if tombstone_in(shard, &message).is_some() && !is_copied((shard, message.sequence)) {
                            self.file.push(&Record::of(Kind::Commit, shard, message)).await?;
                        }
                    }
                }
            }
            // A commit that is missing here was purged, and may itself have been a tombstone.
            let total = |sequences: &[Sequence]| sequences.iter().copied().map(Sequence::get).sum::<u64>();
            if seen + total(&after) >= total(&heads) {
                return Ok(());
            }
            after = heads;
        }
    }
}

fn scan<'a>(journal: &'a Journal, log: &str, filter: String, after: Sequence) -> Scan<'a> {
    Scan { journal, log: log.to_owned(), filter, after, until: Sequence::MAX }
}

async fn state_of(journal: &Journal, log: &str) -> crate::Result<LogState> {
    retry_briefly(|| async { Ok(journal.broker().state(log).await?) }).await
}

async fn last_in(journal: &Journal, log: &str, filter: &str) -> crate::Result<Option<Message>> {
    retry_briefly(|| async { Ok(journal.broker().last(log, filter).await?) }).await
}

/// Returns the first matching sequence. A replica that is behind may give a lower one, or zero, so nothing that is
/// still there is ever taken for deleted.
async fn first_in(journal: &Journal, log: &str, filter: &str) -> crate::Result<Sequence> {
    let read = || async { Ok(journal.broker().read(log, filter, Sequence::FIRST, 1).await?) };
    Ok(retry_briefly(read).await?.first().map_or(Sequence::ZERO, |first| first.sequence))
}

async fn first_commit(journal: &Journal, shard: usize, address: &str) -> crate::Result<Sequence> {
    let names = journal.names();
    first_in(journal, &names.shard(shard as u32), &names.commits(ANY_AUDIENCE, address)).await
}

/// Returns where a blob or a document begins, unless the leader says that it is gone.
async fn first_part(journal: &Journal, name: &str) -> crate::Result<Option<Sequence>> {
    let (log, filter) =
        (journal.names().blobs(), journal.names().subject(Space::Blobs, &format!("{name}.*")));
    let first = first_in(journal, &log, &filter).await?;
    let is_stored = first > Sequence::ZERO || last_in(journal, &log, &filter).await?.is_some();
    Ok(is_stored.then_some(first))
}

fn tombstone_in(shard: usize, message: &Message) -> Option<Tombstone> {
    if !may_hold(message, |event_type| event_type == Removed::TYPE) {
        return None;
    }
    let commit = Commit::parse(&message.payload).ok().filter(|commit| commit.is_tombstone())?;
    let address = Names::rest(&message.subject).to_owned();
    Some(Tombstone { address, shard, sequence: message.sequence, incarnation: commit.incarnation })
}

/// A set of addresses in bounded memory. It may claim to hold one that it does not, which costs one needless read.
struct Addresses(Vec<u8>);

impl Addresses {
    const MOST_BYTES: u64 = 16 << 20;

    fn with_room_for(commits: Sequence) -> Self {
        Self(vec![0; commits.get().saturating_mul(8).clamp(1, Self::MOST_BYTES) as usize])
    }

    /// Adds an address, and returns whether it may have been there.
    fn insert(&mut self, address: &str) -> bool {
        let mut hasher = std::hash::DefaultHasher::new();
        hasher.write(address.as_bytes());
        let (hash, mut was_there) = (hasher.finish(), true);
        for half in [hash as u32, (hash >> 32) as u32] {
            let (at, bit) = (half as usize / 8 % self.0.len(), 1_u8 << (half % 8));
            was_there &= self.0[at] & bit != 0;
            self.0[at] |= bit;
        }
        was_there
    }
}
