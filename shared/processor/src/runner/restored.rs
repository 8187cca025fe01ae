//! Work that may have been done already, in the time between a backup and its restore.

use everturn_base::limits;
use everturn_journal::{Append, Outcome};

use super::{Actor, actor::Halt, decide::unreadable, fold::Fold};
use crate::{Processor, obligations::after_restore, plan::Wishes};

impl<P: Processor> Actor<P> {
    /// Settles the dangerous requests as uncertain, before the processor can take one for unstarted.
    /// Says whether the stream has moved.
    pub(super) async fn settle_restored(&mut self, fold: &Fold<P>) -> Result<bool, Halt> {
        let (era, now) = (self.seat.stream.journal().layout().era, self.seat.host().now());
        let mut append = Append { expect_offset: Some(fold.offset()), ..Append::default() };
        for (id, open) in fold.ledger.0.iter().filter(|(_, open)| open.predates(era)) {
            let Some((kind, _)) = self.kinds.find(&open.request_type) else { continue };
            let terms = kind.terms(&self.processor, &open.request).map_err(unreadable)?;
            if let Some(outcome) = after_restore(open, &terms, now) {
                append.events.push(kind.settled(*id, open, outcome)?);
                append.cause_era = open.lineage.map(|lineage| lineage.cause_era);
            }
        }
        append.events.truncate(limits::EVENTS_PER_COMMIT);
        if append.events.is_empty() {
            return Ok(false);
        }
        match self.append(append).await? {
            Outcome::Duplicate(_) | Outcome::Conflict { .. } => self.check_settlement_is_news(fold).await?,
            _ => {}
        }
        Ok(true)
    }

    /// The era that a decision follows from, if a restore has ended it. A timer that rang since is a new cause.
    pub(super) async fn ended_era_of(
        &mut self,
        fold: &Fold<P>,
        wishes: &Wishes,
    ) -> Result<Option<u64>, Halt> {
        let layout = self.seat.stream.journal().layout();
        let has_rung = wishes.rung.is_some_and(|time| time > layout.restored_at());
        if fold.restored_through == 0 || wishes.is_new_work || has_rung {
            return Ok(None);
        }
        let cause = match wishes.cause {
            Some(offset) => self.seat.stream.event_at(offset).await?,
            None => None,
        };
        Ok(cause.map(|cause| cause.lineage.cause_era).or(fold.cause_era).filter(|era| *era < layout.era))
    }
}
