//! What one stream says of its files.

use std::collections::{BTreeMap, VecDeque};

use crate::limits;
use everturn_base::{
    Blob, Invalid, Recorded, Reducer, Skip, Timestamp, events,
    obligation::{Outcome, Settled},
};
use everturn_contracts::{
    DEFAULT,
    calls::{ToolCall, ToolResult},
    conversation::{File, Message, ModelCall},
    fork::Forked,
    work::RunBegun,
};
use serde::{Deserialize, Serialize};

use super::{
    ATTACHMENTS, Changed, FileEntry, FileKind, FilePath, Filled, Mount, MountMode, MountsPatched, RESULTS,
    folder, is_kept, mount_point,
};

/// An estimate of the space that one change takes in the journal, apart from its path.
const ENTRY_BYTES: u64 = 128;
const ATTACHMENT_NAME_BYTES: usize = 200;

events! {
    pub enum ContentsEvent {
        Changed(Changed),
        Filled(Filled),
        MountsPatched(MountsPatched),
        Message(Message),
        Result(Settled<ToolCall>),
        ModelCall(ModelCall),
        RunBegun(RunBegun),
        Forked(Forked),
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Contents {
    /// The stream's own files. None of them is under a mount.
    pub files: BTreeMap<FilePath, FileEntry>,
    pub filled: Option<Filled>,
    /// The mounts that were asked for.
    pub mounts: BTreeMap<FilePath, Mounted>,
    /// The folders that the latest turn may draw on: its agent's knowledge and skills.
    pub agent_folders: Vec<String>,
    /// The read-only mounts of those folders. They give way to the stream's own mounts and files.
    pub agent_mounts: BTreeMap<FilePath, Mounted>,
    /// The latest attachments, large results and files in results, oldest first.
    pub received: VecDeque<(FilePath, FileEntry)>,
    /// How much of the allowance for writing was used up at `written_at`. Like the events that name it,
    /// earlier content stays until the stream goes, so the pace at which it is added is limited.
    pub written_bytes: u64,
    pub written_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mounted {
    pub mount: Mount,
    /// The conversation's changes to the folder's files, by path within the folder.
    pub changes: BTreeMap<FilePath, Option<FileEntry>>,
    /// While it has changes, a mount stays with the tree that they were made to.
    pub base: Option<Filled>,
}

impl Mounted {
    fn new(mount: Mount) -> Self {
        Self { mount, changes: BTreeMap::new(), base: None }
    }
}

impl Reducer for Contents {
    const VERSION: u32 = 2;

    type Consumes = ContentsEvent;

    fn reduce(&mut self, Recorded { offset, time, event, .. }: &Recorded<ContentsEvent>) -> Result<(), Skip> {
        match event {
            ContentsEvent::Changed(changed) => self.change(changed, *time),
            ContentsEvent::Filled(filled) => self.filled = Some(filled.clone()),
            ContentsEvent::MountsPatched(patch) => {
                self.mounts = self.patched(patch).map_err(|invalid| Skip::because(invalid.to_string()))?;
            }
            ContentsEvent::Message(message) => {
                for (index, file) in message.files.iter().enumerate() {
                    self.attach(&format!("{ATTACHMENTS}/{offset}"), index, file);
                }
            }
            ContentsEvent::Result(settled) => {
                let Outcome::Succeeded(ToolResult { whole, files, .. }) = &settled.outcome else {
                    return Ok(());
                };
                if let Some(blob) = whole {
                    self.receive(&format!("{RESULTS}/{offset}.txt"), blob);
                }
                for (index, file) in files.iter().enumerate() {
                    self.attach(&format!("{RESULTS}/{offset}"), index, file);
                }
            }
            ContentsEvent::ModelCall(ModelCall { sources, .. })
            | ContentsEvent::RunBegun(RunBegun { sources, .. }) => {
                self.agent_folders = sources.folders().cloned().collect();
            }
            // The source may have lost these folders since, and a fork must not bring back revoked access.
            ContentsEvent::Forked(_) => self.agent_folders.clear(),
        }
        self.mount_agent_folders();
        Ok(())
    }
}

impl Contents {
    /// Returns the stream's own mounts, and then its agent's. None of them is inside another.
    pub fn all_mounts(&self) -> impl Iterator<Item = (&FilePath, &Mounted)> {
        self.mounts.iter().chain(&self.agent_mounts)
    }

    /// Returns the mount that is at this path, or that holds it.
    pub fn mount_of(&self, path: &FilePath) -> Option<(&FilePath, &Mounted)> {
        self.all_mounts().find(|(point, _)| path.is_within(point.as_str()))
    }

    /// Returns the mount table as it would be after a patch.
    pub fn patched(&self, patch: &MountsPatched) -> Result<BTreeMap<FilePath, Mounted>, Invalid> {
        let mut table = self.mounts.clone();
        for (point, wanted) in &patch.mounts {
            let earlier = table.remove(point).filter(|earlier| Some(&earlier.mount) == wanted.as_ref());
            let new = || wanted.clone().map(Mounted::new);
            table.extend(earlier.or_else(new).map(|mounted| (point.clone(), mounted)));
        }
        if table.len() > limits::MOUNTS {
            return Err(Invalid::new("mounts", format!("may be {} at most", limits::MOUNTS)));
        }
        for (point, Mounted { mount, .. }) in &table {
            let invalid = |reason: String| Invalid::new(point.as_str(), reason);
            folder(DEFAULT, &mount.folder).map_err(|error| invalid(error.to_string()))?;
            let reason = if mount.mode == MountMode::ReadWrite && is_kept(&mount.folder) {
                "can be only read_only or copy_on_write, since a domain fills that folder"
            } else if point.is_within(ATTACHMENTS) || point.is_within(RESULTS) {
                "is where attachments or results appear"
            } else if point.parents().any(|parent| table.contains_key(&parent)) {
                "is inside another mount"
            } else if self.would_hide_files(point) {
                "would hide the conversation's own files"
            } else {
                continue;
            };
            return Err(invalid(reason.to_owned()));
        }
        Ok(table)
    }

    pub fn change(&mut self, Changed { files, reverted, bases }: &Changed, time: Timestamp) {
        let refill = time.since(self.written_at).as_secs() * limits::WORKSPACE_REFILL_BYTES as u64;
        self.written_bytes = self.written_bytes.saturating_sub(refill);
        self.written_at = self.written_at.max(time);
        for (path, entry) in files {
            let earlier = match (self.overlay_of(path), entry) {
                (Some((mounted, rest)), _) => mounted.changes.insert(rest, entry.clone()).flatten(),
                (None, Some(entry)) => self.files.insert(path.clone(), entry.clone()),
                (None, None) => self.files.remove(path),
            };
            // The same content is stored once.
            let is_new =
                |entry: &&FileEntry| earlier.as_ref().is_none_or(|earlier| earlier.blob != entry.blob);
            let bytes = entry.as_ref().filter(is_new).map_or(0, |entry| entry.blob.bytes);
            let overhead = ENTRY_BYTES + path.as_str().len() as u64;
            self.written_bytes = self.written_bytes.saturating_add(bytes).saturating_add(overhead);
        }
        for path in reverted {
            if let Some((mounted, rest)) = self.overlay_of(path) {
                mounted.changes.remove(&rest);
            }
        }
        for (point, mounted) in &mut self.mounts {
            let base = mounted.base.take().or_else(|| bases.get(point).cloned());
            mounted.base = base.filter(|_| !mounted.changes.is_empty());
        }
    }

    /// Returns the files and bytes that count against the quota: the stream's own, and its changes under mounts.
    pub fn usage(&self) -> (usize, u64) {
        let changes = || self.mounts.values().flat_map(|mounted| mounted.changes.values());
        let entries = self.files.values().chain(changes().flatten());
        (self.files.len() + changes().count(), total_bytes(entries))
    }

    fn would_hide_files(&self, point: &FilePath) -> bool {
        let is_file =
            |path: &FilePath| self.files.get(path).is_some_and(|own| own.kind != FileKind::Directory);
        is_file(point)
            || point.parents().any(|parent| is_file(&parent))
            || point.inside(&self.files).next().is_some()
    }

    /// Mounts each of the agent's folders whose place is free.
    fn mount_agent_folders(&mut self) {
        self.agent_mounts.clear();
        for name in &self.agent_folders {
            let Ok(point) = mount_point(name) else { continue };
            let is_taken = self
                .all_mounts()
                .any(|(other, _)| other.is_within(point.as_str()) || point.is_within(other.as_str()));
            if !is_taken && !self.would_hide_files(&point) {
                let mount = Mount { folder: name.clone(), mode: MountMode::ReadOnly };
                self.agent_mounts.insert(point, Mounted::new(mount));
            }
        }
    }

    fn overlay_of(&mut self, path: &FilePath) -> Option<(&mut Mounted, FilePath)> {
        self.mounts.iter_mut().find_map(|(point, mounted)| Some((mounted, path.below(point)?)))
    }

    /// Adds an attachment under a safe name. The sender chose the name, so it may be a path, or the same as another
    /// attachment's.
    fn attach(&mut self, directory: &str, index: usize, File { name, blob, .. }: &File) {
        let name = name[..name.floor_char_boundary(ATTACHMENT_NAME_BYTES)]
            .replace(|letter: char| letter == '/' || letter.is_control(), "_");
        let is_usable = |name: &String| {
            let path = format!("{directory}/{name}");
            !matches!(name.as_str(), "" | "." | "..")
                && self.received.iter().all(|(taken, _)| taken.as_str() != path)
        };
        let numbered = (index + 1..).map(|number| format!("{number}-{name}"));
        if let Some(name) = std::iter::once(name.clone()).chain(numbered).find(is_usable) {
            self.receive(&format!("{directory}/{name}"), blob);
        }
    }

    fn receive(&mut self, path: &str, blob: &Blob) {
        let entry = FileEntry { kind: FileKind::File, blob: blob.clone() };
        self.received.extend(FilePath::parse(path).ok().map(|path| (path, entry)));
        while self.received.len() > limits::RECEIVED_FILES
            || total_bytes(self.received.iter().map(|(_, entry)| entry)) > limits::RECEIVED_BYTES as u64
        {
            self.received.pop_front();
        }
    }
}

fn total_bytes<'a>(entries: impl Iterator<Item = &'a FileEntry>) -> u64 {
    entries.fold(0, |sum, entry| sum.saturating_add(entry.blob.bytes))
}
