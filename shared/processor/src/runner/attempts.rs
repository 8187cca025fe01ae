//! Tracks the attempts that one actor has under way, and records how they ended.

use std::{
    collections::{BTreeMap, VecDeque},
    marker::PhantomData,
    panic::AssertUnwindSafe,
    sync::Arc,
};

use everturn_base::{
    Incarnation, Offset, Task, Timestamp, TraceContext,
    obligation::{AttemptFailed, Fault, Outcome},
};
use everturn_fleet::Waiting;
use everturn_journal::{Append, Error, NewEvent, Tap};
use everturn_telemetry::{current_trace, is_exporting};
use futures::{FutureExt, future::BoxFuture};
use tokio::sync::{Notify, mpsc};
use tracing::{Instrument, Span};

use super::{
    Actor, ActorContext,
    actor::{Halt, Owed},
    footprint::ATTEMPT_BYTES,
    observe::{attempt_span, record_ending},
};
use crate::{
    Failure, Processor, Recovery, Terms,
    attempt::Epilogue,
    obligations::{self, Ending, Kind, Ledger, NOT_BEGUN, Open, Verdict, abort_reason, verdict},
    slot::{AttemptPermit, HeldSlot, Slot},
};

/// This limit keeps one stream from taking all of a worker's attempts.
const MOST_A_STREAM: usize = 32;

/// An attempt whose `started` event is committed, or about to be.
pub(super) struct Starting {
    pub id: u64,
    pub request_type: String,
    pub attempt: u32,
    pub permit: AttemptPermit,
}

struct Running {
    open: Open,
    terms: Terms,
    incarnation: Incarnation,
    output: Tap,
    epilogue: Epilogue,
    trace: Option<TraceContext>,
    span: Span,
    _task: Task,
    slot: HeldSlot,
}

impl Running {
    fn end(self, id: u64, event: NewEvent, has_succeeded: bool) -> Unrecorded {
        self.output.close();
        let facts = self.epilogue.take(has_succeeded);
        Unrecorded {
            facts,
            epilogue: self.epilogue,
            event,
            id,
            open: self.open,
            incarnation: Some(self.incarnation),
            trace: self.trace,
            span: self.span,
        }
    }
}

/// An ending that is not in the journal yet. It is a fact, so it is sent until it is.
struct Unrecorded {
    /// What the attempt asked to have appended just before it.
    facts: Vec<NewEvent>,
    epilogue: Epilogue,
    event: NewEvent,
    id: u64,
    open: Open,
    incarnation: Option<Incarnation>,
    trace: Option<TraceContext>,
    /// The attempt's span lasts until its ending is stored.
    span: Span,
}

/// Giving up a result of this size or less would save too little room to be worth it.
const LARGE_RESULT_BYTES: usize = 8 * 1024;

/// A request's offset, and how its attempt ended.
type Ended = (u64, Ending);

struct QueuePlace {
    needs_memory: bool,
    granted: parking_lot::Mutex<BoxFuture<'static, AttemptPermit>>,
}

impl QueuePlace {
    fn new(context: &ActorContext, needs_memory: bool) -> Self {
        let (pool, stream) = (context.table.attempt_permits.clone(), context.stream.id().clone());
        let budget = context.host().budget().clone();
        let granted = async move {
            let project = stream.project();
            let memory = if needs_memory { Some(budget.admit(project, ATTEMPT_BYTES).await) } else { None };
            AttemptPermit::new(pool.acquire(project, 1).await, memory)
        };
        Self { needs_memory, granted: granted.boxed().into() }
    }
}

pub(super) struct Attempts {
    pub starting: VecDeque<Starting>,
    running: BTreeMap<u64, Running>,
    ended: VecDeque<Ended>,
    unrecorded: VecDeque<Unrecorded>,
    endings: (mpsc::UnboundedSender<Ended>, mpsc::UnboundedReceiver<Ended>),
    /// This is a place in the queue for permits. It is kept between passes, so that a busy stream does not lose
    /// it.
    queue_place: Option<QueuePlace>,
    wants_permit: bool,
    spare_permit: Option<AttemptPermit>,
    /// This is notified when an attempt begins or ceases to wait for another pool.
    waits_changed: Arc<Notify>,
    /// The table was last told that all the attempts wait for another pool.
    is_queued: bool,
}

impl Attempts {
    pub fn new() -> Self {
        Self {
            starting: VecDeque::new(),
            running: BTreeMap::new(),
            ended: VecDeque::new(),
            unrecorded: VecDeque::new(),
            endings: mpsc::unbounded_channel(),
            queue_place: None,
            wants_permit: false,
            spare_permit: None,
            waits_changed: Arc::default(),
            is_queued: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.starting.is_empty() && self.running.is_empty() && self.unrecorded.is_empty()
    }

    pub fn is_running(&self) -> bool {
        !self.running.is_empty()
    }

    pub fn has_endings(&self) -> bool {
        !self.unrecorded.is_empty()
    }

    pub fn running_ids(&self) -> Vec<u64> {
        self.running.keys().copied().collect()
    }

    pub fn output_of(&self, id: u64) -> Option<Tap> {
        self.running.get(&id).map(|running| running.output.clone())
    }

    /// Returns a permit for one more attempt, if there is room. `starting` counts those that are about to be
    /// started.
    ///
    /// A stream's only attempt never waits for memory, or streams that fill the pool would all wait for each other.
    pub fn permit(&mut self, context: &ActorContext, starting: usize) -> Option<AttemptPermit> {
        let others = self.running.len() + starting;
        if others >= MOST_A_STREAM {
            return None;
        }
        let (pool, project) = (&context.table.attempt_permits, context.stream.id().project());
        let permit = self.spare_permit.take().or_else(|| {
            let budget = context.host().budget();
            let memory = if others > 0 { Some(budget.try_admit(project, ATTEMPT_BYTES)?) } else { None };
            Some(AttemptPermit::new(pool.try_acquire(project, 1)?, memory))
        });
        self.wants_permit |= permit.is_none();
        permit
    }

    pub fn stop_wanting_permit(&mut self) {
        self.wants_permit = false;
    }

    pub fn drop_spare_permit(&mut self) {
        self.spare_permit = None;
    }

    /// Tells the table whether the stream does nothing but wait for another pool.
    pub fn report_waiting(&mut self, context: &ActorContext) {
        let is_queued =
            !self.running.is_empty() && self.running.values().all(|attempt| attempt.slot.0.is_waiting());
        if std::mem::replace(&mut self.is_queued, is_queued) != is_queued {
            context.table.set_queued(context, is_queued);
        }
    }

    /// Waits until an attempt ends, begins or ceases to wait, or there is room for one that was wanted.
    pub async fn changed(&mut self, context: &ActorContext) {
        let needs_memory = self.is_running();
        let place = self.queue_place.take().filter(|it| self.wants_permit && it.needs_memory == needs_memory);
        self.queue_place =
            place.or_else(|| self.wants_permit.then(|| QueuePlace::new(context, needs_memory)));
        tokio::select! {
            biased;
            Some(ending) = self.endings.1.recv() => self.ended.push_back(ending),
            Some(permit) = async { Some(self.queue_place.as_mut()?.granted.get_mut().await) } => {
                (self.queue_place, self.spare_permit) = (None, Some(permit));
            }
            () = self.waits_changed.notified() => {}
        }
    }

    pub fn slot_for(&self, permit: AttemptPermit) -> Slot {
        Slot::new(permit, self.waits_changed.clone())
    }

    pub fn launch(
        &mut self,
        context: &ActorContext,
        (id, incarnation): (u64, Incarnation),
        open: Open,
        terms: Terms,
        (output, epilogue, work): obligations::Running,
        slot: Slot,
    ) {
        context.table.attempts_started.increment(1);
        let span = attempt_span(context, id, &open);
        let trace = open.trace.clone().or_else(|| span.in_scope(current_trace));
        let kept_span = if is_exporting() { span.clone() } else { Span::none() };
        let endings = self.endings.0.clone();
        let working = async move {
            let ending = AssertUnwindSafe(work).catch_unwind().await.unwrap_or(Ending::Panicked);
            record_ending(&ending);
            let _actor_is_gone = endings.send((id, ending));
        };
        let project = context.stream.id().project();
        let task = context.host().spawn(context.table.run_queue.in_turns(project, working.instrument(span)));
        self.running.insert(
            id,
            Running {
                open,
                terms,
                incarnation,
                output,
                epilogue,
                trace,
                span: kept_span,
                _task: task,
                slot: HeldSlot(slot),
            },
        );
    }

    pub fn abort(&mut self, id: u64, settled: NewEvent) {
        self.unrecorded.extend(self.running.remove(&id).map(|attempt| attempt.end(id, settled, false)));
    }

    /// Ends an attempt as not begun, if it is still waiting for another pool. Returns whether it was.
    pub fn give_back<P: Processor>(&mut self, id: u64, kind: &Kind<P>, now: Timestamp) -> Result<bool, Halt> {
        let Some(Running { open, output, slot, .. }) = self.running.get(&id) else { return Ok(false) };
        let failed = kind.attempt_failed(&AttemptFailed {
            request: id,
            attempt: open.attempt,
            error: Fault::new(NOT_BEGUN, "the attempt was still waiting its turn"),
            retry_at: now,
            had_output: false,
            in_doubt: open.is_in_doubt,
            of: PhantomData,
        })?;
        let is_given_back = output.is_empty() && slot.0.revoke_if_waiting();
        if is_given_back {
            self.abort(id, failed);
        }
        Ok(is_given_back)
    }

    /// Aborts the attempts of requests that a tombstone has removed. Returns whether there was one.
    pub fn forget_before(&mut self, tombstone: Offset) -> bool {
        let removed = self.running.extract_if(..=tombstone.get(), |_, _| true);
        removed.inspect(|(_, attempt)| attempt.epilogue.note_removal()).count() > 0
    }

    /// Aborts the attempts of requests that somebody else has settled.
    pub fn forget_settled(&mut self, ledger: &Ledger) {
        self.running.retain(|id, _| ledger.0.contains_key(id));
    }

    fn next_ended(&mut self) -> Option<Ended> {
        self.ended.pop_front().or_else(|| self.endings.1.try_recv().ok())
    }
}

impl<P: Processor> Actor<P> {
    /// Appends the endings of attempts. It needs no fold, so a result is kept even when the fold is what fails.
    pub(super) async fn record_endings(&mut self) -> Result<(), Halt> {
        let kinds = self.kinds.clone();
        while let Some((id, ending)) = self.attempts.next_ended() {
            let Some(attempt) = self.attempts.running.remove(&id) else { continue };
            let (open, terms, host) = (&attempt.open, &attempt.terms, self.context.host());
            let Some((kind, _)) = kinds.find(&open.request_type) else { continue };
            let has_succeeded = matches!(ending, Ending::Succeeded(_));
            let pause = terms.backoff.jittered(open.failures + 1, host);
            let event = match verdict(id, open, terms, ending, !attempt.output.is_empty(), host.now(), pause)
            {
                Some(Verdict::Settle(outcome)) => kind.settled(id, open, outcome)?,
                Some(Verdict::TryAgain(failed)) => kind.attempt_failed(&failed)?,
                Some(Verdict::Defer(until)) => kind.deferred(id, open.attempt, until)?,
                None => continue,
            };
            self.attempts.unrecorded.push_back(attempt.end(id, event, has_succeeded));
        }
        while let Some(Unrecorded { facts, event, incarnation, trace, span, open, .. }) =
            self.attempts.unrecorded.front()
        {
            let append = Append {
                incarnation: incarnation.map(Incarnation::get),
                trace: trace.clone(),
                cause_era: open.lineage.map(|it| it.caused_in()),
                ..Append::of(facts.iter().chain([event]).cloned())
            };
            let span = span.clone();
            match (self.append(append).instrument(span).await, self.attempts.unrecorded.front_mut()) {
                (
                    Err(Halt::Journal(Error::Invalid(invalid))),
                    Some(Unrecorded { facts, event, id, open, .. }),
                ) if let Some((kind, _)) = kinds.find(&open.request_type) => {
                    facts.clear();
                    *event = kind.settled(
                        *id,
                        open,
                        Outcome::Uncertain(Fault::new("result_unstorable", &invalid)),
                    )?;
                }
                // Waiting for room would keep the stream from seeing a cancellation, and this work can be done again.
                (
                    Err(Halt::Journal(Error::Full)),
                    Some(Unrecorded { facts, event, id, open, epilogue, .. }),
                ) if event.payload.json().len() > LARGE_RESULT_BYTES
                    && let Some((kind, _)) = kinds.find(&open.request_type)
                    && let Ok(terms) = kind.terms(&self.processor, &open.request)
                    && terms.recovery == Recovery::Repeat =>
                {
                    facts.clear();
                    epilogue.note_removal();
                    let fault = Fault::new(Failure::STORAGE_FULL, "the storage has no room for the result");
                    *event = kind.settled(*id, open, Outcome::Failed(fault))?;
                }
                // Losing to another settlement, or to a removal, is an end too.
                (recorded, _) => {
                    let is_removed = recorded? == everturn_journal::Outcome::Removed;
                    if let Some(ending) = self.attempts.unrecorded.pop_front().filter(|_| is_removed) {
                        ending.epilogue.note_removal();
                    }
                }
            }
        }
        Ok(())
    }

    /// Winds down the attempts of a stopped stream, which must hold no permit for long. What it has not launched
    /// is given back, and what runs still expires.
    pub(super) async fn wind_down_attempts(&mut self, owed: &mut Owed) -> Result<(), Halt> {
        let (attempts, now) = (&mut self.attempts, self.context.host().now());
        (attempts.wants_permit, attempts.queue_place, attempts.spare_permit) = (false, None, None);
        for Starting { id, request_type, attempt, .. } in std::mem::take(&mut attempts.starting) {
            let Some((kind, _)) = self.kinds.find(&request_type) else { continue };
            let error = Fault::new("stream_stopped", "the stream stopped before this attempt began");
            // It is not known here whether an earlier attempt took effect, so only a first attempt is sure to have
            // had none.
            let failed = AttemptFailed {
                request: id,
                attempt,
                error,
                retry_at: now,
                had_output: false,
                in_doubt: attempt > 1,
                of: PhantomData,
            };
            let (event, open) =
                (kind.attempt_failed(&failed)?, Open { request_type, attempt, ..Open::default() });
            attempts.unrecorded.push_back(Unrecorded {
                facts: Vec::new(),
                epilogue: Epilogue::default(),
                event,
                id,
                open,
                incarnation: None,
                trace: None,
                span: Span::none(),
            });
        }
        for id in attempts.running.keys().copied().collect::<Vec<_>>() {
            if let Some((kind, _)) = self.kinds.find(&attempts.running[&id].open.request_type)
                && attempts.give_back(id, kind, now)?
            {
                continue;
            }
            let Running { open, terms, .. } = &attempts.running[&id];
            match (abort_reason(open, terms, now, false, String::new), self.kinds.find(&open.request_type)) {
                (Some(outcome), Some((kind, _))) => attempts.abort(id, kind.settled(id, open, outcome)?),
                _ => owed.wake_at(open.expires_at(terms), Waiting::Attempt),
            }
        }
        match self.record_endings().await {
            // A stream that cannot be written to keeps its endings for the next try.
            Err(Halt::Journal(Error::Damaged(_) | Error::TooNew { .. })) => Ok(()),
            other => other,
        }
    }
}
