//! Stores large values as blobs. A blob belongs to one incarnation of one stream, and is named by its content.

use std::{collections::BTreeSet, time::Duration};

use bytes::Bytes;
use everturn_base::{Blob, Incarnation, Sequence};
use everturn_broker::{BATCH_MESSAGES, Error as BrokerError, Expect, Message, Write};
use sha2::{Digest, Sha256};

use crate::{
    Error, Result, Stream,
    capacity::{Log, PASSING, weight},
    layout::{Space, escape},
};

pub(crate) const CHUNK_BYTES: usize = 256 * 1024;
/// A batch of writes ends once it is this large, so that it crosses a slow link in time.
pub(crate) const BATCH_BYTES: usize = 1024 * 1024;

fn describe(incarnation: Incarnation, bytes: &Bytes) -> Blob {
    Blob {
        incarnation: incarnation.get(),
        digest: hex::encode(Sha256::digest(bytes)),
        bytes: bytes.len() as u64,
    }
}

impl Stream {
    /// Stores a blob in the current incarnation. Putting the same bytes again writes nothing.
    pub async fn put_blob(&self, bytes: &Bytes) -> Result<Blob> {
        self.put_blob_in(self.refresh().await?.incarnation, bytes).await
    }

    /// Stores content that is needed only briefly. Call [`Stream::discard_blob`] once it is dealt with. It lapses
    /// after `life` in any case, so that no crash leaves a copy which nothing refers to.
    pub async fn put_passing_blob(&self, bytes: &Bytes, life: Duration) -> Result<Blob> {
        self.check_room_to_pass(bytes.len() as u64, life).await?;
        self.write_blob(self.head().await?.incarnation(), bytes, Some(life)).await
    }

    /// Deletes a blob. It is safe to repeat.
    pub async fn discard_blob(&self, blob: &Blob) -> Result<()> {
        let chunks = format!("{}.{}.*", blob.incarnation, escape(&blob.digest));
        self.purge_blobs(&chunks).await
    }

    pub(crate) async fn purge_blobs(&self, chunks: &str) -> Result<()> {
        let filter = self.subject_under(Space::Blobs, chunks);
        match self.broker().last(&self.names().blobs(), &filter).await? {
            Some(last) => self.purge_counted(Log::Blobs, filter, last.sequence.next()).await,
            None => Ok(()),
        }
    }

    /// Stores a blob for an incarnation that the caller has read. If that is removed, the blob is too.
    pub async fn put_blob_in(&self, incarnation: u64, bytes: &Bytes) -> Result<Blob> {
        self.check_room_to_put(bytes.len() as u64).await?;
        self.write_blob(Incarnation::new(incarnation), bytes, None).await
    }

    /// Works like [`Stream::put_blob`] for each of these, with far fewer requests.
    pub async fn put_blobs(&self, contents: &[Bytes]) -> Result<()> {
        let incarnation = self.refresh().await?.incarnation();
        self.check_room_to_put(contents.iter().map(|bytes| bytes.len() as u64).sum()).await?;
        let (mut subjects, mut batch, mut batch_bytes) = (BTreeSet::new(), Vec::new(), 0);
        for bytes in contents {
            for chunk in self.chunks_of(&describe(incarnation, bytes), bytes, None) {
                if batch.len() == BATCH_MESSAGES || batch_bytes >= BATCH_BYTES {
                    self.write_chunks(std::mem::take(&mut batch)).await?;
                    batch_bytes = 0;
                }
                if subjects.insert(chunk.subject.clone()) {
                    batch_bytes += chunk.payload.len();
                    batch.push(chunk);
                }
            }
        }
        self.write_chunks(batch).await?;
        self.purge_if_removed_since(incarnation).await
    }

    pub(crate) async fn write_blob(
        &self,
        incarnation: Incarnation,
        bytes: &Bytes,
        time_to_live: Option<Duration>,
    ) -> Result<Blob> {
        let blob = describe(incarnation, bytes);
        for chunk in self.chunks_of(&blob, bytes, time_to_live) {
            self.write_chunk(chunk).await?;
        }
        self.purge_if_removed_since(incarnation).await?;
        Ok(blob)
    }

    fn chunks_of(&self, blob: &Blob, bytes: &Bytes, time_to_live: Option<Duration>) -> Vec<Write> {
        let write = |(index, chunk): (u64, &[u8])| Write {
            subject: self.chunk_subject(blob, index),
            payload: bytes.slice_ref(chunk),
            expect: Expect::Subject(Sequence::ZERO),
            time_to_live,
            label: time_to_live.map(|_| PASSING.to_owned()),
        };
        (0..).zip(bytes.chunks(CHUNK_BYTES)).map(write).collect()
    }

    async fn write_chunks(&self, chunks: Vec<Write>) -> Result<()> {
        match self.broker().write_all(&chunks).await {
            Ok(()) => {
                let weights = chunks.iter().map(|chunk| weight(&chunk.subject, chunk.payload.len()));
                self.note_written(Log::Blobs, weights.sum());
            }
            // One that is stored already makes the whole batch fail.
            Err(BrokerError::Conflict) => {
                for chunk in chunks {
                    self.write_chunk(chunk).await?;
                }
            }
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    async fn write_chunk(&self, chunk: Write) -> Result<()> {
        let (written, lasts) = (weight(&chunk.subject, chunk.payload.len()), chunk.time_to_live.is_none());
        match self.broker().write(chunk).await {
            Ok(_) if lasts => self.note_written(Log::Blobs, written),
            Ok(_) | Err(BrokerError::Conflict) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    /// Returns a blob's content, or `None` if it was never stored or was removed with its stream.
    pub async fn blob(&self, blob: &Blob) -> Result<Option<Bytes>> {
        crate::memory::before_reading(blob.bytes).await;
        // The size comes from an event, so it is trusted only as far as the largest append.
        let mut bytes = Vec::with_capacity((blob.bytes as usize).min(everturn_base::limits::APPEND_BYTES));
        for index in 0..blob.bytes.div_ceil(CHUNK_BYTES as u64) {
            match self.chunk(&self.chunk_subject(blob, index)).await? {
                Some(chunk) => bytes.extend_from_slice(&chunk.payload),
                None => return Ok(None),
            }
        }
        if hex::encode(Sha256::digest(&bytes)) != blob.digest {
            return Err(Error::Damaged(format!("a blob of {} does not match its digest", self.id())));
        }
        Ok(Some(bytes.into()))
    }

    async fn chunk(&self, subject: &str) -> Result<Option<Message>> {
        let (broker, log) = (self.broker(), self.names().blobs());
        // Only the leader knows what has been stored and removed, but its answers are in base64, which costs both sides
        // several times as much. A lone server has no other replica that could answer a plain read.
        if !broker.server().is_clustered
            && let Some(chunk) = broker.read(&log, subject, Sequence::FIRST, 1).await?.pop()
        {
            return Ok(Some(chunk));
        }
        Ok(broker.last(&log, subject).await?)
    }

    fn chunk_subject(&self, blob: &Blob, index: u64) -> String {
        self.subject_under(Space::Blobs, &format!("{}.{}.{index}", blob.incarnation, escape(&blob.digest)))
    }

    pub(crate) async fn purge_blobs_before(&self, incarnation: Incarnation) -> Result<()> {
        let (log, all) = (self.names().blobs(), self.subject_under(Space::Blobs, ">"));
        let Some(last) = self.broker().last(&log, &all).await? else { return Ok(()) };
        let (mut from, mut next) = (Sequence::FIRST, Some(last));
        while let Some(chunk) = next {
            let owner = chunk.subject.rsplit('.').nth(2).and_then(|token| token.parse::<Incarnation>().ok());
            if let Some(old) = owner.filter(|owner| *owner < incarnation) {
                self.purge_blobs(&format!("{old}.>")).await?;
            }
            next = self.broker().read(&log, &all, from, 1).await?.pop();
            from = next.as_ref().map_or(from, |chunk| chunk.sequence.next());
        }
        Ok(())
    }
}
