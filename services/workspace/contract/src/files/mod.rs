//! Reads and changes the files of conversations and folders. `docs/guides/workspaces.md` is the manual.
//!
//! A [`Workspace`] is what one stream shows at a moment: its own files, what it has received, and its
//! mounts. A [`Filling`] gives a folder a whole tree at once. Nothing here touches a disk.

mod edit;
mod fill;
mod layer;
mod list;
mod read;
mod save;
mod tree;

use crate::limits;
use bytes::Bytes;
use everturn_base::{Blob, Invalid};
use everturn_journal::Stream;
use futures::{StreamExt, TryStreamExt};
use sha2::{Digest, Sha256};

use crate::workspace::{FileEntry, FileKind, FilePath};

pub use self::{
    edit::Edit,
    fill::Filling,
    list::{Listed, list},
    read::{Differences, Workspace},
    save::{Changes, Writer},
    tree::{File, Tree},
};

const STORED_TOGETHER: usize = 16;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Journal(#[from] everturn_journal::Error),
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("there is nothing at {0}")]
    NotFound(FilePath),
    #[error("{0}")]
    ReadOnly(String),
    /// The request does not fit what is there.
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    OverQuota(String),
    /// What the caller had read has changed or is gone. Nothing more was written.
    #[error("the files changed meanwhile")]
    Outdated,
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn code(&self) -> &'static str {
        match self {
            Self::Journal(everturn_journal::Error::Full) => "storage_full",
            Self::Journal(everturn_journal::Error::OverLimit(_)) => "storage_limit_reached",
            Self::Journal(_) => "journal_unusable",
            Self::Invalid(_) => "invalid_arguments",
            Self::NotFound(_) => "file_not_found",
            Self::ReadOnly(_) => "read_only",
            Self::Conflict(_) | Self::Outdated => "file_conflict",
            Self::OverQuota(_) => "quota_exceeded",
        }
    }
}

/// What is to be stored at a path.
#[derive(Clone, Debug, PartialEq)]
pub struct Content {
    kind: FileKind,
    bytes: Bytes,
    digest: String,
}

impl Content {
    pub fn new(kind: FileKind, bytes: impl Into<Bytes>) -> Self {
        let bytes = bytes.into();
        Self { kind, digest: hex::encode(Sha256::digest(&bytes)), bytes }
    }

    pub fn kind(&self) -> FileKind {
        self.kind
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub fn is_same_as(&self, entry: &FileEntry) -> bool {
        self.kind == entry.kind && self.digest == entry.blob.digest
    }

    /// Returns the entry by which a stream of this incarnation would refer to the content.
    pub fn entry(&self, incarnation: u64) -> FileEntry {
        let blob = Blob { incarnation, digest: self.digest.clone(), bytes: self.bytes.len() as u64 };
        FileEntry { kind: self.kind, blob }
    }

    fn check_size(&self, path: &FilePath) -> Result<()> {
        match self.bytes.len() {
            bytes if bytes > limits::FILE_BYTES => Err(Error::OverQuota(format!(
                "{path} has {bytes} bytes, and the limit is {}",
                limits::FILE_BYTES
            ))),
            _ => Ok(()),
        }
    }
}

async fn store(stream: &Stream, contents: Vec<Bytes>) -> Result<()> {
    if contents.is_empty() {
        return Ok(());
    }
    let _room = stream.reserve_room_for_blobs(contents.iter().map(Bytes::len).sum()).await?;
    let puts: Vec<_> =
        contents.iter().filter(|bytes| !bytes.is_empty()).map(|bytes| stream.put_blob(bytes)).collect();
    futures::stream::iter(puts).buffer_unordered(STORED_TOGETHER).try_collect::<Vec<_>>().await?;
    Ok(())
}
