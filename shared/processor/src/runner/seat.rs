use std::sync::Arc;

use everturn_base::Host;
use everturn_fleet::DueSlot;
use everturn_journal::{Fence, Stream};

use super::{mailbox::Mailbox, roster::Roster};

/// An actor's place in the roster: its stream, and its right to act on it.
pub(crate) struct Seat {
    pub(super) roster: Arc<Roster>,
    pub(super) partition: u32,
    pub(super) processor: usize,
    pub(super) stream: Stream,
    pub(super) fence: Fence,
    pub(super) mailbox: Arc<Mailbox>,
    pub(super) slot: DueSlot,
}

impl Seat {
    pub(super) fn host(&self) -> &Host {
        self.roster.journal.host()
    }

    /// Where this stream's shard stood when the processor was first deployed.
    pub(super) fn activation(&self) -> u64 {
        let shard = self.roster.journal.layout().shard_of(self.partition);
        self.roster.activations[self.processor].get(shard as usize).copied().unwrap_or(0)
    }
}
