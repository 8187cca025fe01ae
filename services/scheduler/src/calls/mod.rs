//! The scheduler's processor for conversations. It requests the calls of scheduled scripts, and hosts the tools with
//! which agents set schedules. A turn that calls no tools does not wake it.

mod arguments;
mod own;
mod scripts;

use std::{collections::BTreeMap, time::Duration};

use everturn_contracts::{
    calls::{CallEvent, HostEvent, Origin, Refused, ToolCall},
    mounts::{Mounted, Mounts},
    task::Assigned,
    trusted::TrustedContext,
};
use everturn_scheduler_contract::schedule::{DOMAIN, Dropped, Kept, ScriptDue};
use everturn_sdk::{
    Failure, Plan, Recorded, Reducer, Skip, events,
    host::{self, Reply, ToolAttempt, ToolHost, Tools},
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
        Trusted(TrustedContext),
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
    /// The schedule that was dropped last. It is kept so that a repeated cancellation gets the same answer.
    last_dropped: Option<Dropped>,
    is_task: bool,
    /// The conversation's time zone, which is the default of its agents' schedules.
    timezone: Option<String>,
}

impl Reducer for State {
    const VERSION: u32 = 3;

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
                    )) => {
                        self.due.remove(firing);
                    }
                    _ => {}
                }
            }
            Consumed::ScriptDue(due) => {
                self.due.insert(*offset, due.clone());
            }
            Consumed::Kept(Kept { name, call }) => {
                self.own.insert(name.clone(), *call);
            }
            Consumed::Dropped(dropped) => {
                self.own.remove(&dropped.name);
                self.last_dropped = Some(dropped.clone());
            }
            Consumed::Assigned(_) => self.is_task = true,
            Consumed::Trusted(trusted) => self.timezone.clone_from(&trusted.timezone),
        }
        Ok(())
    }
}

impl AsRef<host::State> for State {
    fn as_ref(&self) -> &host::State {
        &self.host
    }
}

impl Tools for Calls {
    const NAME: &'static str = "schedule-calls";

    type State = State;
    type Emits = Emitted;
    type Performs = (ToolCall,);

    fn domain(&self) -> &str {
        DOMAIN
    }

    fn wakes_for(&self, event: &Consumed) -> bool {
        matches!(event, Consumed::ScriptDue(_))
    }

    fn reconcile(&self, state: &State, plan: &mut Plan<ToolHost<Self>>) {
        scripts::request(state, plan);
        // Calls run one at a time, because the quota check of each must see the schedules that earlier calls set.
        state.host.run_in_order(DOMAIN, plan);
    }

    async fn call(&self, attempt: &ToolAttempt<Self>) -> Result<Reply, Failure> {
        Ok(own::call(attempt, self.shortest).await?.to_string().into())
    }
}
