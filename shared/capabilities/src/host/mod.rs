//! What every host of tools does, whatever it runs.

mod dispatch;
mod results;

use std::{collections::BTreeMap, ops::RangeInclusive, time::Duration};

use everturn_base::limits;
use everturn_contracts::{
    calls::{HostEvent, OpenCalls, ToolCall},
    mounts::{MountEvent, Mounted, Unmounted},
};
use everturn_processor::{Plan, Processor, Recorded, Recovery, Reducer, Skip, Terms, Timestamp, events};
use serde::{Deserialize, Serialize};

pub use self::{
    dispatch::{definition, idempotency_key, may_act, traced, traced_step, within},
    results::{bounded, keep, keep_excerpt},
};

/// For each attempt, beyond its time-out: to wait its turn, to store its result, and to pause afterwards.
const SLACK: Duration = Duration::from_secs(15 * 60);

events! {
    pub enum Event { Call(HostEvent), Mount(MountEvent) }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    pub calls: OpenCalls,
    /// For each mounted name, the revisions that have not been revoked. The last is in force.
    mounted: BTreeMap<String, RangeInclusive<u64>>,
}

impl Reducer for State {
    type Consumes = Event;

    fn reduce(&mut self, recorded: &Recorded<Event>) -> Result<(), Skip> {
        self.apply(recorded.offset, recorded.time, &recorded.event);
        Ok(())
    }
}

impl State {
    pub fn apply(&mut self, offset: u64, time: Timestamp, event: &Event) {
        match event {
            Event::Call(HostEvent::Call(event)) => drop(self.calls.apply(offset, time, event)),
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

    /// Cancels the calls that nobody waits for, and holds those that may not start. A call that is
    /// overdue is the agent's to settle.
    pub fn reconcile<P: Processor>(&self, plan: &mut Plan<P>) {
        for (id, call) in &self.calls.open {
            if call.is_abandoned {
                plan.cancel(*id);
            } else if !call.may_start() || plan.now() >= call.overdue_at {
                plan.hold(*id);
            }
        }
    }
}

pub fn terms(call: &ToolCall) -> Terms {
    // A request does not say when it was made, so it is given the longest wait that an approval can have.
    let approval = if call.approval.is_some() { limits::TOOL_WAIT } else { Duration::ZERO };
    let attempt = Duration::from_secs(call.timeout_seconds).min(limits::TOOL_WAIT) + SLACK;
    Terms {
        expires_in: approval + attempt * limits::TOOL_ATTEMPTS,
        recovery: if call.repeatable { Recovery::Resend } else { Recovery::Uncertain },
        max_failures: limits::TOOL_ATTEMPTS,
        ..Terms::default()
    }
}
