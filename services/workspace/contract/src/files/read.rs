//! What a conversation or a folder shows.

use std::collections::BTreeMap;

use everturn_journal::Stream;
use futures::future::try_join_all;

use crate::{
    files::{
        Error, File, Result, Tree,
        layer::Layer,
        tree::{is_a_directory, lay_over},
    },
    workspace::{self, Contents, FileKind, FilePath, Mounted},
};

/// The files of a conversation or a folder, as they were when it was opened.
#[derive(Clone)]
pub struct Workspace {
    pub(crate) own: Layer,
    /// The mounted folders, by mount point.
    pub(crate) folders: BTreeMap<FilePath, Layer>,
}

/// How a conversation's files under one mount differ from the folder's.
pub struct Differences {
    pub folder: String,
    /// The version of the filled tree that the files differ from. It need not be the folder's latest.
    pub version: Option<String>,
    /// The files that differ, by path within the folder. Directories are left out, and `None` marks a deleted file.
    pub files: BTreeMap<FilePath, Option<File>>,
}

impl Workspace {
    /// A stream that does not exist has no files, and neither has a mounted folder that is gone.
    pub async fn open(stream: &Stream) -> Result<Self> {
        let own = Layer::read(stream).await?;
        let mut folders = Vec::new();
        for (_, mounted) in own.contents.all_mounts() {
            folders.push(
                stream.journal().stream(&workspace::folder(stream.id().project(), &mounted.mount.folder)?),
            );
        }
        let layers = try_join_all(folders.iter().map(Layer::read)).await?;
        let folders = own.contents.all_mounts().map(|(point, _)| point.clone()).zip(layers).collect();
        Ok(Self { folders, own })
    }

    pub fn exists(&self) -> bool {
        self.own.exists()
    }

    /// Returns the offset up to which the workspace's stream was read.
    pub fn offset(&self) -> u64 {
        self.own.offset
    }

    pub fn incarnation(&self) -> u64 {
        self.own.incarnation
    }

    /// Returns the state of the workspace's own stream, which includes the mount table.
    pub fn contents(&self) -> &Contents {
        &self.own.contents
    }

    /// Returns the version of the filled tree that the mount at `point` shows.
    pub fn version_at(&self, point: &FilePath) -> Option<&str> {
        let (mounted, folder) = self.mount(point).ok()?;
        Some(&folder.base_of(mounted)?.version)
    }

    /// Returns every file. Each mount point appears as a directory.
    pub async fn tree(&self) -> Result<Tree> {
        self.tree_of(|_| true).await
    }

    /// Like [`Workspace::tree`], but it may lack what is neither at `path`, inside it, nor on the way there.
    pub async fn tree_around(&self, path: &FilePath) -> Result<Tree> {
        self.tree_of(|point| path.is_within(point.as_str()) || point.is_within(path.as_str())).await
    }

    /// Returns the file or the link at a path. A directory is an error.
    pub async fn file(&self, path: &FilePath) -> Result<File> {
        let mut tree = self.tree_around(path).await?;
        match tree.remove(path) {
            Some(file) if !file.is_directory() => Ok(file),
            None if path.inside(&tree).next().is_none() => Err(Error::NotFound(path.clone())),
            _ => Err(is_a_directory(path)),
        }
    }

    /// Returns how the files under a mount differ from the folder's. Only a copy-on-write mount can differ.
    pub async fn differences(&self, point: &FilePath) -> Result<Differences> {
        let (mounted, _) = self.mount(point)?;
        let mut held = self.folder_tree(point).await?;
        let mut shown = self.with_changes(held.clone(), mounted);
        for tree in [&mut held, &mut shown] {
            tree.retain(|_, file| !file.is_directory());
        }
        let deleted = held.keys().filter(|path| !shown.contains_key(*path));
        let mut files: BTreeMap<_, _> = deleted.map(|path| (path.clone(), None)).collect();
        let identity = |file: &File| (file.entry.kind, file.entry.blob.digest.clone());
        shown.retain(|path, file| held.get(path).map(identity) != Some(identity(file)));
        files.extend(shown.into_iter().map(|(path, file)| (path, Some(file))));
        let version = self.version_at(point).map(str::to_owned);
        Ok(Differences { folder: mounted.mount.folder.clone(), version, files })
    }

    pub(crate) async fn tree_of(&self, is_wanted: impl Fn(&FilePath) -> bool) -> Result<Tree> {
        let (stream, contents) = (&self.own.stream, self.contents());
        let mut tree = self.own.tree(contents.filled.as_ref()).await?;
        tree.extend(contents.received.iter().map(|(path, entry)| (path.clone(), File::new(stream, entry))));
        let directory = crate::files::Content::new(FileKind::Directory, "").entry(self.own.incarnation);
        for (point, mounted) in contents.all_mounts() {
            tree.insert(point.clone(), File::new(stream, &directory));
            if is_wanted(point) {
                let shown = self.with_changes(self.folder_tree(point).await?, mounted);
                tree.extend(shown.into_iter().map(|(path, file)| (point.join(&path), file)));
            }
        }
        Ok(tree)
    }

    pub(crate) async fn folder_tree(&self, point: &FilePath) -> Result<Tree> {
        let (mounted, folder) = self.mount(point)?;
        folder.tree(folder.base_of(mounted)).await
    }

    /// Applies the conversation's changes to a folder's tree. If the folder has changed too, the conversation's files
    /// win.
    fn with_changes(&self, mut tree: Tree, mounted: &Mounted) -> Tree {
        for (path, change) in &mounted.changes {
            match change {
                Some(entry) => lay_over(&mut tree, path.clone(), File::new(&self.own.stream, entry)),
                None => {
                    tree.remove(path);
                }
            }
        }
        tree
    }

    pub(crate) fn mount(&self, point: &FilePath) -> Result<(&Mounted, &Layer)> {
        let Contents { mounts, agent_mounts, .. } = self.contents();
        let found = mounts.get(point).or(agent_mounts.get(point)).zip(self.folders.get(point));
        found.ok_or_else(|| Error::Conflict(format!("nothing is mounted at {point}")))
    }
}
