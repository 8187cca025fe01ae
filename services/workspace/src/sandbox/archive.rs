//! Files to a tar archive and back. What comes out of a sandbox is input like any other.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    io::{self, Read},
    os::unix::ffi::OsStrExt,
};

use everturn_base::{Timestamp, limits};
use everturn_contracts::workspace::{FileKind, FilePath};
use everturn_files::{Changes, Content};
use tar::{EntryType, Header};

use super::{Held, is_same};

/// Far more than a workspace with all its mounts may hold.
const MOST_ENTRIES: usize = 500_000;
const MOST_SKIPPED: usize = 1000;

#[derive(Default)]
pub(crate) struct Found {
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

/// How an archive differs from `before`, and all that it holds. Only what changed is kept in memory.
pub(super) fn compare(archive: impl Read, before: &Held) -> io::Result<(Found, Held)> {
    let mut scan =
        Scan { before, after: Held::new(), directories: BTreeSet::new(), found: Found::default(), bytes: 0 };
    for (count, entry) in tar::Archive::new(archive).entries()?.enumerate() {
        scan.take(entry?)?;
        let Found { changes, copies, .. } = &scan.found;
        if count > MOST_ENTRIES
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
    before: &'a Held,
    after: Held,
    /// Those in which nothing has been seen so far.
    directories: BTreeSet<FilePath>,
    found: Found,
    /// Of the changes.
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
            EntryType::Directory => drop(self.directories.insert(path)),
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
            self.found.changes.insert(path, Some(content));
        }
    }

    fn add_hard_link(&mut self, path: FilePath, original: Option<FilePath>) {
        let Some((original, entry)) =
            original.and_then(|original| self.after.get(&original).cloned().map(|entry| (original, entry)))
        else {
            return self.skip(Some(&path), format!("{path} is a hard link to a file that was not saved"));
        };
        if let Some(Some(content)) = self.found.changes.get(&original) {
            return self.add(path, content.clone());
        }
        if !self.before.get(&path).is_some_and(|earlier| is_same(earlier, &entry)) {
            self.bytes += entry.blob.bytes;
            self.found.copies.push((path.clone(), original));
        }
        self.after.insert(path, entry);
    }

    /// What was at the path stays.
    fn skip(&mut self, path: Option<&FilePath>, reason: String) {
        if let Some((path, entry)) = path.and_then(|path| self.before.get_key_value(path)) {
            self.after.insert(path.clone(), entry.clone());
        }
        if self.found.skipped.len() < MOST_SKIPPED {
            self.found.skipped.push(reason);
        }
    }

    fn finish(mut self) -> (Found, Held) {
        for path in std::mem::take(&mut self.directories) {
            self.add(path, Content::new(FileKind::Directory, ""));
        }
        let deleted = self.before.keys().filter(|path| !self.after.contains_key(*path));
        self.found.changes.extend(deleted.map(|path| (path.clone(), None)));
        (self.found, self.after)
    }
}

fn parse(name: &[u8]) -> Result<Option<FilePath>, String> {
    let shown = || String::from_utf8_lossy(&name[..name.len().min(100)]);
    let text = str::from_utf8(name).map_err(|_| format!("the name {:?} is not UTF-8", shown()))?;
    FilePath::parse_or_top(text).map_err(|invalid| format!("the path {:?} {}", shown(), invalid.reason))
}
