//! Bringing an actor's fold to the head, with the per-event hook and its effects.

use std::time::Duration;

use everturn_base::{
    Author, Event, Lineage, Reducer, StoredEvent, StreamId, Timestamp, limits, system::Removed,
};
use everturn_journal::{Append, Error, Folded, Outcome, TAIL_WORTH_SAVING, report_skip};
use everturn_telemetry::current_trace;
use serde::{Deserialize, Serialize};
use tracing::Instrument;

use super::{Actor, actor::Halt};
use crate::{Effects, Processor, effects::Blocking, obligations::Ledger};

/// A fold that is this far past its checkpoint is saved at once.
const LONG_TAIL: u64 = 512;
const FRESH: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub(super) struct Fold<P: Processor> {
    pub folded: Folded<P::State>,
    pub ledger: Ledger,
    pub is_born: bool,
    /// The last event that was imported. They precede all others.
    pub imported_through: u64,
    /// Of the last event. What the processor appends next goes on with it.
    pub cause_era: Option<u64>,
    /// The last event that came from a backup, or that is an input which such an event led to.
    pub restored_through: u64,
    /// What the ledger and `is_born` were folded for.
    contract: (Vec<String>, Option<String>),
    #[serde(skip)]
    saved_at: u64,
}

impl<P: Processor> Fold<P> {
    pub fn offset(&self) -> u64 {
        self.folded.offset
    }

    /// Nothing has followed an import, so nothing is owed for the state.
    pub fn is_imported(&self) -> bool {
        self.imported_through > 0 && self.imported_through >= self.offset()
    }

    fn follow_lineage(&mut self, event: &StoredEvent, era: u64) {
        let Lineage { era: written_in, cause_era, is_imported } = event.lineage;
        self.cause_era = Some(cause_era);
        if is_imported {
            self.imported_through = event.offset;
        }
        if written_in < era || (cause_era < era && !matches!(event.author, Author::Processor(_))) {
            self.restored_through = event.offset;
        }
    }
}

impl<P: Processor> Actor<P> {
    pub(super) async fn catch_up(&mut self) -> Result<(), Halt> {
        let stream = self.seat.stream.clone();
        let head = if self.must_refresh { stream.refresh().await? } else { stream.head().await? };
        self.must_refresh = head.offset < self.through;
        if self.must_refresh {
            return Err(Error::Unavailable("the head is behind what was delivered".to_owned()).into());
        }
        if self.may_predate_activation {
            self.position = self.position.max(stream.offset_at(self.seat.activation()).await?);
            self.may_predate_activation = false;
        }
        // While the fold is taken, a panic leaves none, and the next try starts afresh.
        let mut fold = match self.fold.take() {
            Some(fold) => fold,
            None => Box::pin(self.load(head.offset)).await?,
        };
        let folding = self.fold_until(&mut fold, head.offset).await;
        self.fold = Some(fold);
        folding?;
        self.save_checkpoint(LONG_TAIL).await;
        Ok(())
    }

    async fn load(&mut self, head: u64) -> Result<Fold<P>, Halt> {
        self.blocking.clear();
        let contract = (self.kinds.signature(), P::BIRTH.map(str::to_owned));
        let saved: Option<Fold<P>> = match head >= TAIL_WORTH_SAVING {
            true => self.seat.stream.load_checkpoint(&self.checkpoint_name(), P::State::VERSION).await?,
            false => None,
        };
        Ok(match saved.filter(|saved| saved.contract == contract && saved.offset() <= head) {
            Some(saved) => {
                // A checkpoint is written only where the hook's effects are done.
                self.position = self.position.max(saved.offset());
                Fold { saved_at: saved.offset(), ..saved }
            }
            None => Fold {
                folded: Folded::default(),
                ledger: Ledger::default(),
                is_born: false,
                imported_through: 0,
                cause_era: None,
                restored_through: 0,
                contract,
                saved_at: 0,
            },
        })
    }

    async fn fold_until(&mut self, fold: &mut Fold<P>, head: u64) -> Result<(), Halt> {
        self.finish_blocking(fold).await?;
        while fold.offset() < head {
            for event in self.seat.stream.read(fold.offset(), limits::PAGE_ITEMS).await? {
                self.apply(fold, &event);
                self.finish_blocking(fold).await?;
            }
            // A long stream must not keep the thread from the others.
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    fn apply(&mut self, fold: &mut Fold<P>, event: &StoredEvent) {
        let stream = self.seat.stream.id().clone();
        if event.event_type == Removed::TYPE {
            (fold.ledger, fold.is_born) = (Ledger::default(), false);
            if self.attempts.forget_before(event.offset) {
                // They may have streamed output since the purge.
                self.blocking.push_back(Ok(Blocking::Purge));
            }
        }
        fold.follow_lineage(event, self.seat.stream.journal().layout().era);
        fold.is_born |= P::BIRTH.is_none_or(|birth| birth == event.event_type);
        if let Err(skip) = fold.ledger.apply(&*self.processor, &self.kinds, event) {
            report_skip(&stream, event, &skip);
        }
        self.trace.clone_from(&event.trace);
        self.latest_event_at = event.time;
        let recorded = fold.folded.apply(&stream, event);
        if event.offset <= self.position || self.seat.mailbox.is_leaving() {
            return;
        }
        // A new processor that reads all history adds no span to the traces of long ago.
        let is_fresh = self.seat.host().now().since(event.time) < FRESH;
        if is_fresh {
            self.note_delivery(event);
        }
        if !matches!(event.author, Author::Processor(_)) {
            self.allowance.credit_input();
        }
        let Some(recorded) = recorded.filter(|_| fold.is_born && !event.lineage.is_imported) else { return };
        let mut effects = Effects::new(&stream, event);
        self.processor.on_event(&fold.folded.state, &recorded, &mut effects);
        self.blocking.extend(effects.blocking);
        if is_fresh {
            for (lane, job) in effects.background {
                self.background.submit(lane, job, &self.processor, &self.seat);
            }
        }
    }

    async fn finish_blocking(&mut self, fold: &Fold<P>) -> Result<(), Halt> {
        if self.seat.mailbox.is_leaving() {
            // The new owner runs the hook again, from the cursor.
            self.blocking.clear();
            return Ok(());
        }
        while let Some(effect) = self.blocking.front().cloned() {
            let span = self.processing(self.trace.as_ref());
            Box::pin(self.carry_out(effect?, fold).instrument(span)).await?;
            self.blocking.pop_front();
        }
        self.position = self.position.max(fold.offset());
        Ok(())
    }

    async fn carry_out(&mut self, effect: Blocking, fold: &Fold<P>) -> Result<(), Halt> {
        let (incarnation, cause_era) = (Some(fold.folded.incarnation), fold.cause_era);
        let outcome = match effect {
            Blocking::Emit(event) => {
                self.allowance.check(1)?;
                let outcome = self.append(Append { incarnation, cause_era, ..Append::of([event]) }).await?;
                if outcome == Outcome::Removed {
                    // A post that follows could reach a dependent of which the removal knew nothing.
                    self.blocking.clear();
                }
                self.allowance.spend(usize::from(matches!(outcome, Outcome::Committed(_))));
                outcome
            }
            Blocking::Post { target, event, caused_at } => {
                self.cross_post(&target, Append { cause_era, ..Append::of([event]) }, caused_at).await?
            }
            Blocking::Discard(blob) => return Ok(self.seat.stream.discard_blob(&blob).await?),
            Blocking::Purge => return Ok(self.seat.stream.purge_removed().await?),
        };
        if let Outcome::Conflict { winner, .. } = outcome {
            tracing::warn!(
                processor = P::NAME,
                key = winner.key,
                "a hook gave another body than before; the first one stays"
            );
        }
        Ok(())
    }

    /// The target is in another partition, whose epochs are not ours. The key makes that safe, except
    /// after a removal, which forgets keys: so a post that was caused before one is dropped.
    async fn cross_post(
        &mut self,
        target: &StreamId,
        post: Append,
        caused_at: Timestamp,
    ) -> Result<Outcome, Halt> {
        let target = self.seat.roster.journal.stream(target);
        loop {
            let incarnation = target.head().await?.incarnation;
            if target.event_at(incarnation).await?.is_some_and(|tombstone| tombstone.time > caused_at) {
                return Ok(Outcome::Removed);
            }
            self.seat.fence.lease.held().await;
            let append = Append { incarnation: Some(incarnation), trace: current_trace(), ..post.clone() };
            match target.append(append).await? {
                Outcome::Removed => {}
                outcome => return Ok(outcome),
            }
        }
    }

    pub(super) async fn checkpoint_before_sleep(&mut self) {
        self.save_checkpoint(TAIL_WORTH_SAVING).await;
        self.seat.stream.clone().release().await;
    }

    async fn save_checkpoint(&mut self, least_tail: u64) {
        let is_due =
            |fold: &&Fold<P>| fold.offset() >= fold.saved_at + least_tail && fold.offset() <= self.position;
        let Some(fold) = self.fold.as_ref().filter(is_due) else { return };
        let (stream, name) = (&self.seat.stream, self.checkpoint_name());
        if let Err(error) =
            Box::pin(stream.save_checkpoint(&name, P::State::VERSION, fold.folded.incarnation, fold)).await
        {
            tracing::debug!(stream = %stream.id(), %error, "a checkpoint was not saved");
        }
        if let Some(fold) = &mut self.fold {
            fold.saved_at = fold.offset();
        }
    }

    fn checkpoint_name(&self) -> String {
        checkpoint_name::<P>(&self.seat.roster.domain.name)
    }
}

pub(crate) fn checkpoint_name<P: Processor>(domain: &str) -> String {
    format!("{domain}/{}", P::NAME)
}
