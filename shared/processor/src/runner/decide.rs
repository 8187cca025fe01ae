//! Decides what to do once the fold is at the head. It reconciles, and then moves each open obligation on.

use everturn_base::{Era, Invalid, TraceContext, limits, obligation::Outcome as Settlement};
use everturn_fleet::{Features, LEASE, RENEWAL, Waiting};
use everturn_journal::{Append, Error, NewEvent, Outcome, stored_text};
use futures::future::try_join_all;

use super::{
    Actor,
    actor::{Halt, Owed},
    attempts::Starting,
    deliveries::Delivery,
    fold::Fold,
};
use crate::{
    Plan, Processor, Recovery,
    obligations::{Kind, Launch, Open, Step, abort_reason, next_step},
    plan::{PlanOutput, Resolved},
};

/// A plan may want hundreds of definitions, and each is a round trip to the broker.
const LOOKUPS_AT_ONCE: usize = 64;

/// Events that hold only if the stream has not moved.
#[derive(Default)]
struct Decision {
    events: Vec<NewEvent>,
    /// The attempts to launch once their `started` events are committed.
    starts: Vec<Starting>,
    /// This many of the events count against the allowance. The runner's own are bounded by their terms, and
    /// settlements by their requests.
    planned: usize,
    /// This is the trace of the first request that the decision moves on.
    trace: Option<TraceContext>,
    cause_era: Option<Era>,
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
        let mut planned = self.reconcile(fold, resolved).await?;
        self.observations.open = self.count_open(&fold.ledger, &planned.held);
        let (mut owed, mut decision) = (Owed::default(), Decision::default());
        if let Some(time) = planned.wake {
            owed.wake_at(time, Waiting::Timer);
        }
        decision.cause_era = self.ended_era_of(fold, &planned).await?;
        self.attempts.forget_settled(&fold.ledger);
        self.attempts.stop_wanting_permit();
        if planned.events.is_empty() || self.context.mailbox.is_leaving() {
            self.review_obligations(fold, &planned, &mut owed, &mut decision).await?;
        } else {
            self.take_planned(fold, &mut planned, &mut decision)?;
        }
        if planned.is_suspended {
            owed.wait_for_lifting(self.context.host().now());
        }
        if decision.events.is_empty() {
            self.attempts.drop_spare_permit();
            return Ok((!self.attempts.has_endings()).then_some(owed));
        }
        let delivery = self.delivery_for_decision(&planned, decision.trace.take(), fold.offset()).await?;
        self.commit(fold, decision, delivery).await?;
        Ok(None)
    }

    async fn reconcile(&mut self, fold: &Fold<P>, resolved: &mut Resolved) -> Result<PlanOutput, Halt> {
        let id = self.context.stream.id().clone();
        let mut is_suspended = false;
        loop {
            let mut plan = Plan::new(self.context.host().now(), &id, resolved, self.attempts.running_ids());
            (plan.restored_through, plan.imported_through) = (fold.restored_through, fold.imported_through);
            plan.planned.is_suspended = is_suspended;
            if fold.is_born {
                self.processor.reconcile(&fold.folded.state, &mut plan);
            }
            let Plan { planned, kept, mut offers, .. } = plan;
            if planned.wanted.is_empty() {
                // Few projects are suspended, so a plan is first made as if this one were not, and is then checked.
                if let Some(check) = planned.suspension_check.filter(|_| !is_suspended)
                    && check(self.context.table.journal.clone(), id.project().to_owned()).await?
                {
                    self.context.table.watch_suspension(id.project(), check);
                    is_suspended = true;
                    continue;
                }
                if !self.context.mailbox.is_leaving() {
                    self.kept.align(kept, &self.processor, &self.context, fold.folded.incarnation());
                    // A `due` entry waits for one thing, and the end of a suspension must not be missed.
                    offers.retain(|_| !is_suspended);
                    self.context.align_offers(offers, &*self.processor);
                }
                return Ok(planned);
            }
            for batch in planned.wanted.chunks(LOOKUPS_AT_ONCE) {
                let mut lookups = Vec::with_capacity(batch.len());
                for (wanted, resolve) in batch {
                    lookups.push(resolve(
                        self.context.table.journal.clone(),
                        id.project().to_owned(),
                        wanted.clone(),
                    ));
                }
                for ((wanted, _), found) in batch.iter().zip(try_join_all(lookups).await?) {
                    resolved.insert(wanted.clone(), found);
                }
            }
        }
    }

    fn take_planned(
        &mut self,
        fold: &Fold<P>,
        planned: &mut PlanOutput,
        decision: &mut Decision,
    ) -> Result<(), Halt> {
        // A request that follows from before a restore is judged before it starts.
        let may_start = decision.cause_era.is_none();
        // Settlements do not depend on one another, so those that do not fit are left to the next plan.
        if planned.events.iter().all(|(event, _)| event.as_ref().is_ok_and(is_settlement)) {
            planned.events.truncate(limits::EVENTS_PER_COMMIT);
        }
        for (event, starts_at_once) in planned.events.drain(..) {
            let event = event?;
            decision.planned += usize::from(!is_settlement(&event));
            let open = Open { request_type: event.event_type.clone(), ..Open::default() };
            decision.events.push(event);
            if starts_at_once && may_start {
                self.try_start((fold.offset() + decision.events.len() as u64).get(), &open, decision)?;
            }
        }
        Ok(())
    }

    async fn review_obligations(
        &mut self,
        fold: &Fold<P>,
        planned: &PlanOutput,
        owed: &mut Owed,
        decision: &mut Decision,
    ) -> Result<(), Halt> {
        let (kinds, now) = (self.kinds.clone(), self.context.host().now());
        for (id, open) in &fold.ledger.0 {
            let Some((kind, _)) = kinds.find(&open.request_type) else { continue };
            let terms = kind.terms(&self.processor, &open.request).map_err(unreadable)?;
            let is_cancelled = planned.cancelled.contains(id);
            if let Some(output) = self.attempts.output_of(*id) {
                // An attempt that is harmless to repeat can simply be aborted.
                let is_over =
                    terms.recovery != Recovery::Repeat && (is_cancelled || now >= open.expires_at(&terms));
                if (is_over || self.context.mailbox.is_leaving())
                    && self.attempts.give_back(*id, kind, now)?
                {
                    continue;
                }
                match abort_reason(open, &terms, now, is_cancelled, || output.text()) {
                    Some(outcome) => self.attempts.abort(*id, kind.settled(*id, open, outcome)?),
                    None => owed.wake_at(open.expires_at(&terms), Waiting::Attempt),
                }
                continue;
            }
            if self.context.mailbox.is_leaving() || decision.events.len() == limits::EVENTS_PER_COMMIT {
                continue;
            }
            if decision.events.is_empty() {
                decision.trace.clone_from(&open.trace);
            }
            match next_step(open, &terms, now, is_cancelled, planned.held.contains(id)) {
                Step::Start if self.awaits_another_build(kind, open)? => {
                    owed.wake_at(now + RENEWAL, Waiting::NewerBuild);
                }
                Step::Start if self.try_start(*id, open, decision)? => {}
                Step::Start => {
                    owed.now = Some(Waiting::Capacity);
                    owed.wake_at(open.expires_at(&terms), Waiting::Capacity);
                }
                Step::Wait(until, waiting) => owed.wake_at(until, waiting),
                Step::Settle(outcome) => decision.events.push(kind.settled(*id, open, outcome)?),
                Step::Cancel => {
                    let output = match open.started_at {
                        Some(_) => stored_text(&self.context.stream.live(*id, open.attempt))
                            .await
                            .unwrap_or_default(),
                        None => String::new(),
                    };
                    decision.events.push(kind.settled(*id, open, Settlement::Cancelled { output })?);
                }
            }
        }
        Ok(())
    }

    /// Returns whether the request needs a feature that this build lacks and another has. A build may declare a
    /// feature just before its first heartbeat, so a new request is given one lease for that to appear.
    fn awaits_another_build(&self, kind: &Kind<P>, open: &Open) -> Result<bool, Halt> {
        let Some(feature) = kind.needs(&self.processor, &open.request).map_err(unreadable)? else {
            return Ok(false);
        };
        let has_it =
            |features: &Features| features.get(P::NAME).is_some_and(|names| names.contains(&feature));
        let (table, is_new) = (&self.context.table, self.context.host().now() < open.requested_at + LEASE);
        Ok(!has_it(&table.own_features) && (is_new || has_it(&table.fleet_features.lock())))
    }

    /// Adds a `started` event to the decision, if there is room for another attempt.
    fn try_start(&mut self, id: u64, open: &Open, decision: &mut Decision) -> Result<bool, Halt> {
        let Some((kind, _)) = self.kinds.find(&open.request_type) else { return Ok(false) };
        let permit = self.attempts.permit(&self.context, decision.starts.len());
        let Some(permit) = permit.filter(|_| self.context.mailbox.begin_work()) else { return Ok(false) };
        let attempt = open.attempt + 1;
        decision.events.push(kind.started(id, attempt)?);
        decision.starts.push(Starting { id, request_type: open.request_type.clone(), attempt, permit });
        Ok(true)
    }

    async fn commit(
        &mut self,
        fold: &Fold<P>,
        Decision { events, starts, planned, cause_era, .. }: Decision,
        mut delivery: Delivery,
    ) -> Result<(), Halt> {
        self.allowance.check(planned)?;
        let (types, trace) = (Delivery::types_of(&events), delivery.trace.clone());
        let append =
            Append { expect_offset: Some(fold.offset().get()), cause_era, trace, ..Append::of(events) };
        let outcome = self.append(append).await?;
        delivery.note(types, &outcome);
        self.end_delivery(delivery);
        match outcome {
            Outcome::Committed(_) => self.allowance.spend(planned),
            Outcome::Duplicate(_) | Outcome::Conflict { .. } => {
                return self.check_settlement_is_news(fold).await;
            }
            _ => return Ok(()),
        }
        self.attempts.starting.extend(starts);
        Ok(())
    }

    /// Handles a settlement whose key is taken. If no new event explains that, the ledger could not read the event
    /// that took the key.
    pub(super) async fn check_settlement_is_news(&mut self, fold: &Fold<P>) -> Result<(), Halt> {
        if self.context.stream.head().await?.position() == fold.offset() {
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
            let (mailbox, slot) = (self.context.mailbox.clone(), self.attempts.slot_for(permit));
            let launch = Launch {
                processor: self.processor.clone(),
                state: fold.folded.state.clone(),
                stream: self.context.stream.clone(),
                fence: self.context.fence.clone(),
                is_leaving: Box::new(move || mailbox.is_leaving()),
                id,
                incarnation: fold.folded.incarnation(),
                open: open.clone(),
                terms,
                slot: slot.clone(),
            };
            let running = kind.launch(launch).map_err(unreadable)?;
            self.attempts.launch(
                &self.context,
                (id, fold.folded.incarnation()),
                open.clone(),
                terms,
                running,
                slot,
            );
        }
        Ok(())
    }
}

/// Returns whether a planned event is a settlement. Of a plan's events, only settlements have a key.
fn is_settlement(event: &NewEvent) -> bool {
    event.key.is_some()
}

pub(super) fn unreadable(error: serde_json::Error) -> Error {
    Invalid::new("request", error.to_string()).into()
}
