//! Enforces the cursor rule. A cursor passes a commit only when its stream owes nothing for it, or has a `due`
//! entry that covers it.

use everturn_base::{Offset, Timestamp};
use everturn_fleet::Due;
use everturn_journal::Error;

use super::{
    Actor,
    actor::{Halt, Owed},
    fold::Fold,
};
use crate::Processor;

impl<P: Processor> Actor<P> {
    /// Writes the stream's `due` entry if it needs one, and then lets the cursor pass. Work that ends soon just
    /// holds the cursor, so a plain turn writes no entry.
    pub(super) async fn cover(&mut self, owed: Owed, sleeps: bool) -> Result<(), Halt> {
        let through = self.fold.as_ref().map_or(Offset::ZERO, Fold::offset).max(self.progress.through);
        let next = owed.now.map(|waiting| (Timestamp::default(), waiting)).or(owed.timer);
        let stopped = self.stop.as_ref().map(|stop| stop.stopped.clone());
        let wanted = next.map(|(at, waiting)| Due {
            through,
            at,
            waiting,
            stopped,
            open: self.observations.open,
            deaths: self.trial.deaths,
            ..self.progress.to_due()
        });

        let (mailbox, slot) = (self.context.mailbox.clone(), &self.context.slot);
        let held_through = mailbox.held().map_or(Offset::ZERO, |mail| mail.through);
        // An entry that counts this worker as dead must not outlast the trial that it has survived.
        let is_true = slot.is_sure() && slot.due().map_or(0, |due| due.deaths) == self.trial.deaths;
        let is_covered = is_true
            && match (slot.due(), &wanted) {
                (None, None) => true,
                (Some(due), Some(wanted)) if sleeps => due == wanted,
                (Some(due), Some(wanted)) => {
                    (due.at <= wanted.at && due.position <= wanted.position && due.through >= held_through)
                        && (due.stopped == wanted.stopped && due.interests == wanted.interests)
                }
                _ => false,
            };
        let may_hold = wanted.as_ref().is_some_and(|wanted| wanted.stopped.is_none()) && is_true;
        if !is_covered {
            if may_hold && !sleeps && !mailbox.is_lagging() {
                return Ok(());
            }
            self.store_due(wanted).await?;
        }
        mailbox.release();
        Ok(())
    }

    pub(super) async fn store_due(&mut self, due: Option<Due>) -> Result<(), Halt> {
        let slot = &mut self.context.slot;
        let _turn = self.context.table.due_writes.acquire(self.context.stream.id().project(), 1).await;
        self.context.fence.lease.held().await;
        if !self.context.table.due.store(P::NAME, self.context.stream.id(), slot, due).await? {
            self.progress.must_refresh = true;
            let now = self.context.table.journal.host().now();
            if slot.due().is_some_and(|theirs| self.progress.take_over_entry(theirs, now)) {
                self.fold = None;
            }
            return Err(Error::Unavailable("another writer changed the due entry".to_owned()).into());
        }
        Ok(())
    }
}
