//! Says which work is ready for a worker, which is held, and when that changes by itself.

use std::collections::BTreeSet;

use everturn_base::Timestamp;
use everturn_contracts::{
    calls::OpenCall,
    seconds,
    work::{Release, StepKind},
};

use crate::{
    Board, Lease, limits,
    protocol::WorkKind,
    work::{Run, Step, Work},
};

/// Work that waits for a worker.
#[derive(Clone, Debug, PartialEq)]
pub struct Offer {
    /// The offset of the run or the call.
    pub work: u64,
    pub kind: WorkKind,
    /// The agent or the tool.
    pub name: String,
    /// The build that last ran the turn, and whose code is sure to fit its steps.
    pub preferred_build: Option<String>,
    /// The builds whose code does not fit the turn's steps.
    pub refused_builds: BTreeSet<String>,
    /// When it became ready.
    pub since: Timestamp,
    /// The journal already says that it waits for a worker.
    pub is_noted: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct HeldLease {
    /// The offset of the run or the call.
    pub work: u64,
    /// The agent or the tool.
    pub name: String,
    pub lease: Lease,
    pub is_cancelled: bool,
}

impl Board {
    pub fn offers(&self, now: Timestamp) -> Vec<Offer> {
        self.work.keys().filter_map(|id| self.offer(*id, now)).collect()
    }

    pub fn leases(&self) -> Vec<HeldLease> {
        let held = |(id, work): (&u64, &Work)| {
            let is_cancelled = match &work.run {
                Some(run) => run.is_cancelled,
                None => self.calls.open.get(id).is_some_and(|call| call.is_abandoned),
            };
            Some(HeldLease { work: *id, name: work.name.clone(), lease: work.lease.clone()?, is_cancelled })
        };
        self.work.iter().filter_map(held).collect()
    }

    /// Returns the times at which a parked run's timer ends, or a call times out.
    pub fn due_times(&self) -> Vec<Timestamp> {
        let due = |(id, work): (&u64, &Work)| match &work.run {
            Some(run) => run.wakes_at(),
            None => self.times_out_at(*id),
        };
        self.work.iter().filter_map(due).collect()
    }

    /// Returns the open model steps of cancelled runs. Their turns end once these are closed.
    pub fn cancelled_live_steps(&self) -> Vec<u64> {
        let runs = self.work.values().filter_map(|work| work.run.as_ref());
        runs.filter(|run| run.is_cancelled).flat_map(Run::open_model_steps).collect()
    }

    pub(crate) fn offer(&self, id: u64, now: Timestamp) -> Option<Offer> {
        let work = self.work.get(&id).filter(|_| self.is_ready(id, now))?;
        let run = work.run.as_ref();
        let is_held = run.is_some_and(|run| matches!(run.released, Some(Release::Held { .. })));
        let woke_at = run.and_then(Run::wakes_at).filter(|time| *time <= now);
        Some(Offer {
            work: id,
            kind: if run.is_some() { WorkKind::Turn } else { WorkKind::Call },
            name: work.name.clone(),
            preferred_build: work.build.clone().filter(|_| run.is_some() && !is_held),
            refused_builds: run.map(|run| run.refused_builds.clone()).unwrap_or_default(),
            since: woke_at.map_or(work.since, |time| time.max(work.since)),
            is_noted: work.is_noted || is_held,
        })
    }

    pub(crate) fn is_ready(&self, id: u64, now: Timestamp) -> bool {
        let Some(work) = self.work.get(&id).filter(|work| work.lease.is_none()) else { return false };
        let Some(run) = &work.run else { return self.calls.open.get(&id).is_some_and(OpenCall::may_start) };
        let may_go_on = |step: &u64| run.steps.get(step).is_none_or(|step| self.may_go_on(step, now));
        let is_waiting = matches!(&run.released,
            Some(Release::Parked { steps }) if !steps.is_empty() && !steps.iter().any(may_go_on));
        !is_waiting && !self.is_paused && run.lapses < limits::FRUITLESS_LEASES
    }

    /// Returns whether a step that was told to wait would now get another answer.
    pub(crate) fn may_go_on(&self, step: &Step, now: Timestamp) -> bool {
        let call = step.call.and_then(|call| self.calls.open.get(&call));
        step.outcome.is_some()
            || step.until.is_some_and(|until| until <= now)
            || match step.kind {
                StepKind::Step | StepKind::Tool => call.is_some_and(OpenCall::may_start),
                StepKind::Signal => self.signal_for(step).is_some(),
                StepKind::Model => true,
                StepKind::Sleep | StepKind::Call | StepKind::Agent => false,
            }
    }

    /// Returns the offset of the oldest signal that a step could take.
    pub(crate) fn signal_for(&self, step: &Step) -> Option<u64> {
        self.signals.iter().find(|(_, name)| **name == step.name).map(|(offset, _)| *offset)
    }

    /// Returns when the running attempt of a call to a declared tool times out.
    pub(crate) fn times_out_at(&self, call: u64) -> Option<Timestamp> {
        let lease = self.work.get(&call)?.lease.as_ref()?;
        let attempt = self.attempts.get(&call).filter(|attempt| attempt.lease == *lease)?;
        Some(attempt.started_at + seconds(self.calls.open.get(&call)?.request.timeout_seconds))
    }
}

impl Run {
    fn wakes_at(&self) -> Option<Timestamp> {
        let Some(Release::Parked { steps }) = &self.released else { return None };
        steps.iter().filter_map(|step| self.steps.get(step)?.until).min()
    }
}
