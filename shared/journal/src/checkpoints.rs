//! A checkpoint is a saved fold. It is only a cache, so one that is missing, torn or of another version is a miss.

use bytes::Bytes;
use everturn_base::Incarnation;
use everturn_broker::{Message, Write};
use serde::{Serialize, de::DeserializeOwned};
use sha2::{Digest, Sha256};

use crate::{
    Result, Stream,
    blobs::CHUNK_BYTES,
    layout::{Space, escape},
};

const DIGEST_BYTES: usize = 32;

impl Stream {
    /// Stores `value` in chunks that each begin with the digest of the whole and of its version.
    /// `incarnation` is the one that it was folded from.
    pub async fn save_checkpoint(
        &self,
        name: &str,
        version: u32,
        incarnation: u64,
        value: &impl Serialize,
    ) -> Result<()> {
        let json = serde_json::to_vec(value)
            .map_err(|error| everturn_base::Invalid::new("state", error.to_string()))?;
        self.save_derived(name, version, incarnation, &json).await
    }

    /// Works like [`Stream::save_checkpoint`], for any bytes that can be made again from the stream.
    pub async fn save_derived(&self, name: &str, version: u32, incarnation: u64, bytes: &[u8]) -> Result<()> {
        let digest = digest(version, bytes);
        // The last chunk is short, and may be empty, so that a reader knows where to stop.
        for index in (0..=bytes.len() / CHUNK_BYTES).rev() {
            let chunk = &bytes[index * CHUNK_BYTES..bytes.len().min((index + 1) * CHUNK_BYTES)];
            let subject = self.subject_under(Space::Checkpoints, &chunk_name(name, index));
            let payload = Bytes::from([&digest[..], chunk].concat());
            self.broker().write(Write { subject, payload, ..Write::default() }).await?;
        }
        self.purge_if_removed_since(Incarnation::new(incarnation)).await
    }

    pub async fn load_checkpoint<T: DeserializeOwned>(&self, name: &str, version: u32) -> Result<Option<T>> {
        Ok(self.load_derived(name, version).await?.and_then(|json| serde_json::from_slice(&json).ok()))
    }

    pub async fn load_derived(&self, name: &str, version: u32) -> Result<Option<Vec<u8>>> {
        let mut bytes = Vec::new();
        for index in 0.. {
            let Some(message) = self.cached(&chunk_name(name, index)).await? else { break };
            let Some((stated, chunk)) = message.payload.split_at_checked(DIGEST_BYTES) else { break };
            bytes.extend_from_slice(chunk);
            if chunk.len() < CHUNK_BYTES {
                return Ok((stated == digest(version, &bytes)).then_some(bytes));
            }
        }
        Ok(None)
    }

    pub(crate) async fn cached(&self, name: &str) -> Result<Option<Message>> {
        Ok(self
            .broker()
            .last(&self.names().checkpoints(), &self.subject_under(Space::Checkpoints, name))
            .await?)
    }

    /// Drops the saved index and every saved fold. They are made again when needed.
    pub async fn purge_checkpoints(&self) -> Result<()> {
        self.purge_cached(">").await
    }

    pub(crate) async fn purge_cached(&self, filter: &str) -> Result<()> {
        Ok(self
            .broker()
            .purge(&self.names().checkpoints(), &self.subject_under(Space::Checkpoints, filter), None)
            .await?)
    }
}

fn chunk_name(name: &str, index: usize) -> String {
    format!("state.{}.{index}", escape(name))
}

fn digest(version: u32, bytes: &[u8]) -> [u8; DIGEST_BYTES] {
    Sha256::new().chain_update(version.to_be_bytes()).chain_update(bytes).finalize().into()
}
