//! Copies a running installation, wholly or as far as it has changed, and makes a new installation from such copies.

mod deletions;
mod file;
mod history;
mod margin;
mod mark;
mod restore;
mod source;
mod taking;

use everturn_base::Timestamp;
use everturn_broker::Message;
use serde::{Deserialize, Serialize};

use self::file::{Header, Kind, Record};
pub(crate) use self::restore::overwrite;
pub use self::{
    history::BackupHistory,
    mark::Mark,
    source::{Opener, Pieces, Source, pieces_of},
};
use crate::layout::{EVERYONE, Names};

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
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contents {
    pub taken_at: Timestamp,
    pub commits: u64,
    pub blob_bytes: u64,
    /// This counts the secrets and the signing keys.
    pub sealed_values: u64,
    /// This is the SHA-256 of the file, or of a chain's last file, in hex.
    pub checksum: String,
}

impl Contents {
    fn new(header: &Header) -> Self {
        Self { taken_at: header.taken_at, ..Self::default() }
    }

    fn count(&mut self, record: &Record) {
        match record.kind() {
            Kind::Commit => self.commits += 1,
            Kind::Blob => self.blob_bytes += record.payload.len() as u64,
            Kind::Secret => self.sealed_values += u64::from(!record.payload.is_empty()),
            Kind::Header | Kind::Activation | Kind::Purge | Kind::Discard | Kind::Survivors => {}
        }
    }
}

impl Record {
    fn of(kind: Kind, shard: usize, Message { subject, sequence, label, payload }: Message) -> Self {
        let name = Names::rest(&subject).to_owned();
        let audience =
            Some(Names::audience(&subject)).filter(|token| kind == Kind::Commit && *token != EVERYONE);
        let audience = audience.map(str::to_owned);
        Self {
            kind: kind.into(),
            name,
            payload,
            label,
            shard: shard as u32,
            sequence: sequence.get(),
            audience,
        }
    }
}
