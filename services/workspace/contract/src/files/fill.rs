//! Giving a folder a whole tree at once.

use std::collections::{BTreeMap, BTreeSet};

use crate::limits;
use bytes::Bytes;
use everturn_base::{Author, Invalid, check_id};
use everturn_journal::{Append, NewEvent, Outcome, Stream};

use crate::{
    files::{Content, Error, Result, STORED_TOGETHER, layer::Layer, store, tree::check_place},
    workspace::{self, FOLDERS, FileEntry, FileKind, FilePath, Filled},
};

/// Stores files as they are added, and then shows them all in one small event. Until then the folder
/// shows its earlier tree, so a filling that fails or is dropped can simply be begun again.
pub struct Filling {
    folder: Layer,
    entries: BTreeMap<FilePath, FileEntry>,
    bytes: u64,
    /// The digests that are stored already, or about to be.
    known: BTreeSet<String>,
    unstored: Vec<Bytes>,
}

impl Filling {
    /// Begins to fill a folder that a domain maintains, such as `repositories/shop`.
    pub async fn begin(folder: &Stream) -> Result<Self> {
        if folder.id().kind() != FOLDERS || !workspace::is_kept(&workspace::folder_name(folder.id())) {
            return Err(Invalid::new("folder", "must be named KEEPER/NAME to be filled").into());
        }
        let folder = Layer::read(folder).await?;
        let earlier = folder.tree(folder.contents.filled.as_ref()).await?;
        let known = earlier.into_values().map(|file| file.entry.blob.digest).collect();
        Ok(Self { folder, entries: BTreeMap::new(), bytes: 0, known, unstored: Vec::new() })
    }

    /// Returns the version of the tree that the folder had when this filling began.
    pub fn earlier_version(&self) -> Option<&str> {
        self.folder.contents.filled.as_ref().map(|filled| filled.version.as_str())
    }

    pub async fn add(&mut self, path: FilePath, content: Content) -> Result<()> {
        content.check_size(&path)?;
        self.bytes += content.bytes.len() as u64;
        if let Some(replaced) = self.entries.insert(path, content.entry(self.folder.incarnation)) {
            self.bytes -= replaced.blob.bytes;
        }
        if self.entries.len() > limits::FILLED_FILES || self.bytes > limits::FILLED_BYTES as u64 {
            let (files, bytes) = (limits::FILLED_FILES, limits::FILLED_BYTES);
            return Err(Error::OverQuota(format!("a tree may have {files} files and {bytes} bytes")));
        }
        if self.known.insert(content.digest) {
            self.unstored.push(content.bytes);
        }
        if self.unstored.len() >= STORED_TOGETHER {
            store(&self.folder.stream, self.unstored.clone()).await?;
            self.unstored.clear();
        }
        Ok(())
    }

    /// Appends nothing if the folder has this tree and version already. It is [`Error::Outdated`] if the
    /// folder was filled or removed since this began.
    pub async fn finish(mut self, version: &str, author: Author) -> Result<Filled> {
        check_id("version", version)?;
        for path in self.entries.keys() {
            check_place(&self.entries, path, |entry| entry.kind == FileKind::Directory)?;
        }
        let json =
            serde_json::to_vec(&self.entries).map_err(|error| Invalid::new("files", error.to_string()))?;
        let manifest = Content::new(FileKind::File, json);
        let filled = Filled {
            version: version.to_owned(),
            manifest: manifest.entry(self.folder.incarnation).blob,
            files: self.entries.len() as u64,
            bytes: self.bytes,
        };
        self.unstored.push(manifest.bytes);
        store(&self.folder.stream, self.unstored).await?;
        loop {
            let now = Layer::read(&self.folder.stream).await?;
            if now.contents.filled.as_ref() == Some(&filled) {
                return Ok(filled);
            }
            if now.incarnation != self.folder.incarnation
                || now.contents.filled != self.folder.contents.filled
            {
                return Err(Error::Outdated);
            }
            let event = NewEvent::new(author.clone(), &filled)?;
            let decision = Append { expect_offset: Some(now.offset), ..Append::of([event]) };
            if let Outcome::Committed(_) = now.stream.append(decision).await? {
                return Ok(filled);
            }
        }
    }
}
