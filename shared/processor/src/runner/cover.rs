//! The cursor rule: a cursor passes a commit only when its stream owes nothing for it, or has a
//! `due` entry that covers it.

use everturn_base::Timestamp;
use everturn_fleet::Due;
use everturn_journal::Error;

use super::{
    Actor,
    actor::{Halt, Owed},
    fold::Fold,
};
use crate::Processor;

impl<P: Processor> Actor<P> {
    /// Work that ends soon just holds the cursor, so a plain turn writes no entry.
    pub(super) async fn cover(&mut self, owed: Owed, sleeps: bool) -> Result<(), Halt> {
        let through = self.fold.as_ref().map_or(0, Fold::offset).max(self.through);
        let next = owed.now.map(|waiting| (Timestamp::default(), waiting)).or(owed.timer);
        let stopped = self.stop.as_ref().map(|stop| stop.stopped.clone());
        let wanted = next.map(|(at, waiting)| Due {
            position: self.position,
            through,
            at,
            waiting,
            stopped,
            open: self.open,
        });

        let (mailbox, slot) = (self.seat.mailbox.clone(), &mut self.seat.slot);
        let held_through = mailbox.held().map_or(0, |mail| mail.through);
        let is_covered = slot.is_sure()
            && match (slot.due(), &wanted) {
                (None, None) => true,
                (Some(due), Some(wanted)) if sleeps => due == wanted,
                (Some(due), Some(wanted)) => {
                    due.at <= wanted.at && due.through >= held_through && due.stopped == wanted.stopped
                }
                _ => false,
            };
        let may_hold = wanted.as_ref().is_some_and(|wanted| wanted.stopped.is_none()) && slot.is_sure();
        if !is_covered {
            if may_hold && !sleeps && !mailbox.is_lagging() {
                return Ok(());
            }
            let _turn = self.seat.roster.due_writes.acquire().await;
            self.seat.fence.lease.held().await;
            if !self.seat.roster.due.store(P::NAME, self.seat.stream.id(), slot, wanted).await? {
                self.through = self.through.max(slot.due().map_or(0, |due| due.through));
                self.must_refresh = true;
                return Err(Error::Unavailable("another writer changed the due entry".to_owned()).into());
            }
        }
        mailbox.release();
        Ok(())
    }
}
