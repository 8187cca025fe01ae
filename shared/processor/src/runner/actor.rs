//! An actor is the task that runs one processor on one stream, while that stream is awake.

use std::{collections::VecDeque, panic::AssertUnwindSafe, sync::Arc};

use everturn_base::{Offset, Timestamp, retry::Backoff};
use everturn_fleet::Waiting;
use everturn_journal::{Append, Error, Outcome};
use futures::FutureExt;

use super::{
    ActorContext, allowance::Allowance, attempts::Attempts, background::Lanes, breakers::Stop,
    deliveries::Deliveries, fold::Fold, kept::Kept, long_spans::LongSpans, observe::Observations,
    progress::Progress, trial::Trial,
};
use crate::{Processor, effects::Blocking, obligations::Kinds};

/// A stream that never stands still must still read its mail and free its cursor.
const ROUNDS_A_PASS: usize = 32;

pub(crate) struct Actor<P: Processor> {
    pub(super) processor: Arc<P>,
    pub(super) kinds: Arc<Kinds<P>>,
    pub(super) context: ActorContext,
    pub(super) fold: Option<Fold<P>>,
    pub(super) progress: Progress,
    /// These are the effects of the last folded event that are still to be done.
    pub(super) blocking: VecDeque<Result<Blocking, Error>>,
    pub(super) observations: Observations,
    pub(super) deliveries: Deliveries,
    pub(super) long_spans: LongSpans,
    pub(super) attempts: Attempts,
    pub(super) background: Lanes<P>,
    pub(super) kept: Kept<P>,
    pub(super) allowance: Allowance,
    pub(super) stop: Option<Stop>,
    pub(super) trial: Trial,
}

/// What a stream still owes after a pass.
#[derive(Clone, Copy, Default)]
pub(super) struct Owed {
    /// This says when the actor should look again, and what it waits for.
    pub timer: Option<(Timestamp, Waiting)>,
    /// This is set when a successor would have to look at once.
    pub now: Option<Waiting>,
}

impl Owed {
    pub fn wake_at(&mut self, time: Timestamp, waiting: Waiting) {
        self.timer = self.timer.filter(|(earliest, _)| *earliest <= time).or(Some((time, waiting)));
    }
}

/// Why a pass ended early.
pub(super) enum Halt {
    Journal(Error),
    Panic(String),
    Runaway,
    /// Workers have kept dying in its hooks.
    Deadly,
    Fenced,
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Journal(error)
    }
}

impl<P: Processor> Actor<P> {
    pub fn new(processor: Arc<P>, kinds: Arc<Kinds<P>>, context: ActorContext) -> Self {
        Self {
            processor,
            kinds,
            fold: None,
            progress: Progress::new(
                context.table.interests[context.processor].clone(),
                (!P::ALL_HISTORY).then(|| context.table.journal.layout().shard_of(context.partition)),
                context.slot.due(),
                context.host().now(),
            ),
            blocking: VecDeque::new(),
            observations: Observations::new(context.slot.due()),
            deliveries: Deliveries::default(),
            long_spans: LongSpans::default(),
            attempts: Attempts::new(),
            background: Lanes::default(),
            kept: Kept::default(),
            allowance: Allowance::new(P::BURST),
            stop: Stop::of(context.slot.due(), &context.table.settings.build),
            trial: Trial::of(context.slot.due(), context.owner_deaths),
            context,
        }
    }

    pub async fn run(mut self) {
        if let Some(mail) = self.context.table.first_mail(&self.context.mailbox) {
            self.progress.take_mail(mail);
        }
        self.suspect_inherited_work();
        self.context.mailbox.report(self.observations.open, self.stop.is_some());
        let mut retries = Backoff::BROKER.start();
        let mut wants_sleep = false;
        loop {
            self.context.fence.lease.held().await;
            if let Some(mail) = self.context.mailbox.collect() {
                self.progress.take_mail(mail);
                wants_sleep = false;
            }
            let stepped = self.step(wants_sleep).await;
            self.count_memory();
            self.trial.release_lock();
            self.context.mailbox.report(self.observations.open, self.stop.is_some());
            if stepped.is_ok() {
                self.context.mailbox.mark_processed();
            }
            match stepped {
                Ok(Some(owed)) => {
                    retries.reset();
                    wants_sleep = self.wait(owed).await;
                }
                Ok(None) if self.context.table.end_actor(&self.context) => return,
                Ok(None) => {}
                Err(Halt::Fenced) => {
                    tracing::warn!(stream = %self.context.stream.id(), "a later owner has this stream; dropping its work");
                    self.attempts = Attempts::new();
                    self.background = Lanes::default();
                    self.kept = Kept::default();
                    if self.context.mailbox.is_leaving() {
                        self.context.table.end_actor(&self.context);
                    }
                    // The cursor stays where it is until this worker learns that it is dead.
                    return std::future::pending().await;
                }
                Err(halt) => {
                    if let Halt::Journal(error) = halt {
                        tracing::debug!(stream = %self.context.stream.id(), %error, "trying again");
                    }
                    retries.pause().await;
                }
            }
        }
    }

    /// Does what can be done now. `None` means that the actor may end.
    async fn step(&mut self, wants_sleep: bool) -> Result<Option<Owed>, Halt> {
        if self.context.mailbox.is_leaving() {
            self.kept = Kept::default();
        }
        let passed = AssertUnwindSafe(self.pass()).catch_unwind().await;
        let mut owed = match passed.unwrap_or_else(|panic| Err(Halt::Panic(super::breakers::describe(panic))))
        {
            Ok(owed) => owed,
            Err(
                halt @ (Halt::Fenced
                | Halt::Journal(Error::Unavailable(_) | Error::Full | Error::OverLimit(_))),
            ) => {
                return Err(halt);
            }
            Err(halt) => Box::pin(self.trip(halt)).await?,
        };
        self.trial.note_survival();
        if let Some(until) = self.progress.reserved_until(self.context.host().now()) {
            owed.wake_at(until, Waiting::NewerBuild);
        }
        if self.stop.is_some() {
            self.kept = Kept::default();
            self.context.align_offers(Vec::new(), &*self.processor);
            Box::pin(self.wind_down_attempts(&mut owed)).await?;
        }
        if self.context.has_offers {
            owed.wait_for_taker();
        }
        if self.kept.is_running() {
            owed.now.get_or_insert(Waiting::Kept);
        }
        if self.attempts.is_empty() {
            self.context.mailbox.end_work();
            if self.context.mailbox.is_leaving() {
                return Ok(None);
            }
        } else {
            owed.now = Some(Waiting::Attempt);
        }
        if self.context.mailbox.is_leaving() {
            return Ok(Some(owed));
        }
        let sleeps = wants_sleep && owed.now.is_none();
        // A job may run for months, so it holds the cursor no longer than an idle stream does.
        self.cover(owed, sleeps || (wants_sleep && owed.now == Some(Waiting::Kept))).await?;
        if sleeps {
            Box::pin(self.checkpoint_before_sleep()).await;
        }
        Ok((!sleeps).then_some(owed))
    }

    async fn pass(&mut self) -> Result<Owed, Halt> {
        if self.progress.place_mail(&self.context.stream).await? {
            self.fold = None;
        }
        self.record_endings().await?;
        if self.trial.has_failed() {
            Box::pin(self.stop_as_deadly()).await?;
        }
        if let Some(owed) = self.stays_stopped().await? {
            return Ok(owed);
        }
        if self.trial.is_needed() && !self.context.mailbox.is_leaving() {
            Box::pin(self.begin_trial()).await?;
        }
        let mut resolved = Default::default();
        self.deliveries.begin_pass(self.context.host().now());
        for _ in 0..ROUNDS_A_PASS {
            self.catch_up().await?;
            if let Some(owed) = self.decide(&mut resolved).await? {
                self.stop = None;
                if self.attempts.is_empty() && owed.now.is_none() {
                    self.allowance.rest();
                }
                return Ok(owed);
            }
            self.record_endings().await?;
        }
        self.stop = None;
        Ok(Owed { timer: Some((Timestamp::default(), Waiting::Timer)), now: Some(Waiting::Timer) })
    }

    /// Waits for something to happen, and returns whether it is time to leave memory.
    async fn wait(&mut self, owed: Owed) -> bool {
        let Self { context, attempts, .. } = self;
        let (table, is_leaving) = (&context.table, context.mailbox.is_leaving());
        let may_sleep = owed.now.is_none();
        let is_uncovered = owed.now == Some(Waiting::Kept) && context.mailbox.held().is_some();
        let is_crowded = || table.is_crowded(context.stream.id().project());
        attempts.report_waiting(context);
        let budget = context.host().budget();
        let may_be_evicted = may_sleep && budget.gives_way(context.stream.id().project());
        if (may_sleep && is_crowded()) || (may_be_evicted && budget.is_crowded()) {
            return true;
        }
        // The feed has gone to the new owner, and a cancellation must still be seen.
        let new_events = async {
            let folded_through = self.fold.as_ref().map_or(Offset::MAX, Fold::offset);
            if context.stream.read_next(folded_through.get()).await.is_err() {
                std::future::pending::<()>().await;
            }
        };
        tokio::select! {
            biased;
            () = attempts.changed(context) => false,
            () = context.mailbox.wake_up.notified() => false,
            () = context.host().sleep_until(owed.timer.map(|(time, _)| time).unwrap_or_default()), if owed.timer.is_some() => false,
            () = new_events, if is_leaving && self.stop.is_none() => false,
            () = context.crowded.notified(), if may_sleep => is_crowded(),
            () = budget.eviction(), if may_be_evicted => true,
            () = tokio::time::sleep(table.journal.idle_time(P::LINGER)), if may_sleep || is_uncovered => true,
        }
    }

    pub(super) fn count_memory(&mut self) {
        self.context.footprint.update(self.fold.as_ref(), self.attempts.is_running());
    }

    /// Appends to this stream under the fence.
    pub(super) async fn append(&mut self, append: Append) -> Result<Outcome, Halt> {
        self.context.fence.lease.held().await;
        let append = Append { fence: Some(self.context.fence.clone()), is_cleanup: P::CLEANS_UP, ..append };
        match self.context.stream.append(append).await? {
            Outcome::Fenced => Err(Halt::Fenced),
            outcome => {
                if let (Outcome::Committed(offsets), None) = (&outcome, self.long_spans.first_written) {
                    self.long_spans.first_written = offsets.first().copied();
                }
                Ok(outcome)
            }
        }
    }
}
