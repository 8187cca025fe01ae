//! Decides which folder is read next. Projects take turns, so one project's large upload delays no other's.

use std::collections::{BTreeSet, VecDeque};

use everturn_sdk::StreamId;

/// The most folders that are read at once, and the most of one project.
const AT_ONCE: usize = 4;
const AT_ONCE_IN_A_PROJECT: usize = 2;

#[derive(Default)]
pub(super) struct FolderQueue {
    waiting: VecDeque<StreamId>,
    /// The same folders as in `waiting`.
    changed: BTreeSet<StreamId>,
    running: BTreeSet<StreamId>,
    /// These have had their turn, and their next must start from what the coming commit stores.
    uncommitted: BTreeSet<StreamId>,
}

impl FolderQueue {
    pub fn push(&mut self, folder: &StreamId) {
        if self.changed.insert(folder.clone()) {
            self.waiting.push_back(folder.clone());
        }
    }

    /// Returns a folder whose turn begins now, if there is one.
    pub fn start(&mut self) -> Option<StreamId> {
        if self.running.len() >= AT_ONCE {
            return None;
        }
        let may_start = |folder: &StreamId| {
            let of_project = self.running.iter().filter(|other| other.project() == folder.project());
            of_project.count() < AT_ONCE_IN_A_PROJECT
                && !self.running.contains(folder)
                && !self.uncommitted.contains(folder)
        };
        let folder = self.waiting.remove(self.waiting.iter().position(may_start)?)?;
        self.changed.remove(&folder);
        self.running.insert(folder.clone());
        Some(folder)
    }

    pub fn end(&mut self, folder: &StreamId) {
        self.uncommitted.extend(self.running.take(folder));
    }

    pub fn is_waiting(&self, folder: &StreamId) -> bool {
        self.changed.contains(folder)
    }

    pub fn note_commit(&mut self) {
        self.uncommitted.clear();
    }

    /// Returns the folders that the next commit will not show whole.
    pub fn unfinished(&self) -> BTreeSet<StreamId> {
        &self.changed | &self.running
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_project_with_many_folders_leaves_room_and_a_folder_waits_for_its_commit() {
        let folder = |project, name| StreamId::new(project, ["folders", name]).unwrap();
        let mut queue = FolderQueue::default();
        for (project, name) in [("a", "1"), ("a", "2"), ("a", "3"), ("a", "1"), ("b", "1")] {
            queue.push(&folder(project, name));
        }
        let started = Vec::from_iter(std::iter::from_fn(|| queue.start()));
        assert_eq!(started, [folder("a", "1"), folder("a", "2"), folder("b", "1")]);
        queue.push(&folder("b", "1"));
        queue.end(&folder("b", "1"));
        assert_eq!(queue.start(), None);
        queue.note_commit();
        assert_eq!(queue.start(), Some(folder("b", "1")));
    }
}
