//! Requests a reply's tool calls, and makes sure that each one ends.

use everturn_contracts::limits;
use everturn_contracts::{
    calls::{OpenCall, Origin, Overdue, Target, ToolCall, ToolResult},
    tool::{STAY_SILENT, Tool},
};
use everturn_sdk::{Fault, Lookup, Outcome};
use everturn_tool_calls::{
    Asking, Caller, Offer, Toolbox,
    finder::{self, Finder, Forwarded, Search},
    request_calls,
};

use super::{Plan, load_agent};
use crate::{
    client,
    state::{Conversation, DelegatedTask, Run, Step},
};

/// Lets `request` make calls for a run. The tasks among them may make `task_steps` model calls between them.
pub(super) fn as_caller(
    state: &Conversation,
    run: &Run,
    offers: &[Offer],
    task_steps: u32,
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
    let task_steps = if state.tasks.depth() < limits::TASK_DEPTH {
        Ok(task_steps)
    } else {
        Err(Fault::new("task_too_deep", format!("tasks may be {} deep at most", limits::TASK_DEPTH)))
    };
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
        task_steps,
    };
    request(plan, &caller);
}

pub(super) fn request(state: &Conversation, run: &Run, step: &Step, tools: &Toolbox, plan: &mut Plan) {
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
    as_caller(state, run, &offers, task_steps, plan, |plan, caller| request_calls(plan, caller, &asking));
}

/// Settles the searches for tools, the tasks that have ended, and any call whose host has gone silent, so
/// that no turn waits for ever. Returns whether the plan must end here.
pub(super) fn settle_ended(state: &Conversation, plan: &mut Plan) -> bool {
    for (id, call) in &state.calls.open {
        if finder::is_search(&call.request.target) {
            answer_search(state, *id, call, plan);
            return true;
        }
        let outcome = match state.tasks.delegated.get(id) {
            Some(DelegatedTask::Finished(outcome)) => outcome.clone().map(ToolResult::from),
            // Its host says the same, but may be away until the call is overdue. A task at work guards its own calls.
            None if plan.predates_restore(*id) && !call.request.repeatable => {
                Outcome::Uncertain(Fault::restored())
            }
            None if call.is_task() && call.is_abandoned => Outcome::Cancelled { output: String::new() },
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

fn answer_search(state: &Conversation, id: u64, call: &OpenCall, plan: &mut Plan) {
    let Some(run) = state.run.as_ref().filter(|_| !call.is_abandoned) else {
        return plan.settle::<ToolCall>(id, 0, Outcome::Cancelled { output: String::new() });
    };
    let Some((_, tools)) = load_agent(state, &run.turns, &run.agent, run.revision, plan) else { return };
    // While a look-up is pending, the runner discards this plan and makes it again.
    let settings = |name: &str| match plan.definition::<Tool>(name, None) {
        Lookup::Found(latest) => Some(&latest.definition),
        Lookup::Missing | Lookup::Pending => None,
    };
    let outcome = match call.request.arguments.decode::<Search>() {
        Ok(search) => Outcome::Succeeded(search.answer(&tools.offers(&state.mounts), settings).into()),
        Err(error) => Outcome::Failed(Fault::new("invalid_arguments", error)),
    };
    plan.settle::<ToolCall>(id, 0, outcome);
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
