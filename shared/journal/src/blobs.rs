//! Large values. A blob belongs to one incarnation of one stream, and is named by its content.

use std::time::Duration;

use bytes::Bytes;
use everturn_base::Blob;
use everturn_broker::{Error as BrokerError, Expect, Write};
use sha2::{Digest, Sha256};

use crate::{
    Error, Result, Stream,
    layout::{Space, escape},
};

pub(crate) const CHUNK_BYTES: usize = 256 * 1024;

impl Stream {
    /// Putting the same bytes again writes nothing.
    pub async fn put_blob(&self, bytes: &Bytes) -> Result<Blob> {
        self.put_blob_in(self.refresh().await?.incarnation, bytes).await
    }

    /// For content that only passes through: [`Stream::discard_blob`] it once it is dealt with. It
    /// lapses after `life` in any case, so that no crash leaves a copy which nothing refers to.
    pub async fn put_passing_blob(&self, bytes: &Bytes, life: Duration) -> Result<Blob> {
        self.write_blob(self.head().await?.incarnation, bytes, Some(life)).await
    }

    /// Safe to repeat.
    pub async fn discard_blob(&self, blob: &Blob) -> Result<()> {
        let chunks = format!("{}.{}.*", blob.incarnation, escape(&blob.digest));
        Ok(self
            .broker()
            .purge(&self.names().blobs(), &self.subject_under(Space::Blobs, &chunks), None)
            .await?)
    }

    pub(crate) async fn put_blob_in(&self, incarnation: u64, bytes: &Bytes) -> Result<Blob> {
        self.write_blob(incarnation, bytes, None).await
    }

    async fn write_blob(
        &self,
        incarnation: u64,
        bytes: &Bytes,
        time_to_live: Option<Duration>,
    ) -> Result<Blob> {
        let blob =
            Blob { incarnation, digest: hex::encode(Sha256::digest(bytes)), bytes: bytes.len() as u64 };
        for (index, chunk) in bytes.chunks(CHUNK_BYTES).enumerate() {
            let (subject, payload) = (self.chunk_subject(&blob, index as u64), bytes.slice_ref(chunk));
            match self
                .broker()
                .write(Write { subject, payload, expect: Expect::Subject(0), time_to_live, label: None })
                .await
            {
                Ok(_) => self.journal().note_written(&self.names().blobs(), chunk.len()),
                Err(BrokerError::Conflict) => {}
                Err(error) => return Err(error.into()),
            }
        }
        self.purge_if_removed_since(incarnation).await?;
        Ok(blob)
    }

    /// `None` when it was never put, or was removed with its stream.
    pub async fn blob(&self, blob: &Blob) -> Result<Option<Bytes>> {
        let mut bytes = Vec::new();
        for index in 0..blob.bytes.div_ceil(CHUNK_BYTES as u64) {
            match self.broker().last(&self.names().blobs(), &self.chunk_subject(blob, index)).await? {
                Some(chunk) => bytes.extend_from_slice(&chunk.payload),
                None => return Ok(None),
            }
        }
        if hex::encode(Sha256::digest(&bytes)) != blob.digest {
            return Err(Error::Damaged(format!("a blob of {} does not match its digest", self.id())));
        }
        Ok(Some(bytes.into()))
    }

    fn chunk_subject(&self, blob: &Blob, index: u64) -> String {
        self.subject_under(Space::Blobs, &format!("{}.{}.{index}", blob.incarnation, escape(&blob.digest)))
    }

    pub(crate) async fn purge_blobs_before(&self, incarnation: u64) -> Result<()> {
        let (log, all) = (self.names().blobs(), self.subject_under(Space::Blobs, ">"));
        let Some(last) = self.broker().last(&log, &all).await? else { return Ok(()) };
        let (mut from, mut next) = (1, Some(last));
        while let Some(chunk) = next {
            let owner = chunk.subject.rsplit('.').nth(2).and_then(|token| token.parse::<u64>().ok());
            if let Some(old) = owner.filter(|owner| *owner < incarnation) {
                self.broker()
                    .purge(&log, &self.subject_under(Space::Blobs, &format!("{old}.>")), None)
                    .await?;
            }
            next = self.broker().read(&log, &all, from, 1).await?.pop();
            from = next.as_ref().map_or(from, |chunk| chunk.sequence + 1);
        }
        Ok(())
    }
}
