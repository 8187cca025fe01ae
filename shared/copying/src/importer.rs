//! Gathers copied events into commits. A commit has one time.

use everturn_base::{Event, StoredEvent, limits, system::Removed};
use everturn_journal::{Result, Stream};

pub struct Importer {
    stream: Stream,
    end: u64,
    events: Vec<StoredEvent>,
    bytes: usize,
    written: usize,
}

impl Importer {
    /// `end` is the copy's last offset.
    pub fn new(stream: Stream, end: u64) -> Self {
        Self { stream, end, events: Vec::new(), bytes: 0, written: 0 }
    }

    pub async fn push(&mut self, event: StoredEvent) -> Result<()> {
        let bytes = event.payload.json().len();
        let is_apart = self
            .events
            .last()
            .is_some_and(|last| last.time != event.time || last.event_type == Removed::TYPE);
        if is_apart
            || self.events.len() == limits::EVENTS_PER_COMMIT
            || self.bytes + bytes > limits::APPEND_BYTES
        {
            self.flush().await?;
        }
        self.bytes += bytes;
        self.events.push(event);
        Ok(())
    }

    /// It comes before the event that refers to it.
    pub async fn put_blob(&mut self, bytes: Vec<u8>) -> Result<()> {
        self.flush().await?;
        self.stream.check_room(bytes.len().max(limits::COMMIT_BYTES)).await?;
        self.stream.put_blob(&bytes.into()).await.map(drop)
    }

    /// Returns how many of all the events so far the stream had lacked.
    pub async fn flush(&mut self) -> Result<usize> {
        self.written += self.stream.import(&self.events, self.end).await?;
        (self.events, self.bytes) = (Vec::new(), 0);
        Ok(self.written)
    }
}
