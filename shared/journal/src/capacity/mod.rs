//! Keeps the logs from filling, and any one project from filling them.
//!
//! - [`rooms`] knows how full each log is, and keeps the reserves.
//! - [`counts`] stores how much of each log is each project's.
//! - [`accounts`] adds what this process knows and the counts do not yet.
//! - [`admission`] judges a write by those three.
//!
//! Nothing here polls. A process asks the broker again when it has written enough, or when it is about to admit new work.

mod accounts;
mod admission;
mod counts;
mod quota;
mod rooms;
mod sealed;
mod transient;

use std::collections::HashMap;

pub use admission::Reservation;
pub(crate) use counts::{Census, LASTING, PASSING, weight};
use parking_lot::Mutex;
pub use quota::{OverLimit, StorageUse};
pub(crate) use rooms::{FINISHING_PERCENT, SMALL_BYTES, SMALL_PERCENT};
pub use sealed::SealedReservation;

use crate::layout::Names;

/// A log whose bytes are counted by project.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Log {
    Shard(u32),
    Blobs,
}

impl Log {
    /// Returns the log's name on the broker.
    fn name(self, names: &Names) -> String {
        match self {
            Self::Shard(shard) => names.shard(shard),
            Self::Blobs => names.blobs(),
        }
    }

    /// Returns the log's name in the counts.
    fn key(self) -> String {
        match self {
            Self::Shard(shard) => shard.to_string(),
            Self::Blobs => "blobs".to_owned(),
        }
    }
}

/// What one process knows about the use of the storage. One lock covers it all, so that judging a write and
/// reserving its room are one step.
#[derive(Default)]
pub(crate) struct Capacity(Mutex<State>);

#[derive(Default)]
struct State {
    /// These are keyed by the log's name.
    rooms: HashMap<String, rooms::Room>,
    /// These are keyed by the project's name.
    accounts: HashMap<String, accounts::Account>,
}

impl State {
    fn room(&mut self, log: &str) -> &mut rooms::Room {
        self.rooms.entry(log.to_owned()).or_default()
    }

    fn account(&mut self, project: &str) -> &mut accounts::Account {
        self.accounts.entry(project.to_owned()).or_default()
    }
}
