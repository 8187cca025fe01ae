//! The at-head pass: reconcile, then move each open obligation on.

use everturn_base::{Invalid, TraceContext, limits, obligation::Outcome as Settlement};
use everturn_fleet::Waiting;
use everturn_journal::{Append, Error, NewEvent, Outcome};
use everturn_output::stored_text;
use tracing::Instrument;

use super::{
    Actor,
    actor::{Halt, Owed},
    attempts::Starting,
    fold::Fold,
};
use crate::{
    Plan, Processor,
    obligations::{Launch, Open, Step, abort_reason, next_step},
    plan::{Resolved, Wishes},
};

/// Events that hold only if the stream has not moved.
#[derive(Default)]
struct Decision {
    events: Vec<NewEvent>,
    /// The attempts to launch once their `started` events are committed.
    starts: Vec<Starting>,
    /// How many of the events the processor asked for. The runner's own are bounded by their terms.
    wished: usize,
    /// Of the first request that it moves on.
    trace: Option<TraceContext>,
    cause_era: Option<u64>,
}

impl<P: Processor> Actor<P> {
    /// Returns what is owed once there is nothing more to append.
    pub(super) async fn decide(&mut self, resolved: &mut Resolved) -> Result<Option<Owed>, Halt> {
        let Some(fold) = self.fold.take() else { return Ok(None) };
        let decided = self.decide_on(&fold, resolved).await;
        self.fold = Some(fold);
        decided
    }

    async fn decide_on(&mut self, fold: &Fold<P>, resolved: &mut Resolved) -> Result<Option<Owed>, Halt> {
        self.launch_committed(fold)?;
        if fold.is_imported() {
            return Ok(Some(Owed::default()));
        }
        if self.settle_restored(fold).await? {
            return Ok(None);
        }
        let mut wishes = self.reconcile(fold, resolved).await?;
        self.open = self.tally(&fold.ledger, &wishes.held);
        let (mut owed, mut decision) = (Owed::default(), Decision::default());
        if let Some(time) = wishes.wake {
            owed.wake_at(time, Waiting::Timer);
        }
        decision.cause_era = self.ended_era_of(fold, &wishes).await?;
        self.attempts.forget_settled(&fold.ledger);
        self.attempts.stop_wanting_permit();
        if wishes.events.is_empty() || self.seat.mailbox.is_leaving() {
            self.review_obligations(fold, &wishes, &mut owed, &mut decision).await?;
        } else {
            self.take_wishes(fold, &mut wishes, &mut decision)?;
        }
        if decision.events.is_empty() {
            self.attempts.drop_spare_permit();
            return Ok((!self.attempts.has_endings()).then_some(owed));
        }
        let trace = match wishes.cause {
            Some(offset) => self.seat.stream.event_at(offset).await?.and_then(|event| event.trace.clone()),
            None => decision.trace.take().or_else(|| self.trace.clone()),
        };
        let span = self.processing(trace.as_ref());
        self.commit(fold, decision).instrument(span).await?;
        Ok(None)
    }

    async fn reconcile(&mut self, fold: &Fold<P>, resolved: &mut Resolved) -> Result<Wishes, Halt> {
        let id = self.seat.stream.id().clone();
        loop {
            let mut plan = Plan::new(self.seat.host().now(), &id, resolved, self.attempts.running_ids());
            (plan.restored_through, plan.imported_through) = (fold.restored_through, fold.imported_through);
            if fold.is_born {
                self.processor.reconcile(&fold.folded.state, &mut plan);
            }
            let Plan { wishes, kept, .. } = plan;
            if wishes.wanted.is_empty() {
                if !self.seat.mailbox.is_leaving() {
                    self.kept.align(kept, &self.processor, &self.seat, fold.folded.incarnation);
                }
                return Ok(wishes);
            }
            for (wanted, resolve) in wishes.wanted {
                let found =
                    resolve(self.seat.roster.journal.clone(), id.project().to_owned(), wanted.clone())
                        .await?;
                resolved.insert(wanted, found);
            }
        }
    }

    fn take_wishes(
        &mut self,
        fold: &Fold<P>,
        wishes: &mut Wishes,
        decision: &mut Decision,
    ) -> Result<(), Halt> {
        // A request that follows from before a restore is judged before it starts.
        let may_start = decision.cause_era.is_none();
        for (event, starts_at_once) in wishes.events.drain(..) {
            let event = event?;
            let open = Open { request_type: event.event_type.clone(), ..Open::default() };
            decision.events.push(event);
            decision.wished += 1;
            if starts_at_once && may_start {
                self.try_start(fold.offset() + decision.events.len() as u64, &open, decision)?;
            }
        }
        Ok(())
    }

    async fn review_obligations(
        &mut self,
        fold: &Fold<P>,
        wishes: &Wishes,
        owed: &mut Owed,
        decision: &mut Decision,
    ) -> Result<(), Halt> {
        let (kinds, now) = (self.kinds.clone(), self.seat.host().now());
        for (id, open) in &fold.ledger.0 {
            let Some((kind, _)) = kinds.find(&open.request_type) else { continue };
            let terms = kind.terms(&self.processor, &open.request).map_err(unreadable)?;
            let is_cancelled = wishes.cancelled.contains(id);
            if let Some(output) = self.attempts.output_of(*id) {
                match abort_reason(open, &terms, now, is_cancelled, || output.text()) {
                    Some(outcome) => self.attempts.abort(*id, kind.settled(*id, open, outcome)?),
                    None => owed.wake_at(open.expires_at(&terms), Waiting::Attempt),
                }
                continue;
            }
            if self.seat.mailbox.is_leaving() || decision.events.len() == limits::EVENTS_PER_COMMIT {
                continue;
            }
            if decision.events.is_empty() {
                decision.trace.clone_from(&open.trace);
            }
            match next_step(open, &terms, now, is_cancelled, wishes.held.contains(id)) {
                Step::Start if self.try_start(*id, open, decision)? => {}
                Step::Start => {
                    owed.now = Some(Waiting::Capacity);
                    owed.wake_at(open.expires_at(&terms), Waiting::Capacity);
                }
                Step::Wait(until, waiting) => owed.wake_at(until, waiting),
                Step::Settle(outcome) => decision.events.push(kind.settled(*id, open, outcome)?),
                Step::Cancel => {
                    let output = match open.started_at {
                        Some(_) => {
                            stored_text(&self.seat.stream.live(*id, open.attempt)).await.unwrap_or_default()
                        }
                        None => String::new(),
                    };
                    decision.events.push(kind.settled(*id, open, Settlement::Cancelled { output })?);
                }
            }
        }
        Ok(())
    }

    /// Adds a `started` event to the decision, if there is room for another attempt.
    fn try_start(&mut self, id: u64, open: &Open, decision: &mut Decision) -> Result<bool, Halt> {
        let Some((kind, _)) = self.kinds.find(&open.request_type) else { return Ok(false) };
        let permit = self.attempts.permit(&self.seat.roster, decision.starts.len());
        let Some(permit) = permit.filter(|_| self.seat.mailbox.begin_work()) else { return Ok(false) };
        let attempt = open.attempt + 1;
        decision.events.push(kind.started(id, attempt)?);
        decision.starts.push(Starting { id, request_type: open.request_type.clone(), attempt, permit });
        Ok(true)
    }

    async fn commit(
        &mut self,
        fold: &Fold<P>,
        Decision { events, starts, wished, cause_era, .. }: Decision,
    ) -> Result<(), Halt> {
        self.allowance.check(wished)?;
        let append = Append { expect_offset: Some(fold.offset()), cause_era, ..Append::of(events) };
        match self.append(append).await? {
            Outcome::Committed(_) => self.allowance.spend(wished),
            Outcome::Duplicate(_) | Outcome::Conflict { .. } => {
                return self.check_settlement_is_news(fold).await;
            }
            _ => return Ok(()),
        }
        self.attempts.starting.extend(starts);
        Ok(())
    }

    /// A settlement's key is taken. Unless that is news, the ledger could not read what took it.
    pub(super) async fn check_settlement_is_news(&mut self, fold: &Fold<P>) -> Result<(), Halt> {
        if self.seat.stream.head().await?.offset == fold.offset() {
            return Err(Error::Damaged("a settlement's key belongs to an unreadable event".to_owned()).into());
        }
        Ok(())
    }

    /// Launches the attempts whose `started` events the fold has now taken in, so that they see them.
    fn launch_committed(&mut self, fold: &Fold<P>) -> Result<(), Halt> {
        while let Some(Starting { id, attempt, permit, .. }) = self.attempts.starting.pop_front() {
            let is_current = |open: &&Open| open.attempt == attempt && open.started_at.is_some();
            let Some(open) = fold.ledger.0.get(&id).filter(is_current) else { continue };
            let Some((kind, _)) = self.kinds.find(&open.request_type) else { continue };
            let terms = kind.terms(&self.processor, &open.request).map_err(unreadable)?;
            let mailbox = self.seat.mailbox.clone();
            let launch = Launch {
                processor: self.processor.clone(),
                state: fold.folded.state.clone(),
                stream: self.seat.stream.clone(),
                fence: self.seat.fence.clone(),
                is_leaving: Box::new(move || mailbox.is_leaving()),
                id,
                incarnation: fold.folded.incarnation,
                open: open.clone(),
                terms,
            };
            let running = kind.launch(launch).map_err(unreadable)?;
            self.attempts.launch(
                &self.seat,
                (id, fold.folded.incarnation),
                open.clone(),
                terms,
                running,
                permit,
            );
        }
        Ok(())
    }
}

pub(super) fn unreadable(error: serde_json::Error) -> Error {
    Invalid::new("request", error.to_string()).into()
}
