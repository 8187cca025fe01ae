//! The task that tends one stream for one processor, while it is awake.

use std::{collections::VecDeque, panic::AssertUnwindSafe, sync::Arc};

use everturn_base::{Timestamp, TraceContext, retry::Backoff};
use everturn_fleet::{Tally, Waiting};
use everturn_journal::{Append, Error, Outcome};
use everturn_telemetry::current_trace;
use futures::FutureExt;

use super::{
    Seat,
    attempts::Attempts,
    background::Lanes,
    breakers::{Allowance, Stop},
    fold::Fold,
    kept::Kept,
    observe::Deliveries,
};
use crate::{Processor, effects::Blocking, obligations::Kinds};

/// A stream that never stands still must still read its mail and free its cursor.
const ROUNDS_A_PASS: usize = 32;

pub(crate) struct Actor<P: Processor> {
    pub(super) processor: Arc<P>,
    pub(super) kinds: Arc<Kinds<P>>,
    pub(super) seat: Seat,
    pub(super) fold: Option<Fold<P>>,
    /// The offset up to which the per-event hook's blocking effects are done.
    pub(super) position: u64,
    /// Whether `position` may still lie before the processor's activation.
    pub(super) may_predate_activation: bool,
    /// The effects of the last folded event that are still to be done.
    pub(super) blocking: VecDeque<Result<Blocking, Error>>,
    /// The highest offset that is known to exist.
    pub(super) through: u64,
    pub(super) must_refresh: bool,
    /// Of the last folded event.
    pub(super) trace: Option<TraceContext>,
    pub(super) latest_event_at: Timestamp,
    pub(super) deliveries: Deliveries,
    /// As of the last decision.
    pub(super) open: Tally,
    pub(super) attempts: Attempts,
    pub(super) background: Lanes<P>,
    pub(super) kept: Kept<P>,
    pub(super) allowance: Allowance,
    pub(super) stop: Option<Stop>,
}

/// What a stream still owes after a pass.
#[derive(Clone, Copy, Default)]
pub(super) struct Owed {
    /// When this actor should look again.
    pub timer: Option<(Timestamp, Waiting)>,
    /// Set when a successor would have to look at once.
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
    Fenced,
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Journal(error)
    }
}

impl<P: Processor> Actor<P> {
    pub fn new(processor: Arc<P>, kinds: Arc<Kinds<P>>, seat: Seat) -> Self {
        Self {
            processor,
            kinds,
            fold: None,
            position: 0,
            may_predate_activation: false,
            blocking: VecDeque::new(),
            through: 0,
            must_refresh: false,
            trace: None,
            latest_event_at: Timestamp::default(),
            deliveries: Deliveries::default(),
            open: seat.slot.due().map(|due| due.open).unwrap_or_default(),
            attempts: Attempts::new(),
            background: Lanes::default(),
            kept: Kept::default(),
            allowance: Allowance::new(P::BURST),
            stop: Stop::of(seat.slot.due(), &seat.roster.settings.build),
            seat,
        }
    }

    pub async fn run(mut self) {
        self.find_position();
        self.seat.mailbox.report(self.open, self.stop.is_some());
        let mut retries = Backoff::BROKER.start();
        let mut wants_sleep = false;
        loop {
            self.seat.fence.lease.held().await;
            if let Some(mail) = self.seat.mailbox.collect() {
                self.through = self.through.max(mail.through);
                self.must_refresh |= mail.is_old;
                wants_sleep = false;
            }
            let tended = self.tend(wants_sleep).await;
            self.deliveries.end();
            self.seat.mailbox.report(self.open, self.stop.is_some());
            if tended.is_ok() {
                self.seat.mailbox.mark_processed();
            }
            match tended {
                Ok(Some(owed)) => {
                    retries.reset();
                    wants_sleep = self.wait(owed).await;
                }
                Ok(None) if self.seat.roster.vacate(&self.seat) => return,
                Ok(None) => {}
                Err(Halt::Fenced) => {
                    tracing::warn!(stream = %self.seat.stream.id(), "a later owner has this stream; dropping its work");
                    self.attempts = Attempts::new();
                    self.background = Lanes::default();
                    self.kept = Kept::default();
                    if self.seat.mailbox.is_leaving() {
                        self.seat.roster.vacate(&self.seat);
                    }
                    // The cursor stays where it is until this worker learns that it is dead.
                    return std::future::pending().await;
                }
                Err(halt) => {
                    if let Halt::Journal(error) = halt {
                        tracing::debug!(stream = %self.seat.stream.id(), %error, "trying again");
                    }
                    retries.pause().await;
                }
            }
        }
    }

    /// Everything before the first delivered commit is done, unless a `due` entry says otherwise.
    fn find_position(&mut self) {
        if let Some(mail) = self.seat.roster.first_mail(&self.seat.mailbox) {
            (self.position, self.through, self.must_refresh) = (mail.after, mail.through, mail.is_old);
            self.may_predate_activation = !P::ALL_HISTORY && mail.first_sequence <= self.seat.activation();
        }
        if let Some(due) = self.seat.slot.due() {
            self.position = due.position;
            self.through = self.through.max(due.through);
            self.must_refresh = true;
            self.may_predate_activation =
                !P::ALL_HISTORY && (self.may_predate_activation || due.stopped.is_some());
        }
    }

    /// Does what can be done now. `None` means that the actor may end.
    async fn tend(&mut self, wants_sleep: bool) -> Result<Option<Owed>, Halt> {
        if self.seat.mailbox.is_leaving() {
            self.kept = Kept::default();
        }
        let passed = AssertUnwindSafe(self.pass()).catch_unwind().await;
        let mut owed = match passed.unwrap_or_else(|panic| Err(Halt::Panic(super::breakers::describe(panic))))
        {
            Ok(owed) => owed,
            Err(halt @ (Halt::Fenced | Halt::Journal(Error::Unavailable(_) | Error::Full))) => {
                return Err(halt);
            }
            Err(halt) => Box::pin(self.trip(halt)).await?,
        };
        if self.stop.is_some() {
            self.kept = Kept::default();
            Box::pin(self.wind_down_attempts(&mut owed)).await?;
        }
        if self.kept.is_running() {
            owed.now.get_or_insert(Waiting::Kept);
        }
        if self.attempts.is_empty() {
            self.seat.mailbox.end_work();
            if self.seat.mailbox.is_leaving() {
                return Ok(None);
            }
        } else {
            owed.now = Some(Waiting::Attempt);
        }
        if self.seat.mailbox.is_leaving() {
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
        self.record_endings().await?;
        if let Some(owed) = self.stays_stopped().await? {
            return Ok(owed);
        }
        let mut resolved = Default::default();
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

    /// Returns whether it is time to leave memory.
    async fn wait(&mut self, owed: Owed) -> bool {
        let Self { seat, attempts, .. } = self;
        let (roster, is_leaving) = (&seat.roster, seat.mailbox.is_leaving());
        let may_sleep = owed.now.is_none();
        let is_uncovered = owed.now == Some(Waiting::Kept) && seat.mailbox.held().is_some();
        if may_sleep && roster.is_crowded() {
            return true;
        }
        // The feed has gone to the new owner, and a cancellation must still be seen.
        let lingering = async {
            if seat.stream.read_next(self.fold.as_ref().map_or(u64::MAX, Fold::offset)).await.is_err() {
                std::future::pending::<()>().await;
            }
        };
        tokio::select! {
            biased;
            () = attempts.changed(roster) => false,
            () = seat.mailbox.bell.notified() => false,
            () = seat.host().sleep_until(owed.timer.map(|(time, _)| time).unwrap_or_default()), if owed.timer.is_some() => false,
            () = lingering, if is_leaving && self.stop.is_none() => false,
            () = roster.crowded.notified(), if may_sleep => roster.is_crowded(),
            () = tokio::time::sleep(roster.journal.idle_time(P::LINGER)), if may_sleep || is_uncovered => true,
        }
    }

    /// Appends to this stream under the fence.
    pub(super) async fn append(&mut self, append: Append) -> Result<Outcome, Halt> {
        self.seat.fence.lease.held().await;
        let append = Append {
            fence: Some(self.seat.fence.clone()),
            trace: append.trace.or_else(current_trace),
            ..append
        };
        match self.seat.stream.append(append).await? {
            Outcome::Fenced => Err(Halt::Fenced),
            outcome => Ok(outcome),
        }
    }
}
