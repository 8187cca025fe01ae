//! Requests a reply's tool calls, and makes sure that each one ends.

use everturn_contracts::limits;
use everturn_contracts::{
    agent::Agent,
    calls::{Gate, OpenCall, Origin, Overdue, Target, ToolCall, ToolResult},
    tool::STAY_SILENT,
};
use everturn_sdk::{Fault, Outcome};
use everturn_tool_calls::{
    Asking, Caller, Offer, Toolbox,
    finder::{Finder, Forwarded},
    request_calls,
};

use super::Plan;
use crate::{
    client,
    runtime_tools::RuntimeTool,
    state::{Conversation, DelegatedTask, Run, Step},
};

/// Lets `request` make calls for a run. The tasks among them may make `steps` model calls between them.
pub(super) fn as_caller(
    state: &Conversation,
    run: &Run,
    (agent, offers): (&Agent, &[Offer]),
    steps: u32,
    plan: &mut Plan,
    request: impl FnOnce(&mut Plan, &Caller),
) {
    // A call that was uncertain when the model was asked still counts as uncertain, because the model chose
    // without knowing.
    let mut doubted: Vec<_> = run
        .doubted
        .iter()
        .map(String::as_str)
        .chain(state.calls.doubted())
        .chain(state.tasks.doubted())
        .collect();
    // A withdrawn task ends in a moment, unless a call of its own is still running.
    let unfinished = state
        .calls
        .open
        .values()
        .filter(|call| call.is_task() && call.is_abandoned && call.may_be_under_way());
    doubted.extend(unfinished.map(|call| call.request.tool.as_str()));
    // The turn may have gone on after the backup was taken, and made any of these calls.
    if plan.predates_restore(run.turns[0]) {
        doubted.extend(offers.iter().map(|offer| offer.name.as_str()));
        plan.take_as_new_work();
    }
    let caller = Caller {
        turns: &run.turns,
        principal: run.principal.as_ref(),
        offers,
        doubted: &doubted,
        task_steps: task_steps(state, steps),
        guards: &agent.guards,
        recording: state.recording(),
        // Code, the agent that gave a task, and a client of a model API are all waiting for one whole answer.
        background_room: (run.code.is_none() && run.options.is_none() && state.tasks.own.is_none()).then(
            || {
                let running = state.calls.open.values().filter(|call| call.request.handling.background);
                limits::BACKGROUND_CALLS.saturating_sub(running.count())
            },
        ),
    };
    request(plan, &caller);
}

/// Returns `steps` if this conversation may hand out tasks.
pub(super) fn task_steps(state: &Conversation, steps: u32) -> Result<u32, Fault> {
    if state.tasks.depth() < limits::TASK_DEPTH {
        Ok(steps)
    } else {
        Err(Fault::new("task_too_deep", format!("tasks may be {} deep at most", limits::TASK_DEPTH)))
    }
}

pub(super) fn request(
    state: &Conversation,
    run: &Run,
    step: &Step,
    (agent, tools): (&Agent, &Toolbox),
    plan: &mut Plan,
) {
    let offers = tools.offers(&state.mounts);
    // From here on, a forwarded call counts as a call of the real tool, with that tool's approvals and
    // uncertain calls.
    let forwarder = Finder::among(&offers).map(|finder| finder.call.name);
    let forwarded = step.slots.iter().map(|slot| {
        (forwarder.as_ref() == Some(&slot.call.name)).then(|| Forwarded::parse(&slot.call.arguments))
    });
    let forwarded: Vec<_> = forwarded.collect();
    let asking = step.slots.iter().zip(&forwarded).enumerate().map(|(index, (slot, forwarded))| Asking {
        origin: Origin::Model { request: step.request, index },
        name: match forwarded {
            Some(Ok(forwarded)) => &forwarded.name,
            _ => &slot.call.name,
        },
        is_repeating: run.repeats.needs_approval(step, index),
        arguments: if step.is_cut && index + 1 == step.slots.len() {
            Err(Fault::new(
                "arguments_cut",
                "the reply reached its token limit within this call, so it was not run",
            ))
        } else if index >= limits::CALLS_PER_STEP {
            Err(Fault::new(
                "too_many_calls",
                format!("a reply may make {} calls at most", limits::CALLS_PER_STEP),
            ))
        } else if slot.call.name == STAY_SILENT {
            Err(Fault::new("invalid_call", "this tool is not offered, or was not the reply's only call"))
        } else if let Some(fault) =
            run.options.as_ref().and_then(|options| client::refusal(&slot.call, options))
        {
            Err(fault)
        } else {
            match forwarded {
                Some(Ok(forwarded)) => Ok(&forwarded.arguments),
                Some(Err(fault)) => Err(fault.clone()),
                None => Ok(&slot.call.arguments),
            }
        },
    });
    let asking: Vec<_> = asking.collect();
    // One step is kept back for reading the tasks' answers.
    let task_steps = run.allowed_steps.saturating_sub(run.steps + 1);
    as_caller(state, run, (agent, &offers), task_steps, plan, |plan, caller| {
        request_calls(plan, caller, &asking)
    });
}

/// Settles the tasks that have ended, and any call whose host has gone silent, so that
/// no turn waits for ever. Returns whether the plan must end here.
pub(super) fn settle_ended(state: &Conversation, plan: &mut Plan) -> bool {
    for (id, call) in &state.calls.open {
        let outcome = match state.tasks.delegated.get(id) {
            Some(DelegatedTask::Finished(outcome)) => outcome.clone().map(ToolResult::from),
            // Its host says the same, but may be away until the call is overdue. A task at work guards its own calls.
            None if plan.predates_restore(*id) && !call.request.repeatable => {
                Outcome::Uncertain(Fault::restored())
            }
            None if call.is_task() && call.is_abandoned => Outcome::Cancelled { output: String::new() },
            _ if is_needless(state, call) => Outcome::Cancelled { output: String::new() },
            // Its guards' calls have deadlines of their own, and so has a question.
            _ if call.gate == Gate::Guarded || is_answered_here(call) => continue,
            // The workers domain watches the lease under which a step runs.
            _ if call.request.target == Target::Step => continue,
            _ if state.calls.made_by(*id).next().is_some() || !plan.is_due(call.overdue_at) => continue,
            _ if call.may_have_acted && !call.is_late => {
                plan.emit(Overdue { call: *id });
                return true;
            }
            _ => overdue(call),
        };
        plan.settle::<ToolCall>(*id, call.attempt, outcome);
        return true;
    }
    false
}

fn is_answered_here(call: &OpenCall) -> bool {
    RuntimeTool::of(&call.request.target).is_some()
}

/// Returns whether nobody wants a call's outcome, and no host would end it.
fn is_needless(state: &Conversation, call: &OpenCall) -> bool {
    let has_no_turn = || !call.request.turns.iter().any(|turn| state.turns.0.contains_key(turn));
    match call.request.origin {
        _ if call.is_abandoned => is_answered_here(call) || call.gate == Gate::Guarded,
        Origin::Guard { subject, .. } => {
            !call.request.turns.is_empty() && !state.calls.open.contains_key(&subject) && has_no_turn()
        }
        _ => false,
    }
}

fn overdue(call: &OpenCall) -> Outcome<ToolResult> {
    if call.is_task() && call.may_be_under_way() {
        Outcome::Uncertain(Fault::new("timeout", "the task did not end in time, and was stopped"))
    } else if call.may_be_under_way() {
        Outcome::Uncertain(Fault::new(
            "worker_lost",
            "the call may have begun, and its worker was not heard from again",
        ))
    } else {
        Outcome::Failed(Fault::new("tool_unavailable", "no worker saw the call through in time"))
    }
}
