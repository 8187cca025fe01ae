//! Gathers copied events into large commits, and their blobs into batches.

use everturn_base::{
    Blob, Event, StoredEvent,
    limits::{self, KIB, MIB},
    system::Removed,
};
use everturn_journal::{Result, Stream};

/// A commit's payloads take up to this much, unless it holds one event. Whoever reads one event reads its whole commit.
const COMMIT_BYTES: usize = 64 * KIB;
/// Blobs are stored once this much is waiting.
const BLOB_BYTES: usize = MIB;

pub struct Importer {
    stream: Stream,
    end: u64,
    events: Vec<StoredEvent>,
    bytes: usize,
    blobs: Vec<Vec<u8>>,
    blob_bytes: usize,
    /// The stream has taken some of the events.
    has_begun: bool,
    written: usize,
}

impl Importer {
    /// `end` is the copy's last offset.
    pub fn new(stream: Stream, end: u64) -> Self {
        Self {
            stream,
            end,
            events: Vec::new(),
            bytes: 0,
            blobs: Vec::new(),
            blob_bytes: 0,
            has_begun: false,
            written: 0,
        }
    }

    pub async fn push(&mut self, event: StoredEvent) -> Result<()> {
        let bytes = event.payload.json().len();
        if self.events.last().is_some_and(|last| last.event_type == Removed::TYPE)
            || self.events.len() == limits::EVENTS_PER_COMMIT
            || self.bytes + bytes > COMMIT_BYTES
        {
            self.flush().await?;
        }
        self.bytes += bytes;
        self.events.push(event);
        Ok(())
    }

    /// Takes a blob. Call this before pushing the event that refers to it.
    pub async fn put_blob(&mut self, bytes: Vec<u8>) -> Result<()> {
        // The first commit shows that the stream is not somebody else's, and sets the incarnation that blobs belong to.
        if !self.has_begun {
            self.flush().await?;
        }
        self.blob_bytes += bytes.len();
        self.blobs.push(bytes);
        if self.blob_bytes >= BLOB_BYTES {
            self.store_blobs().await?;
        }
        Ok(())
    }

    /// Takes blobs of another stream. One that is gone is left out.
    pub async fn copy_blobs(&mut self, source: &Stream, blobs: Vec<Blob>) -> Result<()> {
        for blob in blobs {
            if let Some(bytes) = source.blob(&blob).await? {
                self.put_blob(bytes.into()).await?;
            }
        }
        Ok(())
    }

    /// Writes what has been gathered, and returns how many of all the events pushed so far were new to the stream.
    pub async fn flush(&mut self) -> Result<usize> {
        self.store_blobs().await?;
        self.written += self.stream.import(&self.events, self.end).await?;
        self.has_begun |= !self.events.is_empty();
        (self.events, self.bytes) = (Vec::new(), 0);
        Ok(self.written)
    }

    async fn store_blobs(&mut self) -> Result<()> {
        if self.blobs.is_empty() {
            return Ok(());
        }
        let _room = self.stream.reserve_room_for_blobs(std::mem::take(&mut self.blob_bytes)).await?;
        let blobs = std::mem::take(&mut self.blobs).into_iter().map(Into::into).collect::<Vec<_>>();
        self.stream.put_blobs(&blobs).await
    }
}
