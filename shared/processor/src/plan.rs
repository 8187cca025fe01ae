//! What the reconcile hook may ask for.

use std::{
    any::{Any, TypeId},
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use everturn_base::{
    Definition, Event, Includes, Obligation, StreamId, Timestamp,
    obligation::{Outcome, Settled},
    retry::Backoff,
};
use everturn_journal::{Journal, NewEvent, Result, Revision};
use futures::future::BoxFuture;

use crate::{
    Keeps, Performs, Processor,
    keep::{Job, Typed},
    own_event, own_settlement,
};

/// The answer to [`Plan::definition`].
#[derive(Clone, Debug, PartialEq)]
pub enum Lookup<T> {
    Found(T),
    Missing,
    /// The runner will fetch it, discard this plan, and reconcile again.
    Pending,
}

/// A definition's type, name and revision.
pub(crate) type Wanted = (TypeId, String, Option<u64>);
pub(crate) type Resolved = BTreeMap<Wanted, Box<dyn Any + Send + Sync>>;
type Resolve = fn(Journal, String, Wanted) -> BoxFuture<'static, Result<Box<dyn Any + Send + Sync>>>;

/// What a state calls for now.
///
/// Its events are a *decision*: they are appended together, and only if the stream has not moved.
/// Otherwise the runner folds what came, and reconciles again.
pub struct Plan<'a, P> {
    now: Timestamp,
    stream: &'a StreamId,
    resolved: &'a Resolved,
    running: Vec<u64>,
    pub(crate) restored_through: u64,
    pub(crate) imported_through: u64,
    pub(crate) wishes: Wishes,
    pub(crate) kept: Vec<Arc<dyn Job<P>>>,
}

#[derive(Default)]
pub(crate) struct Wishes {
    /// Each event, and whether it is a request to start at once.
    pub events: Vec<(Result<NewEvent>, bool)>,
    pub cancelled: BTreeSet<u64>,
    pub held: BTreeSet<u64>,
    pub wake: Option<Timestamp>,
    pub cause: Option<u64>,
    /// The earliest timer that has rung.
    pub rung: Option<Timestamp>,
    pub is_new_work: bool,
    pub wanted: Vec<(Wanted, Resolve)>,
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
            restored_through: 0,
            imported_through: 0,
            wishes: Wishes::default(),
            kept: Vec::new(),
        }
    }

    pub fn stream(&self) -> &'a StreamId {
        self.stream
    }

    pub fn now(&self) -> Timestamp {
        self.now
    }

    pub fn emit<E: Event>(&mut self, event: E)
    where
        P::Emits: Includes<E>,
    {
        self.wishes.events.push((own_event::<P, E>(&event), false));
    }

    /// Requests work that this processor performs, and starts it in the same commit if there is room.
    pub fn start<O: Obligation>(&mut self, request: O)
    where
        P: Performs<O>,
        P::Emits: Includes<O>,
    {
        self.wishes.events.push((own_event::<P, O>(&request), true));
    }

    /// Settles a request with no attempt, or one that another processor performs.
    /// `attempt` is the last that started, or 0. One that is still under way is aborted.
    pub fn settle<O: Obligation>(&mut self, request: u64, attempt: u32, outcome: Outcome<O::Output>)
    where
        P::Emits: Includes<Settled<O>>,
    {
        self.wishes.events.push((own_settlement::<P, O>(request, attempt, outcome), false));
    }

    /// Whether this processor has an attempt of that request under way. One whose worker died is not.
    pub fn is_running(&self, request: u64) -> bool {
        self.running.contains(&request)
    }

    /// Settles the request at this offset as cancelled. An attempt that is under way is aborted if
    /// its recovery is [`Recovery::Repeat`](crate::Recovery::Repeat); any other is left to finish.
    pub fn cancel(&mut self, request: u64) {
        self.wishes.cancelled.insert(request);
    }

    /// Starts no attempt of the request at this offset for now. It still expires.
    pub fn hold(&mut self, request: u64) {
        self.wishes.held.insert(request);
    }

    /// Runs a job for as long as each plan asks for an equal one.
    pub fn keep<J: PartialEq + Send + Sync + 'static>(&mut self, job: J)
    where
        P: Keeps<J>,
    {
        self.kept.push(Arc::new(Typed(job)));
    }

    /// A durable timer: whether `time` has come. If not, the runner reconciles again when it has.
    #[must_use]
    pub fn is_due(&mut self, time: Timestamp) -> bool {
        if time > self.now {
            self.wishes.wake = Some(self.wishes.wake.map_or(time, |earliest| earliest.min(time)));
        } else {
            self.wishes.rung = Some(self.wishes.rung.map_or(time, |earliest| earliest.min(time)));
        }
        time <= self.now
    }

    /// Puts this plan's events in the trace of the event at `offset`, not that of the latest one.
    /// They are also as old as that event, when a restore asks whether they may have happened before.
    pub fn caused_by(&mut self, offset: u64) {
        self.wishes.cause = Some(offset);
    }

    /// Whether the event at `offset` may have been acted on already, in the time that a restore lost.
    pub fn predates_restore(&self, offset: u64) -> bool {
        offset <= self.restored_through
    }

    /// Whether the event at `offset` came from an import. Nothing is to be done for such a one.
    pub fn is_imported(&self, offset: u64) -> bool {
        offset <= self.imported_through
    }

    /// Dangerous requests that follow from events before a restore are settled as uncertain. This
    /// spares those of this plan, for a processor that guards them itself.
    pub fn take_as_new_work(&mut self) {
        self.wishes.is_new_work = true;
    }

    /// A definition in this stream's project: a given revision, or the one in force.
    pub fn definition<D: Definition>(
        &mut self,
        name: &str,
        revision: Option<u64>,
    ) -> Lookup<&'a Revision<D>> {
        let wanted = (TypeId::of::<D>(), name.to_owned(), revision);
        match self.resolved.get(&wanted).and_then(|found| found.downcast_ref::<Option<Revision<D>>>()) {
            Some(found) => found.as_ref().map_or(Lookup::Missing, Lookup::Found),
            None => {
                self.wishes.wanted.push((wanted, |journal, project, (_, name, revision)| {
                    Box::pin(async move {
                        Ok(Box::new(resolve::<D>(&journal, &project, &name, revision).await?) as _)
                    })
                }));
                Lookup::Pending
            }
        }
    }
}

/// About half a minute, which outlasts an election.
const READS_FOR_REVISION: u32 = 64;

pub(crate) async fn resolve<D: Definition>(
    journal: &Journal,
    project: &str,
    name: &str,
    revision: Option<u64>,
) -> Result<Option<Revision<D>>> {
    // Nothing is defined under a name that no stream can have.
    let Ok(stream) = journal.definition::<D>(project, name) else { return Ok(None) };
    match revision {
        Some(number) => {
            // Whoever recorded the number had read it, so a shorter stream is most likely a deposed leader's.
            let mut retries = Backoff::BROKER.start();
            while stream.head().await?.offset < number
                && stream.refresh().await?.offset < number
                && retries.failures() < READS_FOR_REVISION
            {
                retries.pause().await;
            }
            stream.revision(number).await
        }
        None => {
            stream.refresh().await?;
            stream.latest_revision().await
        }
    }
}
