use std::sync::Arc;

use everturn_base::Host;
use everturn_fleet::DueSlot;
use everturn_journal::{Fence, Stream};
use tokio::sync::Notify;

use super::{footprint::Footprint, mailbox::Mailbox, table::StreamTable};

/// Gives an actor its stream, its entry in the [`StreamTable`], and its right to act.
pub(crate) struct ActorContext {
    pub(super) table: Arc<StreamTable>,
    pub(super) partition: u32,
    pub(super) processor: usize,
    pub(super) stream: Stream,
    pub(super) fence: Fence,
    pub(super) mailbox: Arc<Mailbox>,
    /// This asks one of the project's idle actors to end, so that a waiting stream can have its room.
    pub(super) crowded: Arc<Notify>,
    pub(super) slot: DueSlot,
    pub(super) footprint: Footprint,
    /// This counts the partition's owners that died in a row, if this worker has not recovered from that yet.
    pub(super) owner_deaths: u32,
    /// Whether the table holds offers for the stream.
    pub(super) has_offers: bool,
}

impl ActorContext {
    pub(super) fn host(&self) -> &Host {
        self.table.journal.host()
    }
}
