//! Answers the calls that act on the conversation itself, and delivers the results of background calls.

use everturn_contracts::{
    calls::{OpenCall, ToolCall},
    handoff::HandedOff,
    tool::Tool,
};
use everturn_sdk::{Fault, Lookup, Outcome};
use everturn_tool_calls::finder::Search;
use serde_json::{Value, json};

use super::{Plan, choose_revision, definition_of, guards, load_agent, no_such_agent, questions};
use crate::{
    runtime_tools::RuntimeTool,
    state::{Addressee, Conversation, Run, of_handoff},
};

/// Answers the oldest such call that may start. They take turns, because each changes what the next one finds.
pub(super) fn answer(state: &Conversation, plan: &mut Plan) {
    let is_asking = state.calls.questions().next().is_some();
    let ready = state.calls.open.iter().filter(|(_, call)| call.may_start());
    let mut own = ready
        .filter_map(|(id, call)| Some((*id, call, RuntimeTool::of(&call.request.target)?)))
        .collect::<Vec<_>>();
    own.retain(|(_, _, tool)| *tool != RuntimeTool::Recorded);
    // A question may be waiting for its review, or for another question's answer.
    own.sort_by_key(|(_, call, tool)| *tool == RuntimeTool::Ask && call.answered.is_empty());
    let Some((id, call, tool)) = own.into_iter().next() else { return };
    let run = state.run.as_ref().filter(|run| call.request.turns.contains(&run.turns[0]));
    let result = match (tool, run) {
        (RuntimeTool::Ask, _) => return questions::ask(state, id, call, plan),
        (RuntimeTool::Recorded, _) => None,
        (RuntimeTool::Review, _) => Some(Ok(guards::verdict_of_review(call))),
        (_, None) => Some(Err(Fault::new("invalid_call", "this tool can only be called within a turn"))),
        (RuntimeTool::FindTools, Some(run)) => find_tools(state, run, call, plan),
        (RuntimeTool::Handoff, Some(run)) => hand_off(state, run, call, plan),
        // A message may be the answer, and the same plan must not use it twice.
        (RuntimeTool::TakeMessages, _) if is_asking => Some(Ok("[]".to_owned())),
        (RuntimeTool::TakeMessages, Some(run)) => take_messages(state, run, plan),
    };
    if let Some(result) = result {
        plan.settle::<ToolCall>(
            id,
            0,
            result.map_or_else(Outcome::Failed, |text| Outcome::Succeeded(text.into())),
        );
    }
}

/// It is `None` while the call has to wait.
type Answer = Option<Result<String, Fault>>;

fn find_tools(state: &Conversation, run: &Run, call: &OpenCall, plan: &mut Plan) -> Answer {
    let (_, tools) = load_agent(state, &run.turns, &run.agent, run.revision, plan)?;
    // While a look-up is pending, the runner discards this plan and makes it again.
    let settings = |name: &str| match plan.definition::<Tool>(name, None) {
        Lookup::Found(latest) => Some(&latest.definition),
        Lookup::Missing | Lookup::Pending => None,
    };
    let search =
        call.request.arguments.decode::<Search>().map_err(|error| Fault::new("invalid_arguments", error));
    Some(search.map(|search| search.answer(&tools.offers(&state.mounts), settings)))
}

fn hand_off(state: &Conversation, run: &Run, call: &OpenCall, plan: &mut Plan) -> Answer {
    if let Some((successor, _)) = &run.successor {
        return Some(Err(Fault::new(
            "invalid_call",
            format!("the conversation has been handed to {successor} already"),
        )));
    }
    let agent = definition_of(state, &run.turns, &run.agent, run.revision, plan)?;
    let Some(successor) = agent
        .handoffs
        .iter()
        .find(|name| everturn_tool_calls::handoffs::tool_name(name) == call.request.tool)
    else {
        return Some(Err(Fault::new("tool_not_found", "that agent is not among this one's `handoffs`")));
    };
    match choose_revision(plan, &Addressee { agent: successor.clone(), pinned: None }) {
        Lookup::Found(revision) => {
            plan.emit(HandedOff { agent: successor.clone(), turns: run.turns.clone(), revision, by: None });
            Some(Ok(of_handoff(&run.agent, successor)))
        }
        Lookup::Missing => Some(Err(no_such_agent(successor, None))),
        Lookup::Pending => None,
    }
}

fn take_messages(state: &Conversation, run: &Run, plan: &mut Plan) -> Answer {
    let agent = definition_of(state, &run.turns, &run.agent, run.revision, plan)?;
    let messages = state.queue.steering(run);
    let turns = Vec::from_iter(messages.iter().map(|message| message.offset));
    if !turns.is_empty() {
        guards::have_judged_messages(state, &agent, &turns, plan).then_some(())?;
        plan.emit(questions::joined(state, run, &agent, turns));
    }
    let listed = messages.iter().map(|message| {
        let files = message.own_entry().map(guards::files_of).unwrap_or_default();
        json!({"turn": message.offset.to_string(), "text": message.text(), "files": files})
    });
    Some(Ok(Value::from_iter(listed).to_string()))
}

/// Appends the message that brings a background call's result. A copy of a conversation starts no turn for its past.
pub(super) fn deliver_result(state: &Conversation, plan: &mut Plan) -> bool {
    let Some((ended, message)) = state.results.iter().find(|(ended, _)| !plan.is_imported(*ended)) else {
        return false;
    };
    plan.caused_by(*ended);
    plan.emit(message.clone());
    true
}
