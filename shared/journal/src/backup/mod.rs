//! Copying a running installation into one file, and making a new one from that.

mod file;
mod margin;
mod restore;

use std::io::{Read, Write};

use everturn_base::{Event, Timestamp, system::Removed};
use everturn_broker::Message;
use serde::Serialize;

use self::{
    file::{Header, Kind, Reader, Record, Writer},
    margin::Margin,
};
use crate::{
    Journal,
    commit::Commit,
    feed::may_hold,
    layout::{Names, Space},
    scan::{Scan, outlasting},
};

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    /// What is wrong with the file.
    #[error("{0}")]
    Unusable(&'static str),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Journal(#[from] crate::Error),
}

type Result<T> = std::result::Result<T, BackupError>;

/// What a backup holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Contents {
    pub taken_at: Timestamp,
    pub commits: u64,
    pub blob_bytes: u64,
    /// Secrets and signing keys.
    pub sealed_values: u64,
    /// SHA-256, in hex.
    pub checksum: String,
}

impl Contents {
    /// Reads a whole backup, and fails unless it is as it was written.
    pub fn of(backup: impl Read) -> Result<Self> {
        let mut reader = Reader::begin(backup)?;
        while reader.next()?.is_some() {}
        Ok(reader.contents)
    }

    fn new(header: &Header) -> Self {
        Self { taken_at: header.taken_at, ..Self::default() }
    }

    fn count(&mut self, record: &Record) {
        match record.kind() {
            Kind::Commit => self.commits += 1,
            Kind::Blob => self.blob_bytes += record.payload.len() as u64,
            Kind::Secret => self.sealed_values += u64::from(!record.payload.is_empty()),
            Kind::Header | Kind::Activation => {}
        }
    }
}

impl Record {
    fn of(kind: Kind, shard: usize, Message { subject, sequence, label, payload }: Message) -> Self {
        let name = Names::rest(&subject).to_owned();
        Self { kind: kind.into(), name, payload, label, shard: shard as u32, sequence }
    }
}

impl Journal {
    /// Holds every commit that was acknowledged before the call. Writers are not held up.
    pub async fn back_up(&self, out: impl Write) -> Result<Contents> {
        let (bucket, secrets) = (self.bucket(), self.secrets());
        let fleet = outlasting(async || Ok(self.broker().state(bucket.log()).await?)).await?;
        let storage_bytes = Names::storage_bytes(fleet.max_bytes);
        let header = Header { layout: self.layout(), taken_at: self.host().now(), storage_bytes };
        let mut file = Writer::begin(out, &header)?;

        // Before the commits: a value that is newer than its stream's revisions could never be replaced.
        self.copy(&mut file, Kind::Secret, secrets.log(), secrets.subject(">"), u64::MAX).await?;
        let (first, second) = (self.shard_heads().await?, self.shard_heads().await?);
        // After them: a blob is put before the commit that refers to it.
        let blobs = self.names().blobs();
        let last_blob = outlasting(async || Ok(self.broker().state(&blobs).await?)).await?.last_sequence;
        self.copy(&mut file, Kind::Activation, bucket.log(), bucket.subject("activation.>"), u64::MAX)
            .await?;

        let mut margin = Margin::read(self, &first, &second).await?;
        for (shard, head) in first.iter().enumerate() {
            let mut scan = self.scan_shard(shard, ">", 0, *head);
            while let Some(messages) = scan.next().await? {
                for message in messages {
                    margin.take_causes_of(self, &message).await?;
                    file.push(&Record::of(Kind::Commit, shard, message))?;
                }
            }
        }
        let taken = margin.into_taken();
        for ((shard, _), message) in &taken {
            file.push(&Record::of(Kind::Commit, *shard, message.clone()))?;
        }
        self.copy(&mut file, Kind::Blob, &blobs, self.names().subject(Space::Blobs, ">"), last_blob).await?;
        self.copy_tombstones(&mut file, first, |place| taken.contains_key(&place)).await?;
        file.finish()
    }

    async fn copy(
        &self,
        file: &mut Writer<impl Write>,
        kind: Kind,
        log: &str,
        filter: String,
        until: u64,
    ) -> Result<()> {
        let mut scan = Scan { journal: self, log: log.to_owned(), filter, after: 0, until };
        while let Some(messages) = scan.next().await? {
            messages.into_iter().try_for_each(|message| file.push(&Record::of(kind, 0, message)))?;
        }
        Ok(())
    }

    /// A stream that was removed meanwhile may have been purged half way through its copying. Its
    /// tombstone makes it whole again, as a removed stream.
    async fn copy_tombstones(
        &self,
        file: &mut Writer<impl Write>,
        mut after: Vec<u64>,
        is_copied: impl Fn((usize, u64)) -> bool,
    ) -> Result<()> {
        loop {
            let (heads, mut seen) = (self.shard_heads().await?, 0);
            for (shard, (after, head)) in after.iter().zip(&heads).enumerate() {
                let mut scan = self.scan_shard(shard, ">", *after, *head);
                while let Some(messages) = scan.next().await? {
                    seen += messages.len() as u64;
                    let is_new =
                        |message: &Message| is_tombstone(message) && !is_copied((shard, message.sequence));
                    for message in messages.into_iter().filter(is_new) {
                        file.push(&Record::of(Kind::Commit, shard, message))?;
                    }
                }
            }
            // A commit that is missing here was purged, and may itself have been a tombstone.
            if seen + after.iter().sum::<u64>() >= heads.iter().sum() {
                return Ok(());
            }
            after = heads;
        }
    }
}

fn is_tombstone(message: &Message) -> bool {
    may_hold(message, |event_type| event_type == Removed::TYPE)
        && Commit::parse(&message.payload).is_ok_and(|commit| commit.is_tombstone())
}
