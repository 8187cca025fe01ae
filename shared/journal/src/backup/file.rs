//! A backup file: a first line, records that each follow their length, a length of 0, and the SHA-256 of all that.

use std::io::{self, ErrorKind, Read, Write};

use bytes::Bytes;
use everturn_base::{Timestamp, limits};
use prost::Message;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{BackupError, Contents, Result};
use crate::{Layout, layout::FORMAT};

const FIRST_LINE: &[u8; 16] = b"everturn backup\n";
const RECORD_BYTES: usize = 4 * limits::COMMIT_BYTES;

/// The first record, as JSON.
#[derive(Serialize, Deserialize)]
pub(super) struct Header {
    pub layout: Layout,
    pub taken_at: Timestamp,
    pub storage_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub(super) enum Kind {
    Header = 0,
    Secret = 1,
    Activation = 2,
    Commit = 3,
    Blob = 4,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Record {
    #[prost(enumeration = "Kind", tag = "1")]
    pub kind: i32,
    /// A key, or a subject without its namespace and space.
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(bytes = "bytes", tag = "3")]
    pub payload: Bytes,
    #[prost(string, optional, tag = "4")]
    pub label: Option<String>,
    /// Where a commit was. Activations are stated in these terms.
    #[prost(uint32, tag = "5")]
    pub shard: u32,
    #[prost(uint64, tag = "6")]
    pub sequence: u64,
}

pub(super) struct Writer<W> {
    out: W,
    digest: Sha256,
    contents: Contents,
}

impl<W: Write> Writer<W> {
    pub fn begin(out: W, header: &Header) -> Result<Self> {
        let mut writer = Self { out, digest: Sha256::new(), contents: Contents::new(header) };
        writer.write(FIRST_LINE)?;
        let payload = serde_json::to_vec(header).map_err(io::Error::other)?.into();
        writer.push(&Record { payload, ..Record::default() })?;
        Ok(writer)
    }

    pub fn push(&mut self, record: &Record) -> Result<()> {
        let bytes = record.encode_to_vec();
        self.contents.count(record);
        self.write(&(bytes.len() as u32).to_be_bytes())?;
        self.write(&bytes)
    }

    pub fn finish(mut self) -> Result<Contents> {
        self.write(&0_u32.to_be_bytes())?;
        let digest = self.digest.finalize();
        self.out.write_all(&digest)?;
        self.out.flush()?;
        Ok(Contents { checksum: hex::encode(digest), ..self.contents })
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.digest.update(bytes);
        Ok(self.out.write_all(bytes)?)
    }
}

pub(super) struct Reader<R> {
    input: Hashed<R>,
    pub header: Header,
    /// Whole once [`Reader::next`] has returned `None`.
    pub contents: Contents,
}

impl<R: Read> Reader<R> {
    pub fn begin(input: R) -> Result<Self> {
        let mut input = Hashed { input, digest: Sha256::new() };
        match input.take(FIRST_LINE.len()) {
            Err(error @ BackupError::Io(_)) => return Err(error),
            Ok(line) if line == FIRST_LINE => {}
            _ => return Err(BackupError::Unusable("it is not a backup of Everturn")),
        }
        let first = input.record()?.ok_or(ALTERED)?;
        let header: Header = serde_json::from_slice(&first.payload).map_err(|_| ALTERED)?;
        if header.layout.format > FORMAT {
            return Err(BackupError::Unusable("it was written in a newer format than this build reads"));
        }
        Ok(Self { input, contents: Contents::new(&header), header })
    }

    /// `None` at the end, and only if the checksum holds.
    pub fn next(&mut self) -> Result<Option<Record>> {
        if let Some(record) = self.input.record()? {
            if Kind::try_from(record.kind).is_err() || record.shard >= self.header.layout.shards {
                return Err(ALTERED);
            }
            self.contents.count(&record);
            return Ok(Some(record));
        }
        let digest = self.input.digest.clone().finalize();
        if self.input.take(digest.len())? != digest[..] || self.input.input.read(&mut [0])? > 0 {
            return Err(ALTERED);
        }
        self.contents.checksum = hex::encode(digest);
        Ok(None)
    }
}

pub(super) const ALTERED: BackupError = BackupError::Unusable("it is damaged, or was altered");

struct Hashed<R> {
    input: R,
    digest: Sha256,
}

impl<R: Read> Hashed<R> {
    fn record(&mut self) -> Result<Option<Record>> {
        let length = self.take(4)?.into_iter().fold(0, |length, byte| length << 8 | usize::from(byte));
        match length {
            0 => Ok(None),
            1..=RECORD_BYTES => {
                Record::decode(Bytes::from(self.take(length)?)).map(Some).map_err(|_| ALTERED)
            }
            _ => Err(ALTERED),
        }
    }

    fn take(&mut self, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.input.read_exact(&mut bytes).map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => BackupError::Unusable("it is cut short"),
            _ => error.into(),
        })?;
        self.digest.update(&bytes);
        Ok(bytes)
    }
}
