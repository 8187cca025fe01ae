//! One stream's files, as of an offset.

use std::{collections::BTreeMap, sync::Arc};

use everturn_journal::{Folded, Stream};

use crate::{
    files::{Error, File, Result, Tree},
    workspace::{Contents, FileEntry, FilePath, Filled, Mounted},
};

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

    /// Returns the filled tree that a mount of this folder shows. That is the tree to which the mount's changes were
    /// made, while it is still stored, and otherwise the latest.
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

    /// Returns the stream's own files, without its mounts and without received attachments or results.
    pub async fn tree(&self, filled: Option<&Filled>) -> Result<Tree> {
        let entries = match filled {
            Some(filled) => &self.manifest(filled).await?,
            None => &self.contents.files,
        };
        Ok(entries.iter().map(|(path, entry)| (path.clone(), File::new(&self.stream, entry))).collect())
    }

    pub async fn manifest(&self, filled: &Filled) -> Result<BTreeMap<FilePath, FileEntry>> {
        let json = self.stream.blob(&filled.manifest).await?.ok_or(Error::Outdated)?;
        serde_json::from_slice(&json).map_err(|error| {
            everturn_journal::Error::Damaged(format!("a tree of {} is unreadable: {error}", self.stream.id()))
                .into()
        })
    }
}
