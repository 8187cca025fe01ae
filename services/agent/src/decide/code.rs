//! Hands turns to an agent that a user's worker runs, and requests the calls and the tasks that its code asks for.

use everturn_contracts::{
    agent::Agent,
    calls::{Origin, Refused},
    conversation::{CancelRequested, TurnsRefused},
    question::ASK_USER,
    sources::RUNTIME_TOOLS,
    tool::{Kind, Tool},
    work::RunBegun,
};
use everturn_sdk::{Fault, Lookup, check_id};
use everturn_tool_calls::{Asking, Toolbox, request_calls};

use super::{Plan, calls, choose_revision, guards, no_such_agent, stop_conditions};
use crate::{
    runtime_tools::{add_handoffs, built_in_ref},
    state::{Addressee, Batch, CodeStep, Conversation, Run},
};

/// Returns the revision that is to answer these messages, if a worker runs it.
pub(super) fn worker_agent<'a>(addressee: &Addressee, plan: &mut Plan<'a>) -> Option<(u64, &'a Agent)> {
    let Lookup::Found(revision @ 1..) = choose_revision(plan, addressee) else { return None };
    match plan.definition::<Agent>(&addressee.agent, Some(revision)) {
        Lookup::Found(found) if found.definition.worker => Some((revision, &found.definition)),
        _ => None,
    }
}

pub(super) fn begin(state: &Conversation, batch: Batch, (revision, agent): (u64, &Agent), plan: &mut Plan) {
    if !plan.is_due(batch.ready_at) {
        return;
    }
    plan.caused_by(batch.turns[0]);
    if let Err(error) = stop_conditions::check_budgets(state, agent) {
        return plan.emit(TurnsRefused { turns: batch.turns, error });
    }
    if !guards::have_judged_messages(state, agent, &batch.turns, plan) {
        return;
    }
    let rewritten = state.queue.messages_of(&batch.turns, false).filter(|message| message.is_rewritten);
    let rewritten = rewritten.map(|message| (message.offset, message.text().to_owned())).collect();
    let begun = run_begun(state, (&batch.addressee.agent, revision, agent), plan);
    plan.emit(RunBegun {
        turns: batch.turns,
        principal: batch.principal.cloned(),
        retry_of: batch.retry_of,
        rewritten,
        ..begun
    });
}

/// Gives an agent's code the turns that another agent has handed over.
pub(super) fn take_over(state: &Conversation, run: &Run, agent: &Agent, plan: &mut Plan) {
    let begun = run_begun(state, (&run.agent, run.revision, agent), plan);
    plan.emit(RunBegun {
        turns: run.turns.clone(),
        principal: run.principal.clone(),
        rewritten: run.rewritten.clone(),
        ..begun
    });
}

fn run_begun(state: &Conversation, (name, revision, agent): (&str, u64, &Agent), plan: &Plan) -> RunBegun {
    let mut doubted = Vec::from_iter(state.tasks.doubted().map(str::to_owned));
    doubted.sort();
    doubted.dedup();
    RunBegun {
        agent: name.to_owned(),
        revision,
        doubted,
        sources: state.sources_for(plan.stream(), agent),
        guards: agent.guards.clone(),
        ..RunBegun::default()
    }
}

/// Answers each `call` step and each `agent` step with a request or a refusal.
pub(super) fn answer_steps(state: &Conversation, run: &Run, steps: &[CodeStep], plan: &mut Plan) {
    plan.caused_by(run.turns[0]);
    let is_cancelled = state.turn_of(run).is_some_and(|open| open.is_cancelled());
    if steps.is_empty() || is_cancelled || stop_conditions::is_paused(state, plan) {
        return;
    }
    let agent = match plan.definition::<Agent>(&run.agent, Some(run.revision)) {
        Lookup::Found(found) => &found.definition,
        Lookup::Missing => &Agent::default(),
        Lookup::Pending => return,
    };
    let tools = if steps.iter().all(|step| step.is_task) {
        Some(Toolbox::default())
    } else {
        toolbox(state, run, agent, plan)
    };
    let Some(tools) = tools else { return };
    let offers = tools.offers(&state.mounts);
    for step in steps {
        let origin = Origin::Code { step: step.offset };
        let asking =
            [Asking { origin, name: &step.name, arguments: Ok(&step.arguments), is_repeating: false }];
        let task = match step.is_task.then(|| task_tool(&step.name, plan)).transpose() {
            Ok(task) => task,
            Err(error) => {
                plan.emit(Refused { turns: run.turns.clone(), origin, tool: step.name.clone(), error });
                continue;
            }
        };
        let task = task.as_ref().map(|task| task.offers(&state.mounts));
        let offers = task.as_ref().unwrap_or(&offers);
        // The code does not count its steps against the step limit, so each task may use all of it.
        calls::as_caller(state, run, (agent, offers), run.allowed_steps, plan, |plan, caller| {
            request_calls(plan, caller, &asking)
        });
    }
}

/// Returns the agent's tools as they are now. `None` means that the plan must end here.
fn toolbox(state: &Conversation, run: &Run, agent: &Agent, plan: &mut Plan) -> Option<Toolbox> {
    let mut names = state.tool_names(agent, &state.sources);
    names.extend([ASK_USER, RUNTIME_TOOLS].map(str::to_owned));
    let mut tools = Toolbox::resolve(plan, &state.mounts, &names)?;
    add_handoffs(&mut tools, agent);
    // Servers are asked only now, because most turns of such an agent call none of the project's tools.
    tools.is_listed(plan, &state.mounts, run.turns[0], state.playback.is_none()).then_some(tools)
}

/// Returns a tool that hands a task to this agent, and has its name.
fn task_tool(agent: &String, plan: &mut Plan) -> Result<Toolbox, Fault> {
    let addressee = Addressee { agent: agent.clone(), pinned: None };
    // While the look-up is pending, the runner discards this plan and makes it again.
    if check_id("name", agent).is_err() || matches!(choose_revision(plan, &addressee), Lookup::Missing) {
        return Err(no_such_agent(agent, None));
    }
    let source = built_in_ref(agent);
    let tool = Tool { agent: Some(agent.clone()), ..Tool::of_kind(Kind::Agent) };
    Ok(Toolbox::new(vec![(source, tool)], [agent]))
}

/// Gives up the calls that code left open when it ended its turn, as a cancellation would. Returns whether it added an
/// event to the plan.
pub(super) fn abandon_leftover_calls(state: &Conversation, plan: &mut Plan) -> bool {
    let of_code = state.calls.open.values().filter(|call| matches!(call.request.origin, Origin::Code { .. }));
    let mut turns = of_code.filter(|call| !call.is_abandoned).filter_map(|call| call.request.turns.first());
    let Some(&turn) = turns.find(|turn| !state.turns.0.contains_key(turn)) else { return false };
    plan.emit(CancelRequested { turn });
    true
}
