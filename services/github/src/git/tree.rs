//! This module reads the files of a commit.

use bytes::Bytes;
use everturn_sdk::Failure;
use everturn_workspace_contract::limits;
use everturn_workspace_contract::workspace::{FileKind, FilePath};

use super::{Oid, TempRepository, process::Run, unreadable};

pub(super) const MODES: [(&str, FileKind); 3] =
    [("100644", FileKind::File), ("100755", FileKind::Executable), ("120000", FileKind::Link)];

pub(crate) struct Listed {
    pub path: FilePath,
    pub kind: FileKind,
    pub bytes: usize,
    blob: Oid,
}

/// Returns whether the path is inside a `.git` folder. Git stores no such file, and would obey one that it
/// found in a sandbox.
pub(crate) fn is_in_git_folder(path: &FilePath) -> bool {
    path.as_str().split('/').any(|name| name.eq_ignore_ascii_case(".git"))
}

impl Listed {
    /// Parses `MODE TYPE ID SIZE\tPATH`. Returns `None` if a workspace cannot hold the file.
    fn parse(line: &[u8]) -> Option<Self> {
        let (facts, name) = str::from_utf8(line).ok()?.split_once('\t')?;
        let [mode, _, blob, bytes] = facts.split_whitespace().collect::<Vec<_>>()[..] else { return None };
        Some(Self {
            path: FilePath::parse(name)
                .ok()
                .filter(|path| path.as_str() == name && !is_in_git_folder(path))?,
            kind: MODES.iter().find(|(known, _)| *known == mode)?.1,
            bytes: bytes.parse().ok().filter(|bytes| *bytes <= limits::FILE_BYTES)?,
            blob: Oid::parse(blob)?,
        })
    }
}

impl TempRepository {
    /// Returns the files that a workspace can hold, and the number of the others.
    pub async fn list(&self, commit: &Oid) -> Result<(Vec<Listed>, u64), Failure> {
        let listing = self.run(Run::of(["ls-tree", "-r", "-l", "-z", &commit.0])).await?;
        let lines = listing.split(|byte| *byte == 0).filter(|line| !line.is_empty());
        let files: Vec<_> = lines.clone().filter_map(Listed::parse).collect();
        let left_out = lines.count() - files.len();
        Ok((files, left_out as u64))
    }

    /// Reads as many of the first files as fit in memory together, and always at least one.
    pub async fn read_some(&self, files: &[Listed]) -> Result<Vec<Bytes>, Failure> {
        let mut total = 0;
        let fits = |file: &&Listed| {
            total += file.bytes;
            total <= limits::FILE_BYTES
        };
        let batch: Vec<_> = files.iter().take_while(fits).collect();
        let ids = batch.iter().map(|file| format!("{}\n", file.blob)).collect();
        let mut rest = self.run(Run::of(["cat-file", "--batch"]).input(ids)).await?;
        let mut next = |file: &Listed| {
            let heading = format!("{} blob {}\n", file.blob, file.bytes);
            let end = heading.len() + file.bytes;
            let is_whole = rest.starts_with(heading.as_bytes()) && rest.len() > end;
            is_whole.then(|| rest.split_to(end + 1).slice(heading.len()..end)).ok_or_else(unreadable)
        };
        batch.into_iter().map(&mut next).collect()
    }
}
