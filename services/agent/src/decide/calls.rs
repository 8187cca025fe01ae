//! Requesting a reply's tool calls, and seeing that each one ends.

use everturn_base::limits;
use everturn_capabilities::{Asking, Caller, Toolbox, request_calls};
use everturn_contracts::{
    calls::{OpenCall, Origin, Overdue, ToolCall, ToolResult},
    tool::STAY_SILENT,
};
use everturn_processor::{Fault, Outcome};

use super::Plan;
use crate::{
    client,
    state::{Conversation, Handed, Run, Step},
};

pub(super) fn request(state: &Conversation, run: &Run, step: &Step, tools: &Toolbox, plan: &mut Plan) {
    // A doubt that was lifted after the model was asked still counts: the model chose without knowing.
    let mut doubted: Vec<_> = run
        .doubted
        .iter()
        .map(String::as_str)
        .chain(state.calls.doubted())
        .chain(state.tasks.doubted())
        .collect();
    // A withdrawn task ends in a moment, unless a call of its own is still running.
    let unfinished = state.calls.open.values().filter(|call| call.is_task() && call.may_be_under_way());
    doubted.extend(unfinished.map(|call| call.request.tool.as_str()));
    let task_steps = match state.tasks.depth() < limits::TASK_DEPTH {
        // One is kept back, for reading the answers.
        true => Ok(run.allowed_steps.saturating_sub(run.steps + 1)),
        false => {
            Err(Fault::new("task_too_deep", format!("tasks may be {} deep at most", limits::TASK_DEPTH)))
        }
    };
    let offers = tools.offers(&state.mounts);
    // The turn may have gone on after the backup was taken, and made any of these calls.
    if plan.predates_restore(run.turns[0]) {
        doubted.extend(offers.iter().map(|offer| offer.function.name.as_str()));
        plan.take_as_new_work();
    }
    let caller = Caller {
        turns: &run.turns,
        principal: run.principal.as_ref(),
        offers: &offers,
        doubted: &doubted,
        task_steps,
    };
    let asking = step.slots.iter().enumerate().map(|(index, slot)| Asking {
        origin: Origin::Model { request: step.request, index },
        name: &slot.call.name,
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
            Ok(&slot.call.arguments)
        },
    });
    request_calls(plan, &caller, &asking.collect::<Vec<_>>());
}

/// Settles the tasks that have ended, and any call whose host has gone silent, so that no turn waits
/// for ever. Says whether there was one.
pub(super) fn settle_ended(state: &Conversation, plan: &mut Plan) -> bool {
    for (id, call) in &state.calls.open {
        let outcome = match state.tasks.handed.get(id) {
            Some(Handed::Finished(outcome)) => outcome.clone().map(|text| ToolResult { text, whole: None }),
            // Its host says the same, but may be away until the call is overdue. A task at work guards its own calls.
            None if plan.predates_restore(*id) && !call.request.repeatable => {
                Outcome::Uncertain(Fault::restored())
            }
            None if call.is_task() && call.is_abandoned => Outcome::Cancelled { output: String::new() },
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
