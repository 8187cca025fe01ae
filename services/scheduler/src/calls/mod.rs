//! The processor of conversations: it requests the calls of scheduled scripts, and hosts agents' tools.
//! No event of a turn without tools wakes it.

mod arguments;
mod own;
mod scripts;

use std::{collections::BTreeMap, time::Duration};

use everturn_capabilities::host;
use everturn_contracts::{
    calls::{CallEvent, HostEvent, Origin, Refused, Target, ToolCall, ToolResult},
    conversation,
    mounts::{Mounted, Mounts},
    schedule::{DOMAIN, Dropped, Kept, ScriptDue},
    task::Assigned,
};
use everturn_processor::{
    Attempt, Failure, Performs, Plan, Processor, Recorded, Reducer, Skip, Streams, Terms, events,
    system::DependentAdded,
};
use serde::{Deserialize, Serialize};

pub(crate) struct Calls {
    /// The shortest wait and interval that an agent may set.
    pub shortest: Duration,
}

events! {
    pub(crate) enum Consumed {
        Host(host::Event),
        ScriptDue(ScriptDue),
        Kept(Kept),
        Dropped(Dropped),
        Assigned(Assigned),
    }
}

events! {
    pub(crate) enum Emitted {
        Mounted(Mounted),
        Call(ToolCall),
        Refused(Refused),
        Kept(Kept),
        Dropped(Dropped),
        Dependent(DependentAdded),
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct State {
    host: host::State,
    mounts: Mounts,
    /// The scripts whose call has not been requested, by offset.
    due: BTreeMap<u64, ScriptDue>,
    /// The agents' schedules: for each name, the call that first set it.
    own: BTreeMap<String, u64>,
    /// So that a cancellation which is repeated gets the same answer.
    last_dropped: Option<Dropped>,
    is_task: bool,
}

impl Reducer for State {
    type Consumes = Consumed;

    fn reduce(&mut self, Recorded { offset, time, event, .. }: &Recorded<Consumed>) -> Result<(), Skip> {
        match event {
            Consumed::Host(event) => {
                self.host.apply(*offset, *time, event);
                match event {
                    host::Event::Mount(event) => self.mounts.apply(*offset, *time, event),
                    host::Event::Call(HostEvent::Call(
                        CallEvent::Requested(ToolCall { origin: Origin::Schedule { firing }, .. })
                        | CallEvent::Refused(Refused { origin: Origin::Schedule { firing }, .. }),
                    )) => drop(self.due.remove(firing)),
                    _ => {}
                }
            }
            Consumed::ScriptDue(due) => drop(self.due.insert(*offset, due.clone())),
            Consumed::Kept(Kept { name, call }) => drop(self.own.insert(name.clone(), *call)),
            Consumed::Dropped(dropped) => {
                self.own.remove(&dropped.name);
                self.last_dropped = Some(dropped.clone());
            }
            Consumed::Assigned(_) => self.is_task = true,
        }
        Ok(())
    }
}

impl Processor for Calls {
    const NAME: &'static str = "schedule-calls";
    const STREAMS: Streams = Streams::Kind(conversation::KIND);

    type State = State;
    type Emits = Emitted;
    type Performs = (ToolCall,);

    fn reconcile(&self, state: &State, plan: &mut Plan<Self>) {
        state.host.reconcile(plan);
        scripts::request(state, plan);

        // One at a time, so that each call counts the schedules of those before it.
        let ours = || state.host.calls.open.iter().filter(|(_, call)| self.claims(&call.request));
        let running = ours().find(|(id, _)| plan.is_running(**id));
        let ready = ours().find(|(_, call)| call.may_start() && plan.now() < call.overdue_at);
        let chosen = running.or(ready).map(|(id, _)| id);
        ours().filter(|(id, _)| Some(*id) != chosen).for_each(|(id, _)| plan.hold(*id));
    }
}

impl Performs<ToolCall> for Calls {
    fn claims(&self, call: &ToolCall) -> bool {
        matches!(&call.target, Target::Function { domain, .. } if domain == DOMAIN)
    }

    fn terms(&self, call: &ToolCall) -> Terms {
        host::terms(call)
    }

    async fn perform(&self, attempt: &Attempt<Self, ToolCall>) -> Result<ToolResult, Failure> {
        if let Some(tool) = attempt.request.target.tool() {
            host::definition(attempt, &attempt.state.host, tool).await?;
        }
        let work = async {
            let answer = own::call(attempt, self.shortest).await.map_err(host::bounded)?;
            Ok(host::keep(attempt, answer.to_string()).await)
        };
        host::traced(attempt.id, &attempt.request, work).await
    }
}
