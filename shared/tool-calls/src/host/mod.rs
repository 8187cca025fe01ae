//! Hosting tools: [`ToolHost`] is the processor, and [`Tools`] is what a domain gives it.

mod content;
mod dispatch;
mod pieces;
mod processor;
mod progress;
mod results;

use std::{collections::BTreeMap, ops::RangeInclusive, time::Duration};

use everturn_contracts::limits;
use everturn_contracts::{
    calls::{CallEvent, HostEvent, OpenCall, OpenCalls, Target, ToolCall},
    mounts::{MountEvent, Mounted, Unmounted},
};
use everturn_processor::{
    Outcome, Plan, Processor, Recorded, Recovery, Reducer, Skip, Terms, Timestamp, events,
};
use serde::{Deserialize, Serialize};

pub use self::{
    content::{Content, NewFile, sniff},
    dispatch::{arguments, call_key, definition, may_act, timed_out, traced_step, within},
    pieces::{PIECE_BYTES, file_piece, text_piece},
    processor::{ListsFunctions, Reply, ToolAttempt, ToolHost, Tools},
    progress::Reporter,
    results::{bounded, keep_content},
};

/// The time that each attempt gets beyond its time-out, to wait its turn, to store its result, and to pause afterwards.
const SLACK: Duration = Duration::from_secs(15 * 60);

events! {
    /// The events that [`State`] folds.
    pub enum Event { Call(HostEvent), Mount(MountEvent) }
}

/// What a host knows of a conversation: its open calls, and the tools that it has mounted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    /// The calls that have not ended, whichever domain hosts them.
    pub calls: OpenCalls,
    /// For each mounted name, the revisions that have not been revoked. The last is in force.
    mounted: BTreeMap<String, RangeInclusive<u64>>,
    /// For each MCP server, the latest turn in which a call may have left something in its session.
    #[serde(default)]
    pub servers_used: BTreeMap<String, u64>,
}

impl Reducer for State {
    const VERSION: u32 = 2;

    type Consumes = Event;

    fn reduce(&mut self, recorded: &Recorded<Event>) -> Result<(), Skip> {
        self.apply(recorded.offset, recorded.time, &recorded.event);
        Ok(())
    }
}

impl AsRef<Self> for State {
    fn as_ref(&self) -> &Self {
        self
    }
}

impl State {
    /// Folds one event. A reducer that holds this state calls it.
    pub fn apply(&mut self, offset: u64, time: Timestamp, event: &Event) {
        match event {
            Event::Call(HostEvent::Call(event)) => {
                if let Some(OpenCall { request, .. }) = self.calls.apply(offset, time, event)
                    && let CallEvent::Settled(settled) = event
                    && matches!(settled.outcome, Outcome::Succeeded(_) | Outcome::Uncertain(_))
                    && let (Target::Mcp { server, .. }, Some(turn)) = (request.target, request.turns.first())
                {
                    self.servers_used.insert(server.name, *turn);
                }
            }
            Event::Call(HostEvent::Cancel(cancel)) => self.calls.cancel(cancel.turn),
            Event::Mount(MountEvent::Mounted(Mounted { name, .. })) => {
                let first = self.mounted.get(name).map_or(offset, |revisions| *revisions.start());
                self.mounted.insert(name.clone(), first..=offset);
            }
            Event::Mount(MountEvent::Unmounted(Unmounted { name, revision })) => {
                if let Some(revisions) = self.mounted.get_mut(name).filter(|live| live.contains(revision)) {
                    *revisions = revision + 1..=*revisions.end();
                }
                self.mounted.retain(|_, revisions| !revisions.is_empty());
            }
            Event::Mount(_) => {}
        }
    }

    /// Cancels the calls that nobody waits for, and holds those that may not start. A call that is overdue is held too,
    /// because the agent domain settles it.
    fn reconcile<P: Processor>(&self, plan: &mut Plan<P>) {
        let is_suspended = !self.calls.open.is_empty() && crate::is_suspended(plan);
        for (id, call) in &self.calls.open {
            if call.is_abandoned {
                plan.cancel(*id);
            } else if is_suspended || !call.may_start() || plan.now() >= call.overdue_at {
                plan.hold(*id);
            }
        }
    }

    /// Holds all of a domain's calls but one, so that they run one at a time and in order. Returns that one.
    pub fn run_in_order<P: Processor>(&self, domain: &str, plan: &mut Plan<P>) -> Option<(u64, &OpenCall)> {
        let hosted = || self.calls.open.iter().filter(|(_, call)| is_hosted_by(&call.request, domain));
        let running = hosted().find(|(id, _)| plan.is_running(**id));
        let ready = hosted().find(|(_, call)| call.may_start() && plan.now() < call.overdue_at);
        let chosen = running.or(ready).map(|(id, call)| (*id, call));
        for (id, _) in hosted().filter(|(id, _)| chosen.is_none_or(|(chosen, _)| chosen != **id)) {
            plan.hold(*id);
        }
        chosen
    }
}

/// Returns whether a call is to one of this domain's functions.
pub fn is_hosted_by(call: &ToolCall, domain: &str) -> bool {
    matches!(&call.target, Target::Function { domain: host, .. } if host == domain)
}

/// Returns the terms of a call, which follow from its time-out and from whether it is repeatable.
fn terms(call: &ToolCall) -> Terms {
    // A request does not say when it was made, so it is given the longest wait that an approval can have.
    // Nor does it say whether its tool needs an account, so any that could is given time to wait for one.
    let may_park = call.principal.is_some()
        && matches!(call.target, Target::Http(_) | Target::Rest { .. } | Target::Mcp { .. });
    let may_ask = matches!(call.target, Target::Mcp { .. });
    let may_need_approval = call.approval.is_some() || !call.handling.guards.is_empty();
    let approval =
        limits::TOOL_WAIT * [may_need_approval, may_park, may_ask].into_iter().map(u32::from).sum();
    let attempt = Duration::from_secs(call.timeout_seconds).min(limits::TOOL_WAIT) + SLACK;
    Terms {
        expires_in: approval + attempt * limits::TOOL_ATTEMPTS,
        recovery: match &call.target {
            // A GET changes nothing, so nothing about it can be uncertain.
            Target::Rest { operation, .. } if operation.is_safe() => Recovery::Repeat,
            _ if call.repeatable => Recovery::Resend,
            _ => Recovery::Uncertain,
        },
        max_failures: limits::TOOL_ATTEMPTS,
        ..Terms::default()
    }
}
