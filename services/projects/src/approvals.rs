//! Puts calls that need a person into the project's inbox, and ends those that get no approval.

use std::collections::BTreeSet;

use everturn_contracts::{
    approval::{self, Asked, Decided},
    calls::{APPROVAL_EXPIRED, CallEvent, Gate, HostEvent, OpenCall, OpenCalls, REJECTED, ToolCall},
    conversation,
    inbox::{Closed, Opened, Tray},
};
use everturn_processor::{
    Effects, Fault, Outcome, Plan, Processor, Recorded, Reducer, Settled, Skip, Streams, events,
};
use serde::{Deserialize, Serialize};

pub(crate) struct Approvals;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Attention {
    calls: OpenCalls,
    pending: BTreeSet<u64>,
    /// The calls that stopped waiting with the last event.
    just_closed: Vec<u64>,
}

impl Reducer for Attention {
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

    type State = Attention;
    type Emits = Emitted;
    type Performs = ();

    fn on_event(&self, state: &Attention, recorded: &Recorded<HostEvent>, effects: &mut Effects<Self>) {
        let stream = effects.stream();
        let (Ok(approvals), Ok(uncertain)) =
            (Tray::Approvals.stream(stream.project()), Tray::UncertainCalls.stream(stream.project()))
        else {
            return;
        };
        for call in &state.just_closed {
            effects.post(&approvals, Closed { conversation: stream.clone(), call: *call });
        }
        let HostEvent::Call(event) = &recorded.event else { return };
        let (conversation, call) = (stream.clone(), event.call(recorded.offset));
        match event {
            CallEvent::Requested(_) if state.pending.contains(&call) => {
                // In this order, so that a turn never says `waiting` before its approval is listed.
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

    fn reconcile(&self, state: &Attention, plan: &mut Plan<Self>) {
        for (id, call) in &state.calls.open {
            let outcome = match &call.gate {
                // It may have been approved and made since the backup, so its expiry would prove nothing.
                Gate::Pending { .. } if plan.predates_restore(*id) && !call.request.repeatable => {
                    Outcome::Uncertain(Fault::restored())
                }
                Gate::Rejected(decided) => Outcome::Failed(rejection(decided)),
                Gate::Pending { .. } if call.is_abandoned => Outcome::Cancelled { output: String::new() },
                Gate::Pending { expires_at } if plan.is_due(*expires_at) => Outcome::Failed(Fault::new(
                    APPROVAL_EXPIRED,
                    "Nobody approved this call in time, so it was not made.",
                )),
                Gate::Pending { .. } | Gate::Open => continue,
            };
            plan.settle::<ToolCall>(*id, 0, outcome);
        }
    }
}

fn rejection(decided: &Decided) -> Fault {
    let comment = decided.comment.as_ref().map(|comment| format!(" Their comment: {comment}"));
    Fault::new(
        REJECTED,
        format!("A person rejected this call, so it was not made.{}", comment.unwrap_or_default()),
    )
}
