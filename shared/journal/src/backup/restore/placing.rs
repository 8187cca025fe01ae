//! Puts each record of a backup where it belongs in the new layout.

use everturn_base::{KeyRevision, Sequence};
use everturn_broker::{Error as BrokerError, Message, Write};
use futures::{StreamExt, TryStreamExt};

use super::{
    activations::Activations,
    filling::Filling,
    merging::{Spool, only_splits},
};
use crate::{
    Journal, Layout,
    backup::{
        Result,
        file::{Kind, Record},
    },
    capacity::{Census, Log},
    layout::{EVERYONE, Space},
    places::keep_place,
    scan::retry_briefly,
};

/// These are the logs' indexes in the [`Filling`]. The shards follow.
const SECRETS: usize = 0;
const BLOBS: usize = 1;
const FIRST_SHARD: usize = 2;
const RECORDS_AT_ONCE: usize = 64;

pub(super) struct Placing<'a> {
    journal: &'a Journal,
    /// This is the backup's layout.
    old: Layout,
    filling: Filling,
    activations: Activations,
    census: Census,
    spool: Option<Spool>,
}

impl<'a> Placing<'a> {
    pub async fn begin(journal: &'a Journal, old: Layout) -> Result<Self> {
        let (names, new) = (journal.names(), journal.layout());
        let mut logs = vec![journal.secrets().log().to_owned(), names.blobs()];
        logs.extend((0..new.shards).map(|shard| names.shard(shard)));
        let spool = (!only_splits(old, new)).then(|| Spool::new(old.shards)).transpose()?;
        let filling = Filling::begin(journal, logs).await?;
        Ok(Self {
            journal,
            old,
            filling,
            activations: Activations::default(),
            census: Census::default(),
            spool,
        })
    }

    /// Takes the backup's next record. The activations must come before the commits.
    pub async fn take(&mut self, record: Record) -> Result<()> {
        match record.kind() {
            // The source has applied the deletions.
            Kind::Header | Kind::Purge | Kind::Discard | Kind::Survivors => {}
            Kind::Secret => {
                let write = self.journal.secrets().write_of(&record.name, record.payload);
                self.filling.push(SECRETS, write).await?;
            }
            Kind::Activation => {
                self.activations.add(record.name, &record.payload, self.journal.layout().shards)
            }
            Kind::Commit => match &mut self.spool {
                Some(spool) => {
                    spool.push(
                        &record,
                        self.activations.count_before(record.shard, Sequence::new(record.sequence)),
                    )?;
                }
                None => self.place_commit(record).await?,
            },
            Kind::Blob => self.place_blob(record).await?,
        }
        Ok(())
    }

    /// Returns once the broker has stored everything.
    pub async fn finish(mut self) -> Result<()> {
        if let Some(spool) = self.spool.take() {
            let mut commits = spool.merge()?;
            while let Some(record) = commits.next()? {
                self.place_commit(record).await?;
            }
        }
        self.filling.finish().await?;
        let (journal, records) =
            (self.journal, [self.activations.into_records(), self.census.into_records()].concat());
        let creating = futures::stream::iter(records).map(|(key, value)| create(journal, key, value));
        Ok(creating.buffer_unordered(RECORDS_AT_ONCE).try_collect::<()>().await?)
    }

    async fn place_commit(&mut self, record: Record) -> Result<()> {
        let (names, new) = (self.journal.names(), self.journal.layout());
        let (address, partition) = self.readdress(&record.name);
        let (shard, was_at) = (new.shard_of(partition), Sequence::new(record.sequence));
        let sequence = self.filling.next_sequence(FIRST_SHARD + shard as usize);
        self.activations.note_move((record.shard, was_at), (shard, sequence));

        let ended = (self.old.division() != new.division()).then_some((self.old.division(), sequence));
        let payload = keep_place(record.payload, was_at, ended);
        let audience = record.audience.as_deref().unwrap_or(EVERYONE);
        let stored =
            Message { subject: names.commits(audience, &address), sequence, label: record.label, payload };
        self.census.add(Log::Shard(shard), &stored);
        let (subject, Message { payload, label, .. }) = (names.intake(audience, &address), stored);
        let write = Write { subject, payload, label, ..Write::default() };
        Ok(self.filling.push(FIRST_SHARD + shard as usize, write).await?)
    }

    async fn place_blob(&mut self, record: Record) -> Result<()> {
        let subject = self.journal.names().subject(Space::Blobs, &self.readdress(&record.name).0);
        let sequence = self.filling.next_sequence(BLOBS);
        let stored = Message { subject, sequence, label: record.label, payload: record.payload };
        self.census.add(Log::Blobs, &stored);
        let Message { subject, payload, label, .. } = stored;
        Ok(self.filling.push(BLOBS, Write { subject, payload, label, ..Write::default() }).await?)
    }

    /// Gives a name that begins with an address its new partition, and returns that too. A name that belongs to no
    /// stream is kept as far as it can be, for `verify` to report.
    fn readdress(&self, name: &str) -> (String, u32) {
        let new = self.journal.layout();
        let (old_partition, rest) = name.split_once('.').unwrap_or(("", name));
        let address = name.match_indices('.').nth(4).map_or(name, |(end, _)| &name[..end]);
        let stream = if new.partitions == self.old.partitions { None } else { self.old.stream_at(address) };
        let partition = match stream {
            Some(stream) => new.partition_of(&stream),
            None => old_partition.parse::<u32>().unwrap_or(0) % new.partitions,
        };
        (format!("{partition}.{rest}"), partition)
    }
}

/// Stores a record in the fleet's bucket. One that is there came from another try, and services may have changed it since.
async fn create(journal: &Journal, key: String, value: Vec<u8>) -> crate::Result<()> {
    let bucket = journal.bucket();
    retry_briefly(|| async {
        match bucket.put(&key, value.clone(), KeyRevision::ABSENT).await {
            Ok(_) | Err(BrokerError::Conflict) => Ok(()),
            Err(error) => Err(error.into()),
        }
    })
    .await
}
