//! Brings an actor's fold to the head, with the per-event hook and its effects.

use std::time::Duration;

use everturn_base::{
    Author, Era, Event, Offset, Recorded, Reducer, StoredEvent, StreamId, limits, system::Removed,
};
use everturn_fleet::InterestSet;
use everturn_journal::{Append, Error, Folded, Outcome, TAIL_WORTH_SAVING, report_skip};
use serde::{Deserialize, Serialize};

use super::{Actor, actor::Halt, deliveries::Delivery};
use crate::{Consumed, Effects, Processor, effects::Blocking, obligations::Ledger, spans::EndedSpan};

/// A fold that is this far past its checkpoint is saved at once.
const LONG_TAIL: u64 = 512;
pub(super) const FRESH: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub(super) struct Fold<P: Processor> {
    pub folded: Folded<P::State>,
    pub ledger: Ledger,
    pub is_born: bool,
    /// This is the offset of the last imported event. Imported events precede all others.
    pub imported_through: Offset,
    /// This is the last event's cause era, which the processor's next events inherit.
    pub cause_era: Option<Era>,
    /// This is the offset of the last event that came from a backup, or that is an input which such an event led
    /// to.
    pub restored_through: Offset,
    /// This describes the events that were folded.
    signature: String,
    /// When the fold was saved, the hook had run for these interests, from after this offset to the fold's.
    hooked: (InterestSet, Offset),
    #[serde(skip)]
    saved_at: Offset,
}

impl<P: Processor> Fold<P> {
    pub fn offset(&self) -> Offset {
        self.folded.position()
    }

    /// Returns whether the stream holds only imported events, in which case nothing is owed for its state.
    pub fn is_imported(&self) -> bool {
        self.imported_through > Offset::ZERO && self.imported_through >= self.offset()
    }

    fn follow_lineage(&mut self, event: &StoredEvent, era: Era) {
        let (written_in, cause_era) = (event.lineage.written_in(), event.lineage.caused_in());
        self.cause_era = Some(cause_era);
        if event.lineage.is_imported {
            self.imported_through = event.position();
        }
        if written_in < era || (cause_era < era && !matches!(event.author, Author::Processor(_))) {
            self.restored_through = event.position();
        }
    }
}

impl<P: Processor> Actor<P> {
    pub(super) async fn catch_up(&mut self) -> Result<(), Halt> {
        let stream = self.context.stream.clone();
        let head = if self.progress.must_refresh { stream.refresh().await? } else { stream.head().await? };
        self.progress.must_refresh = head.position() < self.progress.through;
        if self.progress.must_refresh {
            return Err(Error::Unavailable("the head is behind what was delivered".to_owned()).into());
        }

        // While the fold is taken, a panic leaves none, and the next try starts afresh.
        let mut fold = match self.fold.take() {
            Some(fold) => fold,
            None => Box::pin(self.load(head.position())).await?,
        };
        let folding = self.fold_until(&mut fold, head.position()).await;
        self.fold = Some(fold);
        self.count_memory();
        folding?;
        self.save_checkpoint(LONG_TAIL).await;
        Ok(())
    }

    async fn load(&mut self, head: Offset) -> Result<Fold<P>, Halt> {
        self.blocking.clear();
        let signature = self.kinds.signature();
        let saved: Option<Fold<P>> = if head.get() >= TAIL_WORTH_SAVING {
            self.context.stream.load_checkpoint(&self.checkpoint_name(), P::State::VERSION).await?
        } else {
            None
        };
        let (position, interests) = (self.progress.position, self.progress.interests());
        let skips_no_hook = |saved: &Fold<P>| {
            saved.offset() <= position || (saved.hooked.0 == *interests && saved.hooked.1 <= position)
        };
        let is_usable =
            |saved: &Fold<P>| saved.signature == signature && saved.offset() <= head && skips_no_hook(saved);
        Ok(match saved.filter(is_usable) {
            Some(saved) => {
                self.context.footprint.measure(&saved);
                self.progress.position = self.progress.position.max(saved.offset());
                Fold { saved_at: saved.offset(), ..saved }
            }
            None => Fold {
                folded: Folded::default(),
                ledger: Ledger::default(),
                is_born: false,
                imported_through: Offset::ZERO,
                cause_era: None,
                restored_through: Offset::ZERO,
                signature,
                hooked: Default::default(),
                saved_at: Offset::ZERO,
            },
        })
    }

    async fn fold_until(&mut self, fold: &mut Fold<P>, head: Offset) -> Result<(), Halt> {
        self.finish_blocking(fold).await?;
        while fold.offset() < head {
            for event in self.context.stream.read(fold.offset().get(), limits::PAGE_ITEMS).await? {
                let spans = self.apply(fold, &event);
                if !spans.is_empty() {
                    Box::pin(self.send_spans(spans, &event, fold.folded.incarnation)).await;
                }
                if self.context.table.settings.reloads_states {
                    fold.folded.state = crate::reloaded(&fold.folded.state);
                }
                self.finish_blocking(fold).await?;
            }
            // A long stream must not keep the thread from the others.
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    /// Folds an event, runs the hook if it is due, and returns the spans that the event has ended.
    fn apply(&mut self, fold: &mut Fold<P>, event: &StoredEvent) -> Vec<EndedSpan> {
        let stream = self.context.stream.id().clone();
        self.context.footprint.add(event);
        if event.event_type == Removed::TYPE {
            (fold.ledger, fold.is_born) = (Ledger::default(), false);
            if self.attempts.forget_before(event.position()) {
                // They may have streamed output since the purge.
                self.blocking.push_back(Ok(Blocking::PurgeLeftovers));
            }
        }
        fold.follow_lineage(event, self.context.stream.journal().layout().era);
        fold.is_born |= P::BIRTH.is_none_or(|birth| birth == event.event_type);
        if let Err(skip) = fold.ledger.apply(&*self.processor, &self.kinds, event) {
            report_skip(&stream, event, &skip);
        }
        self.observations.latest_event_at = event.time;
        let recorded = fold.folded.apply(&stream, event);
        self.deliveries.trace = self.trace_following(event, recorded.as_ref());
        let spans = recorded.as_ref().map(|recorded| self.observe(fold, event, recorded)).unwrap_or_default();
        if event.position() > self.progress.position && !self.context.mailbox.is_leaving() {
            self.run_hook(fold, &stream, event, recorded);
        }
        spans
    }

    fn run_hook(
        &mut self,
        fold: &Fold<P>,
        stream: &StreamId,
        event: &StoredEvent,
        recorded: Option<Recorded<Consumed<P>>>,
    ) {
        if recorded.is_some() || self.kinds.find(&event.event_type).is_some() {
            self.deliveries.note(event);
        }
        self.allowance.credit::<P>(event);
        let Some(recorded) = recorded.filter(|_| fold.is_born && !event.lineage.is_imported) else { return };
        if self.progress.predates_interest(&self.context.stream, event) {
            return;
        }
        let mut effects = Effects::new(stream, event);
        self.processor.on_event(&fold.folded.state, &recorded, &mut effects);
        self.deliveries.traced_under = effects.traced_under;
        self.blocking.extend(effects.blocking);
        if self.context.host().now().since(event.time) < FRESH {
            for (lane, job) in effects.background {
                self.background.submit(lane, job, &self.processor, &self.context);
            }
        }
    }

    async fn finish_blocking(&mut self, fold: &Fold<P>) -> Result<(), Halt> {
        if self.context.mailbox.is_leaving() {
            // The new owner runs the hook again, from the cursor.
            self.blocking.clear();
            return Ok(());
        }
        if !self.blocking.is_empty() {
            Box::pin(self.carry_out_all(fold)).await?;
        }
        self.progress.position = self.progress.position.max(fold.offset());
        Ok(())
    }

    async fn carry_out_all(&mut self, fold: &Fold<P>) -> Result<(), Halt> {
        let mut delivery = self.delivery_for_effects(fold.offset()).await?;
        let mut carried = Ok(());
        while let Some(effect) = self.blocking.front().cloned() {
            carried = self.carry_out(effect?, fold, &mut delivery).await;
            if carried.is_err() {
                break;
            }
            self.blocking.pop_front();
        }
        self.end_delivery(delivery);
        carried
    }

    async fn carry_out(
        &mut self,
        effect: Blocking,
        fold: &Fold<P>,
        delivery: &mut Delivery,
    ) -> Result<(), Halt> {
        let (incarnation, cause_era, trace) =
            (Some(fold.folded.incarnation), fold.cause_era, delivery.trace.clone());
        let (types, outcome) = match effect {
            Blocking::Emit(event) => {
                self.allowance.check(1)?;
                let append = Append { incarnation, cause_era, trace, ..Append::of([event]) };
                let (types, outcome) = (Delivery::types_of(&append.events), self.append(append).await?);
                if outcome == Outcome::Removed {
                    // A post that follows could reach a dependent of which the removal knew nothing.
                    self.blocking.clear();
                }
                self.allowance.spend(usize::from(matches!(outcome, Outcome::Committed(_))));
                (types, outcome)
            }
            Blocking::Post { target, event } => {
                let post = Append { cause_era, trace, ..Append::of([event]) };
                (Delivery::types_of(&post.events), self.cross_post(&target, post, fold.offset()).await?)
            }
            Blocking::Discard(blob) => return Ok(self.context.stream.discard_blob(&blob).await?),
            Blocking::Purge => return Ok(self.context.stream.purge_removed().await?),
            Blocking::PurgeLeftovers => return Ok(self.context.stream.purge_leftovers().await?),
        };
        delivery.note(types, &outcome);
        if let Outcome::Conflict { winner, .. } = outcome {
            tracing::warn!(
                processor = P::NAME,
                key = winner.key,
                "a hook gave another body than before; the first one stays"
            );
        }
        Ok(())
    }

    /// Appends to another stream. The target is in another partition, whose epochs are not ours. The key makes
    /// that safe, except after a removal, which forgets keys: so a post that was caused before one is dropped.
    async fn cross_post(&mut self, target: &StreamId, post: Append, cause: Offset) -> Result<Outcome, Halt> {
        let target = self.context.table.journal.stream(target);
        loop {
            let incarnation = target.head().await?.incarnation;
            if target.was_removed_after(incarnation, &self.context.stream, cause.get()).await? {
                return Ok(Outcome::Removed);
            }
            self.context.fence.lease.held().await;
            let append = Append { incarnation: Some(incarnation), ..post.clone() };
            match target.append(append).await? {
                Outcome::Removed => {}
                outcome => return Ok(outcome),
            }
        }
    }

    pub(super) async fn checkpoint_before_sleep(&mut self) {
        self.save_checkpoint(TAIL_WORTH_SAVING).await;
        self.context.stream.clone().release().await;
    }

    async fn save_checkpoint(&mut self, least_tail: u64) {
        let (stream, position) = (&self.context.stream, self.progress.position);
        let is_due =
            |fold: &&mut Fold<P>| fold.offset() >= fold.saved_at + least_tail && fold.offset() <= position;
        let Some(fold) = self.fold.as_mut().filter(is_due) else { return };
        fold.hooked = (self.progress.interests().clone(), self.progress.hooked_after);
        fold.saved_at = fold.offset();
        let name = checkpoint_name::<P>(&self.context.table.domain.name);
        let saving = stream.save_checkpoint(&name, P::State::VERSION, fold.folded.incarnation, &*fold);
        if let Err(error) = Box::pin(saving).await {
            tracing::debug!(stream = %stream.id(), %error, "a checkpoint was not saved");
        }
    }

    fn checkpoint_name(&self) -> String {
        checkpoint_name::<P>(&self.context.table.domain.name)
    }
}

pub(crate) fn checkpoint_name<P: Processor>(domain: &str) -> String {
    format!("{domain}/{}", P::NAME)
}
