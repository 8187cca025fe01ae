//! Files by path, whichever stream holds each.

use std::collections::BTreeMap;

use bytes::Bytes;
use everturn_journal::Stream;

use crate::{
    files::{Error, Result},
    workspace::{FileEntry, FileKind, FilePath},
};

pub type Tree = BTreeMap<FilePath, File>;

#[derive(Clone)]
pub struct File {
    pub entry: FileEntry,
    pub(crate) holder: Stream,
}

impl File {
    pub(crate) fn new(holder: &Stream, entry: &FileEntry) -> Self {
        Self { entry: entry.clone(), holder: holder.clone() }
    }

    /// Returns the file's content. For a link, that is its target.
    pub async fn bytes(&self) -> Result<Bytes> {
        self.holder.blob(&self.entry.blob).await?.ok_or(Error::Outdated)
    }

    pub fn is_directory(&self) -> bool {
        self.entry.kind == FileKind::Directory
    }
}

/// Puts a file in, and takes out whatever could not be there beside it.
pub(crate) fn lay_over(tree: &mut Tree, path: FilePath, file: File) {
    for parent in path.parents() {
        if tree.get(&parent).is_some_and(|found| !found.is_directory()) {
            tree.remove(&parent);
        }
    }
    if !file.is_directory() {
        let inside: Vec<_> = path.inside(tree).map(|(inner, _)| inner.clone()).collect();
        inside.iter().for_each(|inner| drop(tree.remove(inner)));
    }
    tree.insert(path, file);
}

/// Refuses a path that leads through a file or a link, and a file in a directory's place.
pub(crate) fn check_place<T>(
    tree: &BTreeMap<FilePath, T>,
    path: &FilePath,
    is_directory: impl Fn(&T) -> bool,
) -> Result<()> {
    let is_file = |path: &FilePath| tree.get(path).is_some_and(|found| !is_directory(found));
    if let Some(parent) = path.parents().find(is_file) {
        return Err(Error::Conflict(format!("{parent} is not a directory")));
    }
    if is_file(path) && path.inside(tree).next().is_some() {
        return Err(is_a_directory(path));
    }
    Ok(())
}

pub(crate) fn is_a_directory(path: &FilePath) -> Error {
    Error::Conflict(format!("{path} is a directory"))
}
