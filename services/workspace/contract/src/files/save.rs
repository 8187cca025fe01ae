//! Storing changes, each in the stream that its path belongs to.

use std::collections::BTreeMap;

use crate::limits;
use everturn_base::{Author, TraceContext};
use everturn_journal::{Append, NewEvent, Outcome, Stream};

use crate::{
    files::{Content, Error, Result, Workspace, layer::Layer, store, tree::check_place},
    workspace::{self, ATTACHMENTS, Changed, FOLDERS, FileEntry, FileKind, FilePath, MountMode, RESULTS},
};

/// The new content of each path. `None` deletes the path.
pub type Changes = BTreeMap<FilePath, Option<Content>>;

#[derive(Clone)]
pub struct Writer {
    pub author: Author,
    /// An idempotency key, which makes a save safe to repeat. Each stream accepts only one change with this key.
    pub key: Option<String>,
    pub trace: Option<TraceContext>,
}

/// The changes that go to one stream, with their paths as that stream knows them.
struct Part {
    layer: Layer,
    changes: Changes,
}

impl Part {
    /// Returns whether this part deletes anything. An empty directory's entry is also removed when a file is put in it,
    /// but that does not count.
    fn deletes(&self) -> bool {
        self.changes
            .iter()
            .any(|(path, content)| content.is_none() && path.inside(&self.changes).next().is_none())
    }
}

impl Workspace {
    pub fn check_writable(&self, path: &FilePath) -> Result<()> {
        let id = self.own.stream.id();
        let reason = match self.contents().mount_of(path) {
            None if id.kind() == FOLDERS && workspace::is_kept(&workspace::folder_name(id)) => {
                "is in a folder that a domain fills"
            }
            None if id.kind() != FOLDERS && (path.is_within(ATTACHMENTS) || path.is_within(RESULTS)) => {
                "is among the attachments and results, which are read-only"
            }
            None => return Ok(()),
            Some((point, _)) if point == path => "is a mount point",
            Some((point, mounted)) => match mounted.mount.mode {
                MountMode::ReadOnly => "is under a read-only mount",
                MountMode::ReadWrite if !self.mount(point)?.1.exists() => "is in a folder that was deleted",
                MountMode::ReadWrite | MountMode::CopyOnWrite => return Ok(()),
            },
        };
        Err(Error::ReadOnly(format!("{path} {reason}")))
    }

    /// Saves changes. Each stream stores its share in one commit, and none is written before all have been checked. Of
    /// two saves to one path, the later wins.
    pub async fn save(&self, changes: Changes, writer: &Writer) -> Result<()> {
        self.save_if(changes, None, writer).await
    }

    /// Saves changes as `save` does. If `unchanged` is given, it saves only while that is still the entry of the one
    /// path in `changes`.
    pub(crate) async fn save_if(
        &self,
        changes: Changes,
        unchanged: Option<&FileEntry>,
        writer: &Writer,
    ) -> Result<()> {
        let now = Self::open(&self.own.stream).await?;
        let mut parts = Vec::new();
        for part in self.split(changes, &now)? {
            if !is_saved(&part.layer.stream, writer).await? {
                self.decide(&part, unchanged).await?;
                parts.push(part);
            }
        }
        for part in &parts {
            let contents = part.changes.values().flatten().map(|content| content.bytes.clone());
            store(&part.layer.stream, contents.collect()).await?;
        }
        // A file that moves to another stream arrives before it leaves, in case this is cut off.
        parts.sort_by_key(Part::deletes);
        for part in &parts {
            self.commit(part, unchanged, writer).await?;
        }
        Ok(())
    }

    /// Returns whether a save with the writer's key has reached the stream that this path belongs to.
    pub(crate) async fn has_saved(&self, path: &FilePath, writer: &Writer) -> Result<bool> {
        is_saved(&self.destination(path).0.stream, writer).await
    }

    fn destination(&self, path: &FilePath) -> (&Layer, FilePath) {
        let shared =
            self.contents().mount_of(path).filter(|(_, mounted)| mounted.mount.mode == MountMode::ReadWrite);
        let in_folder = shared.and_then(|(point, _)| self.folders.get(point).zip(path.below(point)));
        in_folder.unwrap_or_else(|| (&self.own, path.clone()))
    }

    fn split(&self, changes: Changes, now: &Self) -> Result<Vec<Part>> {
        self.check_mounts(&changes, now)?;
        let mut parts = BTreeMap::new();
        for (path, content) in changes {
            self.check_writable(&path)?;
            content.iter().try_for_each(|content| content.check_size(&path))?;
            let (layer, path) = self.destination(&path);
            let new = || Part { layer: layer.clone(), changes: Changes::new() };
            parts.entry(layer.stream.id()).or_insert_with(new).changes.insert(path, content);
        }
        Ok(parts.into_values().collect())
    }

    /// Checks that each path is still under the same mount as when the workspace was opened.
    fn check_mounts(&self, changes: &Changes, now: &Self) -> Result<()> {
        let mount = |workspace: &Self, path| {
            workspace.contents().mount_of(path).map(|(point, mounted)| (point.clone(), mounted.mount.clone()))
        };
        let is_same = now.own.incarnation == self.own.incarnation
            && changes.keys().all(|path| mount(self, path) == mount(now, path));
        if is_same { Ok(()) } else { Err(Error::Outdated) }
    }

    async fn commit(&self, part: &Part, unchanged: Option<&FileEntry>, writer: &Writer) -> Result<()> {
        let stream = &part.layer.stream;
        loop {
            let (offset, changed) = self.decide(part, unchanged).await?;
            let decision = Append {
                expect_offset: Some(offset),
                trace: writer.trace.clone(),
                is_cleanup: part.changes.values().all(Option::is_none),
                ..Append::of([event(writer, &changed)?])
            };
            match stream.append(decision).await? {
                Outcome::Committed(_) | Outcome::Duplicate(_) | Outcome::Conflict { .. } => return Ok(()),
                Outcome::Moved { .. } => {}
                Outcome::Removed | Outcome::Fenced => return Err(Error::Outdated),
            }
        }
    }

    /// Returns the event for a part, and the stream offset for which that event is valid.
    async fn decide(
        &self,
        Part { layer, changes }: &Part,
        unchanged: Option<&FileEntry>,
    ) -> Result<(u64, Changed)> {
        let now = Self::open(&layer.stream).await?;
        if now.own.incarnation != layer.incarnation {
            return Err(Error::Outdated);
        }
        if layer.stream.id() == self.own.stream.id() {
            self.check_mounts(changes, &now)?;
        }
        let is_touched = |point: &FilePath| point.inside(changes).next().is_some();
        let tree = now.tree_of(is_touched).await?;
        let entry_now = |path| tree.get(path).map(|file: &crate::files::File| &file.entry);
        if unchanged.is_some() && changes.keys().any(|path| entry_now(path) != unchanged) {
            return Err(Error::Outdated);
        }
        let mut kinds: BTreeMap<_, _> =
            tree.iter().map(|(path, file)| (path.clone(), file.entry.kind)).collect();
        let mut changed = Changed::default();
        for (path, content) in changes {
            match content {
                Some(content) => kinds.insert(path.clone(), content.kind),
                None => kinds.remove(path),
            };
            changed
                .files
                .insert(path.clone(), content.as_ref().map(|content| content.entry(layer.incarnation)));
        }
        changes
            .keys()
            .filter(|path| kinds.contains_key(*path))
            .try_for_each(|path| check_place(&kinds, path, |kind| *kind == FileKind::Directory))?;
        for point in now.folders.keys().filter(|point| is_touched(point)) {
            self.compare_with_folder(point, changes, &mut changed).await?;
        }
        check_quota(&now, &changed)?;
        Ok((now.offset(), changed))
    }

    /// Under a copy-on-write mount, only what differs from the folder is kept.
    async fn compare_with_folder(
        &self,
        point: &FilePath,
        changes: &Changes,
        changed: &mut Changed,
    ) -> Result<()> {
        let ((mounted, folder), held) = (self.mount(point)?, self.folder_tree(point).await?);
        for (path, content) in point.inside(changes) {
            let is_as_held = match (content, path.below(point).and_then(|rest| held.get(&rest))) {
                (Some(content), Some(file)) => content.is_same_as(&file.entry),
                (content, file) => content.is_none() && file.is_none(),
            };
            if is_as_held {
                changed.files.remove(path);
                changed.reverted.push(path.clone());
            }
        }
        changed.bases.extend(folder.base_of(mounted).map(|base| (point.clone(), base.clone())));
        Ok(())
    }
}

fn event(writer: &Writer, changed: &Changed) -> Result<NewEvent> {
    Ok(NewEvent { key: writer.key.clone(), ..NewEvent::new(writer.author.clone(), changed)? })
}

async fn is_saved(stream: &Stream, writer: &Writer) -> Result<bool> {
    if writer.key.is_none() {
        return Ok(false);
    }
    // No stream is ever at this offset, so the append stores nothing and only looks up the key.
    let probe = Append { expect_offset: Some(u64::MAX), ..Append::of([event(writer, &Changed::default())?]) };
    Ok(matches!(stream.append(probe).await?, Outcome::Duplicate(_) | Outcome::Conflict { .. }))
}

fn check_quota(workspace: &Workspace, changed: &Changed) -> Result<()> {
    let mut after = workspace.contents().clone();
    after.change(changed, workspace.own.stream.journal().host().now());
    let ((files, bytes), is_writing) = (after.usage(), changed.files.values().any(Option::is_some));
    let reason = if files > limits::WORKSPACE_FILES {
        format!("there would be {files} files, and the limit is {}", limits::WORKSPACE_FILES)
    } else if bytes > limits::WORKSPACE_BYTES as u64 {
        format!("the files would take {bytes} bytes, and the limit is {}", limits::WORKSPACE_BYTES)
    } else if is_writing && after.written_bytes > limits::WORKSPACE_BURST_BYTES as u64 {
        let excess = after.written_bytes - limits::WORKSPACE_BURST_BYTES as u64;
        let seconds = excess.div_ceil(limits::WORKSPACE_REFILL_BYTES as u64);
        format!("too much was written here lately; there is room for this in {seconds} s")
    } else {
        return Ok(());
    };
    Err(Error::OverQuota(reason))
}
