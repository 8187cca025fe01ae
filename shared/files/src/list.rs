//! A directory's members.

use std::collections::BTreeMap;

use everturn_contracts::workspace::{FileKind, FilePath};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{Error, Result, Workspace};

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[schema(as = ListedFile)]
pub struct Listed {
    /// From the top.
    #[schema(value_type = String)]
    pub path: FilePath,
    pub kind: FileKind,
    /// For a directory, of all that is in it.
    pub bytes: u64,
}

/// What is in a directory, or at the top, by path. A file lists as itself.
pub async fn list(
    workspace: &Workspace,
    directory: Option<&FilePath>,
    is_recursive: bool,
) -> Result<Vec<Listed>> {
    let mut tree = match directory {
        Some(directory) => workspace.tree_around(directory).await?,
        None => workspace.tree().await?,
    };
    if let Some(directory) = directory {
        tree.retain(|path, _| path.is_within(directory.as_str()));
        if tree.is_empty() {
            return Err(Error::NotFound(directory.clone()));
        }
    }
    let depth = directory.map_or(0, |directory| directory.parents().count() + 1);
    let mut members = BTreeMap::new();
    for (path, file) in &tree {
        if file.is_directory() && (Some(path) == directory || path.inside(&tree).next().is_some()) {
            continue;
        }
        let (path, kind) = match path.parents().nth(depth).filter(|_| !is_recursive) {
            Some(parent) => (parent, FileKind::Directory),
            None => (path.clone(), file.entry.kind),
        };
        members.entry(path.clone()).or_insert(Listed { path, kind, bytes: 0 }).bytes += file.entry.blob.bytes;
    }
    Ok(members.into_values().collect())
}
