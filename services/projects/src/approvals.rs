//! Puts calls that need a person into the project's inbox, and ends those that get no approval or no account.

use std::collections::BTreeSet;

use everturn_contracts::{
    account::NOT_CONNECTED,
    approval::{self, Asked, Decided},
    calls::{
        APPROVAL_EXPIRED, CallEvent, Gate, HostEvent, OpenCall, OpenCalls, REJECTED, ToolCall, ToolResult,
    },
    conversation,
};
use everturn_projects_contract::inbox::{Closed, Inbox, Opened};
use everturn_sdk::{
    Effects, Fault, Outcome, Plan, Processor, Recorded, Reducer, Settled, Skip, Streams, events,
};
use serde::{Deserialize, Serialize};

pub(crate) struct Approvals;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct PendingCalls {
    calls: OpenCalls,
    pending: BTreeSet<u64>,
    /// The calls that stopped waiting with the last event.
    just_closed: Vec<u64>,
}

impl Reducer for PendingCalls {
    type Consumes = HostEvent;

    fn reduce(&mut self, recorded: &Recorded<HostEvent>) -> Result<(), Skip> {
        self.calls.reduce(recorded)?;
        let is_pending =
            |(_, call): &(&u64, &OpenCall)| matches!(call.gate, Gate::Pending { .. }) && !call.is_abandoned;
        let pending = self.calls.open.iter().filter(is_pending).map(|(id, _)| *id).collect();
        self.just_closed = self.pending.difference(&pending).copied().collect();
        self.pending = pending;
        Ok(())
    }
}

events! {
    pub(crate) enum Emitted { Opened(Opened), Closed(Closed), Asked(Asked), Settled(Settled<ToolCall>) }
}

impl Processor for Approvals {
    const NAME: &'static str = "approvals";
    const STREAMS: Streams = Streams::Kind(conversation::KIND);
    const ALL_HISTORY: bool = true;
    const ADDRESSED_ONLY: bool = true;

    type State = PendingCalls;
    type Emits = Emitted;
    type Performs = ();

    fn on_event(&self, state: &PendingCalls, recorded: &Recorded<HostEvent>, effects: &mut Effects<Self>) {
        let stream = effects.stream();
        // Nobody is asked about an evaluation.
        if everturn_contracts::recording::is_trial(stream) {
            return;
        }
        let (Ok(approvals), Ok(uncertain)) =
            (Inbox::Approvals.stream(stream.project()), Inbox::UncertainCalls.stream(stream.project()))
        else {
            return;
        };
        for call in &state.just_closed {
            effects.post(&approvals, Closed { conversation: stream.clone(), call: *call });
        }
        let HostEvent::Call(event) = &recorded.event else { return };
        let (conversation, call) = (stream.clone(), event.call(recorded.offset));
        match event {
            CallEvent::Requested(_) | CallEvent::Passed(_) | CallEvent::Required(_)
                if state.pending.contains(&call) =>
            {
                // The inbox entry comes first, so that a turn never says `waiting` before its approval is listed.
                effects.post(&approvals, Opened { conversation, call });
                effects.emit(Asked { call, id: approval::id(stream, call) });
            }
            CallEvent::Settled(_) if let Some(tool) = state.calls.uncertain.get(&call) => {
                metrics::counter!("everturn_uncertain_calls_total").increment(1);
                tracing::warn!(%stream, call, tool, "nobody knows whether a call happened; resolve it");
                effects.post(&uncertain, Opened { conversation, call });
            }
            CallEvent::Resolved(_) => effects.post(&uncertain, Closed { conversation, call }),
            _ => {}
        }
    }

    /// Ignores other events, because a pending call has a timer, so every later event of its conversation wakes this
    /// processor anyway.
    fn wakes_for(&self, event: &HostEvent) -> bool {
        match event {
            HostEvent::Call(CallEvent::Requested(call)) => call.approval.is_some(),
            HostEvent::Call(CallEvent::Passed(passed)) => passed.approval.is_some(),
            HostEvent::Call(CallEvent::Settled(settled)) => matches!(settled.outcome, Outcome::Uncertain(_)),
            HostEvent::Call(
                CallEvent::Required(_)
                | CallEvent::Decided(_)
                | CallEvent::Resolved(_)
                | CallEvent::AccountNeeded(_),
            ) => true,
            _ => false,
        }
    }

    fn reconcile(&self, state: &PendingCalls, plan: &mut Plan<Self>) {
        for (id, call) in &state.calls.open {
            let outcome = match &call.gate {
                // The call may have been approved and made since the backup, so its expiry would not prove that it
                // never ran.
                Gate::Pending { .. } if plan.predates_restore(*id) && !call.request.repeatable => {
                    Outcome::Uncertain(Fault::restored())
                }
                Gate::Rejected(decided) => Outcome::Failed(rejection(decided)),
                Gate::Pending { .. } if call.is_abandoned => Outcome::Cancelled { output: String::new() },
                Gate::Pending { expires_at } if plan.is_due(*expires_at) => Outcome::Failed(Fault::new(
                    APPROVAL_EXPIRED,
                    "Nobody approved this call in time, so it was not made.",
                )),
                Gate::Unconnected { expires_at } if plan.is_due(*expires_at) => unconnected(call),
                _ => continue,
            };
            plan.settle::<ToolCall>(*id, call.attempt, outcome);
        }
    }
}

fn unconnected(call: &OpenCall) -> Outcome<ToolResult> {
    let fault =
        |end| Fault::new(NOT_CONNECTED, format!("The user did not connect their account in time, {end}."));
    if call.may_have_acted {
        Outcome::Uncertain(fault("and an earlier attempt of this call may have happened"))
    } else {
        Outcome::Failed(fault("so this call was not made"))
    }
}

fn rejection(decided: &Decided) -> Fault {
    let comment = decided.comment.as_ref().map(|comment| format!(" Their comment: {comment}"));
    Fault::new(
        REJECTED,
        format!("A person rejected this call, so it was not made.{}", comment.unwrap_or_default()),
    )
}
