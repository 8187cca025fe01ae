//! Packs files into a tar archive, and reads them back. An archive that comes out of a sandbox is untrusted input.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    io::{self, Read},
    os::unix::ffi::OsStrExt,
};

use everturn_sdk::Timestamp;
use everturn_workspace_contract::limits;
use everturn_workspace_contract::{
    files::{Changes, Content},
    workspace::{FileKind, FilePath},
};
use tar::{EntryType, Header};

use super::{FileIndex, is_same};

/// The most entries that are read from one archive. It is far more than a workspace with all its mounts may hold.
const MAX_ENTRIES: usize = 500_000;
const MAX_SKIPPED: usize = 1000;

#[derive(Default)]
pub(crate) struct Differences {
    pub changes: Changes,
    /// Hard links to files that did not change, each with that file's path.
    pub copies: Vec<(FilePath, FilePath)>,
    /// What cannot be stored, and why.
    pub skipped: Vec<String>,
}

pub(super) fn pack(files: &[(FilePath, Content)], now: Timestamp) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for (path, content) in files {
        let (kind, mode, bytes) = match content.kind() {
            FileKind::File => (EntryType::Regular, 0o644, &content.bytes()[..]),
            FileKind::Executable => (EntryType::Regular, 0o755, &content.bytes()[..]),
            FileKind::Link => (EntryType::Symlink, 0o777, &[][..]),
            FileKind::Directory => (EntryType::Directory, 0o755, &[][..]),
        };
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(bytes.len() as u64);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(now.since(Timestamp::default()).as_secs());
        // The library would tidy a target that fits the header, and the link would then seem changed.
        if kind == EntryType::Symlink && header.set_link_name_literal(content.bytes()).is_err() {
            archive.append_link(&mut header, path.as_str(), OsStr::from_bytes(content.bytes()))?;
        } else {
            archive.append_data(&mut header, path.as_str(), bytes)?;
        }
    }
    archive.into_inner()
}

/// Returns how an archive differs from `before`, and an index of all its files. Only the content that changed is kept
/// in memory.
pub(super) fn compare(archive: impl Read, before: &FileIndex) -> io::Result<(Differences, FileIndex)> {
    let mut scan = Scan {
        before,
        after: FileIndex::new(),
        directories: BTreeSet::new(),
        differences: Differences::default(),
        bytes: 0,
    };
    for (count, entry) in tar::Archive::new(archive).entries()?.enumerate() {
        scan.take(entry?)?;
        let Differences { changes, copies, .. } = &scan.differences;
        if count > MAX_ENTRIES
            || changes.len() + copies.len() > limits::WORKSPACE_FILES
            || scan.directories.len() > before.len() + limits::WORKSPACE_FILES
            || scan.bytes > limits::WORKSPACE_BYTES as u64
        {
            let (files, bytes) = (limits::WORKSPACE_FILES, limits::WORKSPACE_BYTES);
            return Err(io::Error::other(format!("a command may write {files} files and {bytes} bytes")));
        }
    }
    Ok(scan.finish())
}

struct Scan<'a> {
    before: &'a FileIndex,
    after: FileIndex,
    /// The directories in which nothing has been seen so far.
    directories: BTreeSet<FilePath>,
    differences: Differences,
    /// The size of the changed files together.
    bytes: u64,
}

impl Scan<'_> {
    fn take(&mut self, mut entry: tar::Entry<impl Read>) -> io::Result<()> {
        let path = match parse(&entry.path_bytes()) {
            Ok(Some(path)) => path,
            Ok(None) => return Ok(()),
            Err(reason) => {
                self.skip(None, reason);
                return Ok(());
            }
        };
        if let Some(parent) = path.parents().last() {
            self.directories.remove(&parent);
        }
        let target = entry.link_name_bytes().unwrap_or_default().into_owned();
        match entry.header().entry_type() {
            EntryType::Directory => {
                self.directories.insert(path);
            }
            EntryType::Symlink => self.add(path, Content::new(FileKind::Link, target)),
            EntryType::Link => self.add_hard_link(path, parse(&target).ok().flatten()),
            EntryType::Regular if entry.size() > limits::FILE_BYTES as u64 => {
                self.skip(Some(&path), format!("{path} has more than {} bytes", limits::FILE_BYTES));
            }
            EntryType::Regular => {
                let kind =
                    if entry.header().mode()? & 0o100 == 0 { FileKind::File } else { FileKind::Executable };
                let mut bytes = Vec::with_capacity(entry.size() as usize);
                entry.read_to_end(&mut bytes)?;
                self.add(path, Content::new(kind, bytes));
            }
            _ => self.skip(Some(&path), format!("{path} is not a file, a link or a directory")),
        }
        Ok(())
    }

    fn add(&mut self, path: FilePath, content: Content) {
        self.after.insert(path.clone(), content.entry(0));
        if !self.before.get(&path).is_some_and(|entry| content.is_same_as(entry)) {
            self.bytes += content.bytes().len() as u64;
            self.differences.changes.insert(path, Some(content));
        }
    }

    fn add_hard_link(&mut self, path: FilePath, original: Option<FilePath>) {
        let Some((original, entry)) =
            original.and_then(|original| self.after.get(&original).cloned().map(|entry| (original, entry)))
        else {
            return self.skip(Some(&path), format!("{path} is a hard link to a file that was not saved"));
        };
        if let Some(Some(content)) = self.differences.changes.get(&original) {
            return self.add(path, content.clone());
        }
        if !self.before.get(&path).is_some_and(|earlier| is_same(earlier, &entry)) {
            self.bytes += entry.blob.bytes;
            self.differences.copies.push((path.clone(), original));
        }
        self.after.insert(path, entry);
    }

    /// Records that an entry cannot be stored. Whatever was at its path before stays there.
    fn skip(&mut self, path: Option<&FilePath>, reason: String) {
        if let Some((path, entry)) = path.and_then(|path| self.before.get_key_value(path)) {
            self.after.insert(path.clone(), entry.clone());
        }
        if self.differences.skipped.len() < MAX_SKIPPED {
            self.differences.skipped.push(reason);
        }
    }

    fn finish(mut self) -> (Differences, FileIndex) {
        for path in std::mem::take(&mut self.directories) {
            self.add(path, Content::new(FileKind::Directory, ""));
        }
        let deleted = self.before.keys().filter(|path| !self.after.contains_key(*path));
        self.differences.changes.extend(deleted.map(|path| (path.clone(), None)));
        (self.differences, self.after)
    }
}

fn parse(name: &[u8]) -> Result<Option<FilePath>, String> {
    let shown = || String::from_utf8_lossy(&name[..name.len().min(100)]);
    let text = str::from_utf8(name).map_err(|_| format!("the name {:?} is not UTF-8", shown()))?;
    FilePath::parse_or_top(text).map_err(|invalid| format!("the path {:?} {}", shown(), invalid.reason))
}
