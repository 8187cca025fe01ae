//! The attempts that one actor has under way, and recording how they ended.

use std::{
    collections::{BTreeMap, VecDeque},
    marker::PhantomData,
    panic::AssertUnwindSafe,
    sync::{Arc, atomic::Ordering},
};

use everturn_base::{
    Task, TraceContext,
    obligation::{AttemptFailed, Fault, Outcome},
};
use everturn_fleet::Waiting;
use everturn_journal::{Append, Error, NewEvent};
use everturn_output::Tap;
use everturn_telemetry::current_trace;
use futures::{FutureExt, future::BoxFuture};
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tracing::Instrument;

use super::{
    Actor, Seat,
    actor::{Halt, Owed},
    observe::{attempt_span, record_ending},
    roster::Roster,
};
use crate::{
    Processor, Terms,
    obligations::{self, Ending, Ledger, Open, Verdict, abort_reason, verdict},
};

/// So that one stream cannot take all of a worker's attempts.
const MOST_A_STREAM: usize = 32;

/// An attempt whose `started` event is committed, or about to be.
pub(super) struct Starting {
    pub id: u64,
    pub request_type: String,
    pub attempt: u32,
    pub permit: OwnedSemaphorePermit,
}

struct Running {
    open: Open,
    terms: Terms,
    incarnation: u64,
    output: Tap,
    trace: Option<TraceContext>,
    _task: Task,
    _permit: OwnedSemaphorePermit,
}

impl Running {
    fn end(self, id: u64, event: NewEvent) -> Unrecorded {
        self.output.close();
        Unrecorded { event, id, open: self.open, incarnation: Some(self.incarnation), trace: self.trace }
    }
}

/// An ending that is not in the journal yet. It is a fact, so it is sent until it is.
struct Unrecorded {
    event: NewEvent,
    id: u64,
    open: Open,
    incarnation: Option<u64>,
    trace: Option<TraceContext>,
}

/// A request's offset, and how its attempt ended.
type Ended = (u64, Ending);

pub(super) struct Attempts {
    pub starting: VecDeque<Starting>,
    running: BTreeMap<u64, Running>,
    ended: VecDeque<Ended>,
    unrecorded: VecDeque<Unrecorded>,
    endings: (mpsc::UnboundedSender<Ended>, mpsc::UnboundedReceiver<Ended>),
    /// A place in the queue for permits. It is kept between passes, so that a busy stream does not lose it.
    queue_place: Option<parking_lot::Mutex<BoxFuture<'static, Option<OwnedSemaphorePermit>>>>,
    wants_permit: bool,
    spare_permit: Option<OwnedSemaphorePermit>,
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
        }
    }

    pub fn is_empty(&self) -> bool {
        self.starting.is_empty() && self.running.is_empty() && self.unrecorded.is_empty()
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

    /// `starting` more are about to be started.
    pub fn permit(&mut self, roster: &Roster, starting: usize) -> Option<OwnedSemaphorePermit> {
        if self.running.len() + starting >= MOST_A_STREAM {
            return None;
        }
        let permit =
            self.spare_permit.take().or_else(|| roster.attempt_permits.clone().try_acquire_owned().ok());
        self.wants_permit |= permit.is_none();
        permit
    }

    pub fn stop_wanting_permit(&mut self) {
        self.wants_permit = false;
    }

    pub fn drop_spare_permit(&mut self) {
        self.spare_permit = None;
    }

    /// Waits until an attempt ends, or there is room for one that was wanted.
    pub async fn changed(&mut self, roster: &Arc<Roster>) {
        let place = self.queue_place.take().filter(|_| self.wants_permit);
        self.queue_place =
            place.or_else(|| self.wants_permit.then(|| queue_for_permit(roster.clone()).boxed().into()));
        tokio::select! {
            biased;
            Some(ending) = self.endings.1.recv() => self.ended.push_back(ending),
            Some(permit) = async { self.queue_place.as_mut()?.get_mut().await } => {
                (self.queue_place, self.spare_permit) = (None, Some(permit));
            }
        }
    }

    pub fn launch(
        &mut self,
        seat: &Seat,
        (id, incarnation): (u64, u64),
        open: Open,
        terms: Terms,
        (output, work): obligations::Running,
        permit: OwnedSemaphorePermit,
    ) {
        seat.roster.attempts_started.increment(1);
        let span = attempt_span(seat, id, &open);
        let trace = span.in_scope(current_trace);
        let endings = self.endings.0.clone();
        let working = async move {
            let ending = AssertUnwindSafe(work).catch_unwind().await.unwrap_or(Ending::Panicked);
            record_ending(&ending);
            let _actor_is_gone = endings.send((id, ending));
        };
        let task = seat.host().spawn(working.instrument(span));
        self.running
            .insert(id, Running { open, terms, incarnation, output, trace, _task: task, _permit: permit });
    }

    pub fn abort(&mut self, id: u64, settled: NewEvent) {
        self.unrecorded.extend(self.running.remove(&id).map(|attempt| attempt.end(id, settled)));
    }

    /// Aborts the attempts of requests that a tombstone has removed. Says whether there was one.
    pub fn forget_before(&mut self, tombstone: u64) -> bool {
        self.running.extract_if(..=tombstone, |_, _| true).count() > 0
    }

    /// Aborts the attempts of requests that somebody else has settled.
    pub fn forget_settled(&mut self, ledger: &Ledger) {
        self.running.retain(|id, _| ledger.0.contains_key(id));
    }

    fn next_ended(&mut self) -> Option<Ended> {
        self.ended.pop_front().or_else(|| self.endings.1.try_recv().ok())
    }
}

async fn queue_for_permit(roster: Arc<Roster>) -> Option<OwnedSemaphorePermit> {
    struct Counted(Arc<Roster>);
    impl Drop for Counted {
        fn drop(&mut self) {
            self.0.awaiting_permits.fetch_sub(1, Ordering::Relaxed);
        }
    }
    roster.awaiting_permits.fetch_add(1, Ordering::Relaxed);
    let counted = Counted(roster);
    counted.0.attempt_permits.clone().acquire_owned().await.ok()
}

impl<P: Processor> Actor<P> {
    /// Needs no fold, so a result is kept even when the fold is what fails.
    pub(super) async fn record_endings(&mut self) -> Result<(), Halt> {
        let kinds = self.kinds.clone();
        while let Some((id, ending)) = self.attempts.next_ended() {
            let Some(attempt) = self.attempts.running.remove(&id) else { continue };
            let (open, terms, host) = (&attempt.open, &attempt.terms, self.seat.host());
            let Some((kind, _)) = kinds.find(&open.request_type) else { continue };
            let pause = terms.backoff.jittered(open.failures + 1, host);
            let event = match verdict(id, open, terms, ending, !attempt.output.is_empty(), host.now(), pause)
            {
                Some(Verdict::Settle(outcome)) => kind.settled(id, open, outcome)?,
                Some(Verdict::TryAgain(failed)) => kind.attempt_failed(&failed)?,
                Some(Verdict::Defer(until)) => kind.deferred(id, open.attempt, until)?,
                None => continue,
            };
            self.attempts.unrecorded.push_back(attempt.end(id, event));
        }
        while let Some(Unrecorded { event, incarnation, trace, open, .. }) = self.attempts.unrecorded.front()
        {
            let append = Append {
                incarnation: *incarnation,
                trace: trace.clone(),
                cause_era: open.lineage.map(|it| it.cause_era),
                ..Append::of([event.clone()])
            };
            match (self.append(append).await, self.attempts.unrecorded.front_mut()) {
                (Err(Halt::Journal(Error::Invalid(invalid))), Some(Unrecorded { event, id, open, .. }))
                    if let Some((kind, _)) = kinds.find(&open.request_type) =>
                {
                    *event = kind.settled(
                        *id,
                        open,
                        Outcome::Uncertain(Fault::new("result_unstorable", &invalid)),
                    )?;
                }
                // Losing to another settlement, or to a removal, is an end too.
                (recorded, _) => {
                    let _outcome = recorded?;
                    self.attempts.unrecorded.pop_front();
                }
            }
        }
        Ok(())
    }

    /// A stopped stream must hold no permit for long: what it has not launched is given back, and
    /// what runs still expires.
    pub(super) async fn wind_down_attempts(&mut self, owed: &mut Owed) -> Result<(), Halt> {
        let (attempts, now) = (&mut self.attempts, self.seat.host().now());
        (attempts.wants_permit, attempts.queue_place, attempts.spare_permit) = (false, None, None);
        for Starting { id, request_type, attempt, .. } in std::mem::take(&mut attempts.starting) {
            let Some((kind, _)) = self.kinds.find(&request_type) else { continue };
            let error = Fault::new("stream_stopped", "the stream stopped before this attempt began");
            // An earlier attempt's doubt is not known here, so only a first one is surely clear of it.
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
            attempts.unrecorded.push_back(Unrecorded { event, id, open, incarnation: None, trace: None });
        }
        for id in attempts.running.keys().copied().collect::<Vec<_>>() {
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
