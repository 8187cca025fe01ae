//! Says where a backup ended, so that the next can go on from there.
//!
//! New messages are easy to find, by their sequences. What the broker has deleted leaves no trace, so a mark also lists
//! the few things in the chain that may yet go, and the next backup asks for each of them.

use std::collections::BTreeMap;

use everturn_base::Sequence;
use serde::{Deserialize, Serialize};

use crate::Layout;

/// A restore holds a chain's deletions in memory, in about 50 bytes each.
const MOST_DELETIONS: u64 = 1_000_000;
const LISTED_BYTES: usize = 8 << 20;
/// This is about what a listed name takes beside its own length.
const ENTRY_BYTES: usize = 64;

/// The sequences up to which a backup holds every message.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Position {
    pub shards: Vec<Sequence>,
    pub blobs: Sequence,
    pub secrets: Sequence,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Tombstone {
    pub address: String,
    pub shard: usize,
    pub sequence: Sequence,
    pub incarnation: u64,
}

/// What the next backup of a chain needs to know of those before it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mark {
    pub(super) layout: Layout,
    pub(super) checksum: String,
    pub(super) position: Position,
    /// A sealed value that lapses changes this, and not the bucket's sequence.
    pub(super) secrets_bytes: u64,
    /// The chain may hold commits from before these tombstones, whose purges had not ended.
    pub(super) unpurged: Vec<Tombstone>,
    /// These blobs and documents can go without a tombstone. Each name leaves out the chunk or the part, and
    /// leads to the first sequence at which the chain may hold some of it.
    pub(super) perishable: BTreeMap<String, Sequence>,
    /// This counts the deletions that the chain has recorded.
    deletions: u64,
    /// Something did not fit, so the next backup must be a full one.
    is_closed: bool,
    #[serde(skip)]
    listed_bytes: usize,
}

impl Mark {
    pub(super) fn following(previous: Option<&Self>, layout: Layout) -> Self {
        Self {
            layout,
            checksum: String::new(),
            position: Position::default(),
            secrets_bytes: 0,
            unpurged: Vec::new(),
            perishable: BTreeMap::new(),
            deletions: previous.map_or(0, |previous| previous.deletions),
            is_closed: false,
            listed_bytes: 0,
        }
    }

    /// Returns whether a backup of a journal with this layout can go on from here.
    pub fn can_be_continued(&self, layout: Layout) -> bool {
        !self.is_closed && self.layout == layout
    }

    pub(super) fn list_unpurged(&mut self, tombstone: Tombstone) {
        if self.make_room_for(&tombstone.address) {
            self.unpurged.push(tombstone);
        }
    }

    pub(super) fn list_perishable(&mut self, name: &str, held_from: Sequence) {
        if !self.perishable.contains_key(name) && self.make_room_for(name) {
            self.perishable.insert(name.to_owned(), held_from);
        }
    }

    /// Counts a deletion, and returns whether it may be recorded. Leaving one out loses nothing: the restored
    /// installation purges a removed stream by itself.
    pub(super) fn admit_deletion(&mut self) -> bool {
        self.deletions += 1;
        self.is_closed |= self.deletions > MOST_DELETIONS;
        self.deletions <= MOST_DELETIONS
    }

    fn make_room_for(&mut self, name: &str) -> bool {
        self.listed_bytes += name.len() + ENTRY_BYTES;
        self.is_closed |= self.listed_bytes > LISTED_BYTES;
        self.listed_bytes <= LISTED_BYTES
    }
}
