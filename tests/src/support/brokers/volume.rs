//! The files of a node that is a child process.

use std::{
    fs,
    path::{Path, PathBuf},
};

use tempfile::TempDir;

/// A node's store. Change it only while the node is stopped.
pub struct Volume(pub(super) PathBuf);

impl Volume {
    /// Returns the part of the store that holds one log's messages.
    pub fn of_log(&self, log: &str) -> Self {
        Self(self.0.join("$G/streams").join(log))
    }

    pub fn wipe(&self) {
        fs::remove_dir_all(&self.0).unwrap();
    }

    pub fn snapshot(&self) -> TempDir {
        let snapshot = TempDir::new().unwrap();
        copy(&self.0, snapshot.path());
        snapshot
    }

    pub fn roll_back(&self, snapshot: &TempDir) {
        self.wipe();
        copy(snapshot.path(), &self.0);
    }

    /// Returns the files that hold this text, relative to the store.
    pub fn files_with(&self, text: &str) -> Vec<String> {
        let holds = |file: &PathBuf| {
            fs::read(self.0.join(file)).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(text))
        };
        files_in(&self.0).into_iter().filter(holds).map(|file| file.display().to_string()).collect()
    }
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    // A running server may remove a folder at any time.
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = PathBuf::from(entry.file_name());
        if entry.path().is_dir() {
            files.extend(files_in(&entry.path()).into_iter().map(|file| name.join(file)));
        } else {
            files.push(name);
        }
    }
    files
}

fn copy(from: &Path, to: &Path) {
    for file in files_in(from) {
        fs::create_dir_all(to.join(&file).parent().unwrap()).unwrap();
        fs::copy(from.join(&file), to.join(&file)).unwrap();
    }
}
