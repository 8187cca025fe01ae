//! Handles work that may have been done already, in the time between a backup and its restore.

use everturn_base::{Era, Offset, limits};
use everturn_journal::{Append, Outcome};

use super::{Actor, actor::Halt, decide::unreadable, fold::Fold};
use crate::{Processor, obligations::after_restore, plan::PlanOutput};

impl<P: Processor> Actor<P> {
    /// Settles the dangerous requests as uncertain, before the processor can take one for unstarted. Returns
    /// whether the stream has moved.
    pub(super) async fn settle_restored(&mut self, fold: &Fold<P>) -> Result<bool, Halt> {
        let (era, now) = (self.context.stream.journal().layout().era, self.context.host().now());
        let mut append = Append { expect_offset: Some(fold.offset().get()), ..Append::default() };
        for (id, open) in fold.ledger.0.iter().filter(|(_, open)| open.predates(era)) {
            let Some((kind, _)) = self.kinds.find(&open.request_type) else { continue };
            let terms = kind.terms(&self.processor, &open.request).map_err(unreadable)?;
            if let Some(outcome) = after_restore(open, &terms, now) {
                append.events.push(kind.settled(*id, open, outcome)?);
                append.cause_era = open.lineage.map(|lineage| lineage.caused_in());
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

    /// Returns the era that a decision follows from, if a restore has ended it. A timer that has elapsed since is
    /// a new cause.
    pub(super) async fn ended_era_of(
        &mut self,
        fold: &Fold<P>,
        planned: &PlanOutput,
    ) -> Result<Option<Era>, Halt> {
        let layout = self.context.stream.journal().layout();
        let has_timer_elapsed = planned.elapsed_timer.is_some_and(|time| time > layout.restored_at());
        if fold.restored_through == Offset::ZERO || planned.is_new_work || has_timer_elapsed {
            return Ok(None);
        }
        let cause = match planned.cause {
            Some(offset) => self.context.stream.event_at(offset.get()).await?,
            None => None,
        };
        Ok(cause.map(|cause| cause.lineage.caused_in()).or(fold.cause_era).filter(|era| *era < layout.era))
    }
}
