//! JavaScript tools, made durable by replay.
//!
//! A script is a pure function of its arguments and of the recorded results of its calls. Each step runs
//! it from the start, and the calls that have no result yet become tool calls like any other. So a
//! script that waits holds no engine, and a crash loses nothing.

mod engine;
mod marks;
mod process;
mod state;
mod step;

use std::path::PathBuf;

use everturn_contracts::{
    calls::{CallEvent, Gate, HostEvent, OpenCall, Origin, Refused, Target, ToolCall},
    conversation,
    mounts::Listing,
    tool::Kind,
};
use everturn_sdk::{
    Attempt, Failure, FairPool, Fault, Outcome, Performs, Plan, Processor, Recovery, Settled, Streams, Terms,
    events, host, is_suspended,
};
use everturn_tool_calls::{Asking, Caller, Toolbox, request_calls};
use everturn_tools_contract::limits;

use self::state::{Progress, Run, ScriptEvent, State, Step, Wanted};

pub use self::process::run_script_if_asked;

events! {
    pub(crate) enum Emitted {
        Step(Step),
        Call(ToolCall),
        Refused(Refused),
        Settled(Settled<ToolCall>),
        Listing(Listing),
        Listed(Settled<Listing>),
    }
}

pub(crate) struct Scripts {
    engines: FairPool,
    program: PathBuf,
}

impl Scripts {
    pub fn new(program: PathBuf) -> Self {
        Self { program, engines: FairPool::with_headroom(limits::SCRIPT_ENGINES as u64) }
    }
}

impl Processor for Scripts {
    const NAME: &'static str = "scripts";
    const STREAMS: Streams = Streams::Kind(conversation::KIND);
    /// A script's own limit on calls must stop it before this limit does. Each call takes a request and a
    /// step.
    const BURST: u32 = limits::STEPS * (limits::CALLS_PER_STEP * 3 * limits::SCRIPT_CALLS) as u32;
    /// Every event about a script or one of its calls is addressed to all domains.
    const ADDRESSED_ONLY: bool = true;

    type State = State;
    type Emits = Emitted;
    type Performs = (Step,);

    /// A script that waits for its calls has no open request and no timer, so any settlement must wake it.
    fn wakes_for(&self, event: &ScriptEvent) -> bool {
        match event {
            ScriptEvent::Host(host::Event::Call(HostEvent::Call(CallEvent::Requested(call)))) => {
                matches!(call.target, Target::Script(_)) || matches!(call.origin, Origin::Script { .. })
            }
            _ => true,
        }
    }

    fn reconcile(&self, state: &State, plan: &mut Plan<Self>) {
        for (step, _) in state.steps.iter().filter(|(_, script)| !state.runs.contains_key(script)) {
            plan.cancel(*step);
        }
        let is_suspended = !state.runs.is_empty() && is_suspended(plan);
        let open = |(id, run)| Some((id, run, state.host.calls.open.get(id)?));
        let mut has_requested = false;
        for (id, run, call) in state.runs.iter().filter_map(open) {
            if call.is_abandoned {
                plan.settle::<ToolCall>(*id, 0, Outcome::Cancelled { output: String::new() });
            } else if is_suspended {
                state.steps.keys().for_each(|step| plan.hold(*step));
            } else if let Some(wanted) = &run.wanted {
                // Only one script's calls are requested at a time, so that a plan fits a commit and asks for
                // a listing once.
                if !std::mem::replace(&mut has_requested, true) {
                    request(state, plan, *id, call, run, wanted);
                }
            } else if call.may_start() {
                advance(state, plan, *id, call, run);
            }
        }
    }
}

fn advance(state: &State, plan: &mut Plan<Scripts>, id: u64, call: &OpenCall, run: &Run) {
    let is_stepping = state.steps.values().any(|script| *script == id);
    let is_overdue = run.seen.is_none() && plan.now() >= call.overdue_at;
    let outcome = match &run.verdict {
        Some(Ok(result)) => Outcome::Succeeded(result.clone()),
        // The error must say how each call ended, so the calls under way are waited for.
        Some(Err(_)) if state.host.calls.made_by(id).any(|(_, made)| made.gate == Gate::Open) => return,
        Some(Err(fault)) => Outcome::Failed(run.explain(fault.clone())),
        None if is_stepping || is_overdue || run.seen == Some(run.ended.len()) => return,
        None => return plan.start(Step { script: id, results: run.ended.len() }),
    };
    plan.settle::<ToolCall>(id, 0, outcome);
}

fn request(state: &State, plan: &mut Plan<Scripts>, id: u64, script: &OpenCall, run: &Run, wanted: &Wanted) {
    let Some(mut toolbox) = Toolbox::resolve(plan, &state.mounts, &wanted.capabilities) else { return };
    toolbox.0.retain(|(_, tool)| !matches!(tool.kind, Kind::Script | Kind::Agent));
    let ToolCall { turns, principal, .. } = &script.request;
    if !toolbox.is_listed(plan, &state.mounts, turns.first().copied().unwrap_or(id), true) {
        return;
    }
    let caller = Caller {
        turns,
        principal: principal.as_ref(),
        offers: &toolbox.offers(&state.mounts),
        doubted: &state
            .host
            .calls
            .doubted()
            .chain(run.doubted.iter().map(String::as_str))
            .collect::<Vec<_>>(),
        task_steps: Err(Fault::new("tool_not_found", "a script cannot hand out tasks")),
        guards: &script.request.handling.inner_guards,
        background_room: None,
        recording: None,
    };
    let calls = (run.calls.len() - wanted.calls.len()..).zip(&wanted.calls).map(|(index, call)| Asking {
        is_repeating: false,
        origin: Origin::Script { call: id, index },
        name: &call.tool,
        arguments: Ok(&call.arguments),
    });
    plan.caused_by(id);
    request_calls(plan, &caller, &calls.collect::<Vec<_>>());
}

impl Performs<Step> for Scripts {
    fn terms(&self, _: &Step) -> Terms {
        Terms { recovery: Recovery::Repeat, max_failures: limits::TOOL_ATTEMPTS, ..Terms::default() }
    }

    async fn perform(&self, attempt: &Attempt<Self, Step>) -> Result<Progress, Failure> {
        let (id, state) = (attempt.request.script, &attempt.state);
        let open = state.host.calls.open.get(&id).zip(state.runs.get(&id));
        let (call, run) = open.ok_or_else(|| Failure::permanent("cancelled", "the script has ended"))?;
        let stepping = step::perform(self, attempt, &call.request, run);
        host::traced_step(attempt.stream(), id, &call.request, stepping).await.map_err(host::bounded)
    }
}
