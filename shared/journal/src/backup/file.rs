//! Reads and writes a backup file. It holds a first line, then records that each follow their length, then a
//! length of 0, and the SHA-256 of all that.

use std::io::{self, ErrorKind};

use bytes::Bytes;
use everturn_base::{Timestamp, limits};
use futures::{AsyncReadExt, TryStreamExt, stream::IntoAsyncRead};
use prost::Message;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::{BackupError, Contents, Pieces, Result, mark::Position};
use crate::{Layout, layout::FORMAT};

const FIRST_LINE: &[u8; 16] = b"everturn backup\n";
const RECORD_BYTES: usize = 4 * limits::COMMIT_BYTES;
const WRITE_BYTES: usize = 256 * 1024;

/// The first record, as JSON.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Header {
    pub layout: Layout,
    pub taken_at: Timestamp,
    pub storage_bytes: u64,
    /// A restored installation inherits this, so that it may prune the backups of the one that it replaces.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub family: Option<String>,
    /// Only an incremental backup has this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub follows: Option<Predecessor>,
}

/// The backup that an incremental one goes on from.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Predecessor {
    pub checksum: String,
    pub position: Position,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub(super) enum Kind {
    Header = 0,
    Secret = 1,
    Activation = 2,
    Commit = 3,
    Blob = 4,
    /// This and the kinds below say what has been deleted since an earlier backup.
    Purge = 5,
    Discard = 6,
    Survivors = 7,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Record {
    #[prost(enumeration = "Kind", tag = "1")]
    pub kind: i32,
    /// This is a key, or a subject without its namespace and space.
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(bytes = "bytes", tag = "3")]
    pub payload: Bytes,
    #[prost(string, optional, tag = "4")]
    pub label: Option<String>,
    /// The shard and the sequence say where a commit was. A restore needs them to translate the activations.
    #[prost(uint32, tag = "5")]
    pub shard: u32,
    #[prost(uint64, tag = "6")]
    pub sequence: u64,
    /// This is the token of a commit's audience. It is absent for everyone.
    #[prost(string, optional, tag = "7")]
    pub audience: Option<String>,
}

pub(super) struct Writer<W> {
    out: W,
    /// These bytes are still to be written.
    waiting: Vec<u8>,
    digest: Sha256,
    contents: Contents,
}

impl<W: AsyncWrite + Unpin> Writer<W> {
    pub async fn begin(out: W, header: &Header) -> Result<Self> {
        let mut writer = Self {
            out,
            waiting: FIRST_LINE.to_vec(),
            digest: Sha256::new(),
            contents: Contents::new(header),
        };
        let payload = serde_json::to_vec(header).map_err(io::Error::other)?.into();
        writer.push(&Record { payload, ..Record::default() }).await?;
        Ok(writer)
    }

    pub async fn push(&mut self, record: &Record) -> Result<()> {
        self.contents.count(record);
        self.waiting.extend((record.encoded_len() as u32).to_be_bytes());
        record.encode(&mut self.waiting).map_err(io::Error::other)?;
        if self.waiting.len() >= WRITE_BYTES {
            self.write_waiting().await?;
        }
        Ok(())
    }

    pub async fn finish(mut self) -> Result<Contents> {
        self.waiting.extend(0_u32.to_be_bytes());
        self.write_waiting().await?;
        let digest = self.digest.finalize();
        self.out.write_all(&digest).await?;
        self.out.flush().await?;
        Ok(Contents { checksum: hex::encode(digest), ..self.contents })
    }

    async fn write_waiting(&mut self) -> Result<()> {
        self.digest.update(&self.waiting);
        self.out.write_all(&self.waiting).await?;
        self.waiting.clear();
        Ok(())
    }
}

pub(super) struct Reader {
    input: Hashed,
    pub header: Header,
}

impl Reader {
    pub async fn begin(input: Pieces) -> Result<Self> {
        let mut input = Hashed { input: input.into_async_read(), digest: Sha256::new() };
        match input.take(FIRST_LINE.len()).await {
            Err(error @ BackupError::Io(_)) => return Err(error),
            Ok(line) if line == FIRST_LINE => {}
            _ => return Err(BackupError::Unusable("it is not a backup of Everturn")),
        }
        let first = input.record().await?.ok_or(ALTERED)?;
        let header: Header = serde_json::from_slice(&first.payload).map_err(|_| ALTERED)?;
        if header.layout.format > FORMAT {
            return Err(BackupError::Unusable("it was written in a newer format than this build reads"));
        }
        Ok(Self { input, header })
    }

    /// Returns the next record. At the end it returns `None`, but only if the checksum holds.
    pub async fn next(&mut self) -> Result<Option<Record>> {
        if let Some(record) = self.input.record().await? {
            if Kind::try_from(record.kind).is_err() || record.shard >= self.header.layout.shards {
                return Err(ALTERED);
            }
            return Ok(Some(record));
        }
        let digest = self.input.digest.clone().finalize();
        if self.input.take_unhashed(digest.len()).await? != digest[..]
            || self.input.input.read(&mut [0]).await? > 0
        {
            return Err(ALTERED);
        }
        Ok(None)
    }

    /// Returns the file's checksum, once [`Reader::next`] has returned `None`.
    pub fn checksum(&self) -> String {
        hex::encode(self.input.digest.clone().finalize())
    }
}

pub(super) const ALTERED: BackupError = BackupError::Unusable("it is damaged, or was altered");

struct Hashed {
    input: IntoAsyncRead<Pieces>,
    digest: Sha256,
}

impl Hashed {
    async fn record(&mut self) -> Result<Option<Record>> {
        let length = self.take(4).await?.into_iter().fold(0, |length, byte| length << 8 | usize::from(byte));
        match length {
            0 => Ok(None),
            1..=RECORD_BYTES => {
                Record::decode(Bytes::from(self.take(length).await?)).map(Some).map_err(|_| ALTERED)
            }
            _ => Err(ALTERED),
        }
    }

    async fn take(&mut self, length: usize) -> Result<Vec<u8>> {
        let bytes = self.take_unhashed(length).await?;
        self.digest.update(&bytes);
        Ok(bytes)
    }

    async fn take_unhashed(&mut self, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.input.read_exact(&mut bytes).await.map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => BackupError::Unusable("it is cut short"),
            _ => error.into(),
        })?;
        Ok(bytes)
    }
}
