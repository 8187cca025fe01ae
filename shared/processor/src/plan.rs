//! Defines what the reconcile hook may ask for.

use std::{
    any::{Any, TypeId},
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use everturn_base::{
    Definition, Event, Includes, Obligation, Offset, StreamId, Timestamp,
    obligation::{Outcome, Settled},
};
use everturn_journal::{Journal, NewEvent, Result, Revision};
use futures::future::BoxFuture;

use crate::{
    Keeps, Offers, Performs, Processor,
    definitions::resolve_cached,
    keep::{Job, Typed},
    offer::{AnyOffer, TypedOffer},
    own_event, own_settlement,
};

/// The answer to [`Plan::definition`].
#[derive(Clone, Debug, PartialEq)]
pub enum Lookup<T> {
    /// The definition exists.
    Found(T),
    /// There is no such definition, or no such revision.
    Missing,
    /// The runner will fetch it, discard this plan, and reconcile again.
    Pending,
}

/// A definition's type, name and revision.
pub(crate) type Wanted = (TypeId, String, Option<u64>);
pub(crate) type Resolved = BTreeMap<Wanted, Box<dyn Any + Send + Sync>>;
type Resolve = fn(Journal, String, Wanted) -> BoxFuture<'static, Result<Box<dyn Any + Send + Sync>>>;

/// Looks up whether a project is suspended. It is called often, so it must answer from a cache.
pub(crate) type SuspensionCheck = fn(Journal, String) -> BoxFuture<'static, Result<bool>>;

/// What a state calls for now.
///
/// Its events are a *decision*: they are appended together, and only if the stream has not moved.
/// Otherwise the runner folds what came, and reconciles again.
pub struct Plan<'a, P> {
    now: Timestamp,
    stream: &'a StreamId,
    resolved: &'a Resolved,
    running: Vec<u64>,
    pub(crate) restored_through: Offset,
    pub(crate) imported_through: Offset,
    pub(crate) planned: PlanOutput,
    pub(crate) kept: Vec<Arc<dyn Job<P>>>,
    pub(crate) offers: Vec<Box<dyn AnyOffer<P>>>,
}

#[derive(Default)]
pub(crate) struct PlanOutput {
    /// Each event comes with a flag that says whether it is a request to start at once.
    pub events: Vec<(Result<NewEvent>, bool)>,
    pub cancelled: BTreeSet<u64>,
    pub held: BTreeSet<u64>,
    pub wake: Option<Timestamp>,
    pub cause: Option<Offset>,
    /// This is the first request that the plan settles.
    pub settles: Option<u64>,
    /// This is the earliest timer whose time has come.
    pub elapsed_timer: Option<Timestamp>,
    pub is_new_work: bool,
    pub wanted: Vec<(Wanted, Resolve)>,
    /// This is set if the plan has asked whether its project is suspended.
    pub suspension_check: Option<SuspensionCheck>,
    /// The plan was told that it is.
    pub is_suspended: bool,
}

impl<'a, P: Processor> Plan<'a, P> {
    pub(crate) fn new(
        now: Timestamp,
        stream: &'a StreamId,
        resolved: &'a Resolved,
        running: Vec<u64>,
    ) -> Self {
        Self {
            now,
            stream,
            resolved,
            running,
            restored_through: Offset::ZERO,
            imported_through: Offset::ZERO,
            planned: PlanOutput::default(),
            kept: Vec::new(),
            offers: Vec::new(),
        }
    }

    /// Returns the stream that is being reconciled.
    pub fn stream(&self) -> &'a StreamId {
        self.stream
    }

    /// Returns the time at which this plan is made. Use [`Plan::is_due`] to wait for a later one.
    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// Appends an event. The state must then stop asking for it.
    pub fn emit<E: Event>(&mut self, event: E)
    where
        P::Emits: Includes<E>,
    {
        self.planned.events.push((own_event::<P, E>(&event), false));
    }

    /// Requests work that this processor performs, and starts it in the same commit if there is room.
    pub fn start<O: Obligation>(&mut self, request: O)
    where
        P: Performs<O>,
        P::Emits: Includes<O>,
    {
        self.planned.events.push((own_event::<P, O>(&request), true));
    }

    /// Settles a request with no attempt, or one that another processor performs.
    /// `attempt` is the last that started, or 0. One that is still under way is aborted.
    pub fn settle<O: Obligation>(&mut self, request: u64, attempt: u32, outcome: Outcome<O::Output>)
    where
        P::Emits: Includes<Settled<O>>,
    {
        self.planned.settles.get_or_insert(request);
        self.planned.events.push((own_settlement::<P, O>(request, attempt, outcome), false));
    }

    /// Returns whether this processor has an attempt of that request under way. One whose worker died is not.
    pub fn is_running(&self, request: u64) -> bool {
        self.running.contains(&request)
    }

    /// Settles the request at this offset as cancelled. An attempt that is under way is aborted if
    /// its recovery is [`Recovery::Repeat`](crate::Recovery::Repeat); any other is left to finish.
    pub fn cancel(&mut self, request: u64) {
        self.planned.cancelled.insert(request);
    }

    /// Starts no attempt of the request at this offset for now. It still expires.
    pub fn hold(&mut self, request: u64) {
        self.planned.held.insert(request);
    }

    /// Runs a job for as long as each plan asks for an equal one.
    pub fn keep<J: PartialEq + Send + Sync + 'static>(&mut self, job: J)
    where
        P: Keeps<J>,
    {
        self.kept.push(Arc::new(Typed(job)));
    }

    /// Has an offer stand for as long as each plan asks for an equal one.
    pub fn offer<J: PartialEq + Send + Sync + 'static>(&mut self, offer: J)
    where
        P: Offers<J>,
    {
        self.offers.push(Box::new(TypedOffer(offer)));
    }

    /// Sets a durable timer, and returns whether `time` has come. If not, the runner reconciles again when it has.
    #[must_use]
    pub fn is_due(&mut self, time: Timestamp) -> bool {
        if time > self.now {
            self.planned.wake = Some(self.planned.wake.map_or(time, |earliest| earliest.min(time)));
        } else {
            self.planned.elapsed_timer =
                Some(self.planned.elapsed_timer.map_or(time, |earliest| earliest.min(time)));
        }
        time <= self.now
    }

    /// Puts this plan's events in the trace of the event at `offset`, not that of the latest one.
    /// They are also as old as that event, when a restore asks whether they may have happened before.
    pub fn caused_by(&mut self, offset: u64) {
        self.planned.cause = Some(Offset::new(offset));
    }

    /// Returns whether the event at `offset` may have been acted on already, in the time that a restore lost.
    pub fn predates_restore(&self, offset: u64) -> bool {
        Offset::new(offset) <= self.restored_through
    }

    /// Returns whether the event at `offset` came from an import. Nothing is to be done for such a one.
    pub fn is_imported(&self, offset: u64) -> bool {
        Offset::new(offset) <= self.imported_through
    }

    /// Dangerous requests that follow from events before a restore are settled as uncertain. This
    /// spares those of this plan, for a processor that guards them itself.
    pub fn take_as_new_work(&mut self) {
        self.planned.is_new_work = true;
    }

    /// Returns whether `check` finds the project suspended. The runner knows nothing of a project's limits, so
    /// programs call this through `everturn_sdk::is_suspended`.
    #[doc(hidden)]
    pub fn is_suspended_by(&mut self, check: SuspensionCheck) -> bool {
        self.planned.suspension_check = Some(check);
        self.planned.is_suspended
    }

    /// Looks up a definition in this stream's project: a given revision, or the one in force.
    pub fn definition<D: Definition>(
        &mut self,
        name: &str,
        revision: Option<u64>,
    ) -> Lookup<&'a Revision<D>> {
        let wanted = (TypeId::of::<D>(), name.to_owned(), revision);
        match self.resolved.get(&wanted).and_then(|found| found.downcast_ref::<Option<Revision<D>>>()) {
            Some(found) => found.as_ref().map_or(Lookup::Missing, Lookup::Found),
            None => {
                self.planned.wanted.push((wanted, |journal, project, (_, name, revision)| {
                    Box::pin(async move {
                        Ok(Box::new(resolve_cached::<D>(&journal, &project, &name, revision).await?) as _)
                    })
                }));
                Lookup::Pending
            }
        }
    }
}
