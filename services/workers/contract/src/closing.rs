//! Decides what becomes of the calls that a lease, a run or a turn leaves behind.

use everturn_base::{
    Timestamp, events,
    obligation::{Fault, Outcome, Settled},
};
use everturn_contracts::{
    calls::{OpenCall, Target, ToolCall, ToolResult},
    limits::TOOL_ATTEMPTS,
    work::{Release, Released, RunEnded},
};

use crate::{
    Board, Lease,
    board::{is_to_worker, step_of},
    limits,
};

const WORKER_LOST: &str = "worker_lost";

events! {
    /// The events that end leases and clean up after them.
    pub enum Written { Released(Released), Settled(Settled<ToolCall>), RunEnded(RunEnded) }
}

pub(crate) fn settlement(id: u64, call: &OpenCall, outcome: Outcome<ToolResult>) -> Written {
    Written::Settled(Settled { request: id, attempt: call.attempt, outcome })
}

pub(crate) fn cancelled<T>() -> Outcome<T> {
    Outcome::Cancelled { output: String::new() }
}

impl Board {
    /// Returns the events that end the lease on some work, because its worker was not heard from.
    pub fn lapse(&self, work: u64) -> Vec<Written> {
        self.release(work, Release::Lapsed, &lost())
    }

    /// Returns the events that are owed with no worker's help: for a call that has timed out, a run that keeps losing
    /// its workers, and the calls and the runs that nobody waits for.
    pub fn tidy(&self, now: Timestamp) -> Vec<Written> {
        for (id, work) in &self.work {
            if self.times_out_at(*id).is_some_and(|time| time <= now) {
                let fault = Fault::new("tool_timeout", "the tool gave no answer in time");
                return self.release(*id, Release::Lapsed, &fault);
            }
            if work.run.as_ref().is_some_and(|run| run.lapses >= limits::FRUITLESS_LEASES) {
                let message = format!(
                    "{} workers in a row died or froze in this turn before any step ended; look in their logs",
                    limits::FRUITLESS_LEASES
                );
                let error = Some(Fault::new(WORKER_LOST, message));
                return self.end(RunEnded { run: *id, error, ..RunEnded::default() });
            }
        }
        let is_ours = |call: &OpenCall| is_to_worker(&call.request) || call.request.target == Target::Step;
        let unwanted = self.calls.open.iter().filter(|(_, call)| call.is_abandoned && is_ours(call));
        let idle = unwanted.filter(|(id, _)| !self.is_running(**id));
        let ends =
            self.given_up.iter().map(|&run| Written::RunEnded(RunEnded { run, ..RunEnded::default() }));
        idle.map(|(id, call)| settlement(*id, call, cancelled())).chain(ends).collect()
    }

    /// Returns the events that end a lease before its work. `fault` says why a running call is uncertain.
    pub(crate) fn release(&self, work: u64, reason: Release, fault: &Fault) -> Vec<Written> {
        let Some(lease) = self.work.get(&work).and_then(|work| work.lease.as_ref()) else {
            return Vec::new();
        };
        let may_run_again = |call: &OpenCall| {
            call.request.repeatable && (call.request.target == Target::Step || call.attempt < TOOL_ATTEMPTS)
        };
        let cut_off = self.running_under(lease).filter(|(_, call)| !may_run_again(call));
        let uncertain = cut_off.map(|(id, call)| settlement(id, call, Outcome::Uncertain(fault.clone())));
        // The release comes first, so that the fold knows that no worker has seen those outcomes.
        [Written::Released(Released { work, reason })].into_iter().chain(uncertain).collect()
    }

    /// Returns the events that end a run. The agent domain abandons any call that Everturn is making for it.
    pub(crate) fn end(&self, ended: RunEnded) -> Vec<Written> {
        let is_of_run = |call: &OpenCall| {
            let steps = self.run(ended.run).map(|run| &run.steps);
            steps.zip(step_of(call.request.origin)).is_some_and(|(steps, step)| steps.contains_key(&step))
        };
        let mut written = Vec::new();
        for (id, call) in self.calls.open.iter().filter(|(_, call)| is_of_run(call)) {
            let is_inline = call.request.target == Target::Step;
            if is_inline && call.may_have_acted && !call.request.repeatable {
                let fault = Fault::new("left_running", "the agent's code ended while this step was running");
                written.push(settlement(*id, call, Outcome::Uncertain(fault)));
            } else if is_inline || !call.may_be_under_way() {
                written.push(settlement(*id, call, cancelled()));
            }
        }
        written.push(Written::RunEnded(ended));
        written
    }

    /// Returns the open calls that a lease has started.
    pub(crate) fn running_under(&self, lease: &Lease) -> impl Iterator<Item = (u64, &OpenCall)> {
        let started = self.attempts.iter().filter(move |(_, attempt)| attempt.lease == *lease);
        started.filter_map(|(id, _)| Some((*id, self.calls.open.get(id)?)))
    }

    /// Returns whether a call was started under a lease that still holds.
    pub(crate) fn is_running(&self, call: u64) -> bool {
        let Some(attempt) = self.attempts.get(&call) else { return false };
        self.work.values().any(|work| work.lease.as_ref() == Some(&attempt.lease))
    }
}

pub(crate) fn lost() -> Fault {
    Fault::new(WORKER_LOST, "its worker was lost while it ran, so it may or may not have happened")
}
