//! The folder of an embedded index.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use tempfile::TempDir;

const TEMPORARY_PREFIX: &str = "everturn-search-";
const LOCK: &str = "lock";

/// A folder that this process alone uses.
pub(crate) struct Folder {
    /// The index is one level down, so wiping it cannot touch anything else that the operator keeps there.
    pub(super) index: PathBuf,
    _temporary: Option<TempDir>,
    _lock: File,
}

impl Folder {
    pub fn claim(path: Option<&Path>) -> Result<Self> {
        match path {
            Some(path) => Self::lock(path, None)
                .with_context(|| format!("EVERTURN_SEARCH_DIR is {}, which cannot be used", path.display())),
            None => Self::temporary().context("no temporary folder can be made; set EVERTURN_SEARCH_DIR"),
        }
    }

    /// Removes the index that a folder may have from before the move to OpenSearch, which no erasure would reach.
    pub fn discard(path: &Path) -> Result<()> {
        if path.join("index").is_dir() {
            let folder = Self::claim(Some(path))?;
            fs::remove_dir_all(&folder.index)
                .context("the index in EVERTURN_SEARCH_DIR cannot be removed")?;
        }
        Ok(())
    }

    fn temporary() -> Result<Self> {
        remove_abandoned(&std::env::temp_dir());
        let temporary = TempDir::with_prefix(TEMPORARY_PREFIX)?;
        let path = temporary.path().to_owned();
        Self::lock(&path, Some(temporary))
    }

    fn lock(path: &Path, temporary: Option<TempDir>) -> Result<Self> {
        create_private(path)?;
        let lock = File::create(path.join(LOCK))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { index: path.join("index"), _temporary: temporary, _lock: lock }),
            Err(TryLockError::WouldBlock) => bail!("another process has it, and each replica needs its own"),
            Err(TryLockError::Error(error)) => Err(error.into()),
        }
    }
}

pub(super) fn create_private(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Removes the temporary indexes of processes that were killed, because no erasure would ever reach them.
fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let path = entry.path();
        // A folder gets its index only after its lock is held, so one that is being claimed is left alone.
        if entry.file_name().to_string_lossy().starts_with(TEMPORARY_PREFIX)
            && path.join("index").is_dir()
            && File::open(path.join(LOCK)).is_ok_and(|lock| lock.try_lock().is_ok())
        {
            let _another_users_or_gone = fs::remove_dir_all(path);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_abandoned_index_is_removed_and_a_folder_has_one_user() {
        let parent = TempDir::new().unwrap();
        let [used, abandoned, chosen] = ["everturn-search-a", "everturn-search-b", "chosen"].map(|name| {
            let folder = Folder::claim(Some(&parent.path().join(name))).unwrap();
            create_private(&folder.index).unwrap();
            folder
        });
        let paths = [&used, &abandoned, &chosen].map(|folder| folder.index.clone());
        // A child that another test is starting may hold a copy of the file for a moment, so closing is not enough.
        [abandoned, chosen].iter().for_each(|folder| folder._lock.unlock().unwrap());
        remove_abandoned(parent.path());
        assert_eq!(paths.map(|path| path.exists()), [true, false, true]);
        let refusal = Folder::claim(used.index.parent()).err().unwrap();
        assert!(format!("{refusal:#}").contains("another process has it"), "{refusal:#}");
    }
}
