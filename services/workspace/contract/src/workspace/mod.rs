//! Files. A conversation's stream and a folder's hold the same events, and the content is in their blobs.

mod path;
mod state;
mod tools;

use std::collections::BTreeMap;

use everturn_base::{Blob, Invalid, StreamId, check_id, event};
use everturn_contracts::DEFAULT;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::{
    path::{FilePath, ROOT},
    state::{Contents, ContentsEvent, Mounted},
    tools::{DELETE, EDIT, LIST, READ, SEND, SENDING_TOOLS, TOOLS, WRITE},
};

pub const DOMAIN: &str = "workspace";
pub const FOLDERS: &str = "folders";
/// Where the files that came with messages appear.
pub const ATTACHMENTS: &str = "attachments";
/// Where tools' files appear, and the results that were too large to show whole.
pub const RESULTS: &str = "tool-results";

/// Returns a folder's stream. People and agents can write to a folder with a plain name, such as `handbook`. One with a
/// slash in its name, such as `repositories/shop`, is filled by a domain.
pub fn folder(project: &str, name: &str) -> Result<StreamId, Invalid> {
    check_id("folder", name)?;
    let stream = StreamId::new(project, std::iter::once(FOLDERS).chain(name.splitn(2, '/')));
    stream.map_err(|invalid| Invalid::new("folder", invalid.reason))
}

/// Returns where a folder that an agent names is mounted. That is at its name, which must therefore be a usable path.
pub fn mount_point(name: &str) -> Result<FilePath, Invalid> {
    folder(DEFAULT, name)?;
    let reason = match FilePath::parse(name) {
        Ok(point) if point.is_within(ATTACHMENTS) || point.is_within(RESULTS) => {
            "is where attachments or results appear"
        }
        Ok(point) if point.as_str() == name => return Ok(point),
        _ => "must be a folder's name that is also a plain relative path, such as `handbook`",
    };
    Err(Invalid::new("folder", reason))
}

pub fn folder_name(folder: &StreamId) -> String {
    folder.channel().map_or_else(|| folder.name().to_owned(), |keeper| format!("{keeper}/{}", folder.name()))
}

/// Returns whether a domain fills the folder of this name, in which case nobody else may write to it.
pub fn is_kept(name: &str) -> bool {
    name.contains('/')
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FileEntry {
    pub kind: FileKind,
    pub blob: Blob,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum FileKind {
    File,
    Executable,
    /// Its content is its target. It is followed only inside a sandbox.
    Link,
    /// A directory is stored only if it is empty. Any other is implied by the paths in it.
    Directory,
}

/// A folder was created.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FolderCreated {}
event!(FolderCreated = "workspace/folder-created");

/// Files that were written or deleted together.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Changed {
    /// The new entry of each path. `null` deletes the path.
    pub files: BTreeMap<FilePath, Option<FileEntry>>,
    /// Paths under a copy-on-write mount that are again as its folder has them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reverted: Vec<FilePath>,
    /// For each mount of a filled folder that this changes, the tree that the writer saw.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub bases: BTreeMap<FilePath, Filled>,
}
event!(Changed = "workspace/files-changed");

/// A domain has filled a folder, and this is now the folder's whole tree.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Filled {
    /// The domain's name for this version of the tree, such as a commit.
    pub version: String,
    /// A JSON object with the [`FileEntry`] of each path.
    pub manifest: Blob,
    pub files: u64,
    pub bytes: u64,
}
event!(Filled = "workspace/folder-filled");

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ToSchema)]
#[schema(as = FolderMount)]
pub struct Mount {
    pub folder: String,
    pub mode: MountMode,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum MountMode {
    #[default]
    ReadOnly,
    /// Changes go to the folder, for everyone who mounts it.
    ReadWrite,
    /// Changes stay in the conversation.
    CopyOnWrite,
}

/// Merges into a conversation's mount table, and `null` unmounts. A mount that it ends or alters loses
/// the changes that the conversation kept under it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MountsPatched {
    pub mounts: BTreeMap<FilePath, Option<Mount>>,
}
event!(MountsPatched = "workspace/mounts-patched");
