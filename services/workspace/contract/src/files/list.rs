//! A directory's members.

use std::collections::BTreeMap;

use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    files::{Error, Result, Workspace},
    workspace::{FileKind, FilePath},
};

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[schema(as = ListedFile)]
pub struct Listed {
    /// The path from the top of the workspace.
    #[schema(value_type = String)]
    pub path: FilePath,
    pub kind: FileKind,
    /// The size of the file, or of everything in the directory.
    pub bytes: u64,
}

/// Lists a directory, or the top of the workspace, in order of path. Given a file, it lists just that file.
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
