//! One stream's files, as of an offset.

use std::{collections::BTreeMap, sync::Arc};

use everturn_contracts::workspace::{Contents, Entry, FilePath, Filled, Mounted};
use everturn_journal::{Folded, Stream};

use crate::{Error, File, Result, Tree};

#[derive(Clone)]
pub(crate) struct Layer {
    pub stream: Stream,
    pub offset: u64,
    pub incarnation: u64,
    pub contents: Arc<Contents>,
}

impl Layer {
    pub async fn read(stream: &Stream) -> Result<Self> {
        stream.refresh().await?;
        let Folded { offset, incarnation, state } = stream.view::<Contents>("files").await?;
        Ok(Self { stream: stream.clone(), offset, incarnation, contents: state })
    }

    pub fn exists(&self) -> bool {
        self.offset > self.incarnation
    }

    /// The filled tree that a mount of this folder shows: the one that it has changes to, while that is stored.
    pub fn base_of<'a>(&'a self, mounted: &'a Mounted) -> Option<&'a Filled> {
        let latest = self.contents.filled.as_ref()?;
        Some(
            mounted
                .base
                .as_ref()
                .filter(|base| base.manifest.incarnation == self.incarnation)
                .unwrap_or(latest),
        )
    }

    /// With no mounts, and nothing that it has received.
    pub async fn tree(&self, filled: Option<&Filled>) -> Result<Tree> {
        let entries = match filled {
            Some(filled) => &self.manifest(filled).await?,
            None => &self.contents.files,
        };
        Ok(entries.iter().map(|(path, entry)| (path.clone(), File::new(&self.stream, entry))).collect())
    }

    pub async fn manifest(&self, filled: &Filled) -> Result<BTreeMap<FilePath, Entry>> {
        let json = self.stream.blob(&filled.manifest).await?.ok_or(Error::Outdated)?;
        serde_json::from_slice(&json).map_err(|error| {
            everturn_journal::Error::Damaged(format!("a tree of {} is unreadable: {error}", self.stream.id()))
                .into()
        })
    }
}
