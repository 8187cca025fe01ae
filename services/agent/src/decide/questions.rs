//! Puts an agent's questions to the user, and gives each open question the message that answers it.

use everturn_contracts::{
    agent::Agent,
    calls::{Answered, OpenCall, ToolCall, ToolResult},
    conversation::TurnsJoined,
    guard::{Ruling, Subject},
    question::{Answer, Asked, Closed},
    tool::{Kind, Tool},
};
use everturn_sdk::{Fault, Lookup, Outcome, Payload};
use everturn_tool_calls::schema;
use serde::Deserialize;
use serde_json::Value;

use super::{
    Plan, definition_of,
    guards::{self, Case},
};
use crate::state::{Conversation, HistoryEntry, Run};

#[derive(Deserialize)]
struct Arguments {
    question: String,
    #[serde(default)]
    choices: Vec<String>,
    schema: Option<Value>,
}

/// Returns the run whose user a call may ask. A task has no user, and a background call would ask in the middle of
/// something else.
fn run_of<'a>(state: &'a Conversation, call: &OpenCall) -> Option<&'a Run> {
    let is_awaited = |run: &&Run| run.call.is_none() && call.request.turns.contains(&run.turns[0]);
    let is_in_background = call
        .script()
        .and_then(|script| state.calls.open.get(&script))
        .unwrap_or(call)
        .request
        .handling
        .background;
    state.run.as_ref().filter(is_awaited).filter(|_| state.tasks.own.is_none() && !is_in_background)
}

/// Asks the question of a call to `ask_user`, or settles the call once the question is closed.
pub(super) fn ask(state: &Conversation, id: u64, call: &OpenCall, plan: &mut Plan) {
    let outcome = match (call.answered.last(), run_of(state, call)) {
        (Some(Answered { answer: Some(Answer { value: Some(value), .. }), .. }), _) => {
            succeeded(value.json())
        }
        (Some(Answered { answer: Some(answer), .. }), _) => succeeded(&answer.text),
        (Some(_), _) => Outcome::Failed(Fault::new("question_expired", "The user did not answer in time.")),
        (None, None) => Outcome::Failed(Fault::new(
            "no_user",
            "There is no user to ask here. Put the question in your answer instead.",
        )),
        // Questions are asked one at a time, because a message that names none answers the oldest.
        (None, Some(_)) if state.calls.questions().next().is_some() || state.is_paused => return,
        (None, Some(run)) => match question_of(state, run, id, call, plan) {
            Ok(Some(asked)) => return plan.emit(asked),
            Ok(None) => return,
            Err(fault) => Outcome::Failed(fault),
        },
    };
    plan.settle::<ToolCall>(id, 0, outcome);
}

fn succeeded(text: &str) -> Outcome<ToolResult> {
    Outcome::Succeeded(text.to_owned().into())
}

/// Returns `None` while the question is being judged.
fn question_of(
    state: &Conversation,
    run: &Run,
    id: u64,
    call: &OpenCall,
    plan: &mut Plan,
) -> Result<Option<Asked>, Fault> {
    let invalid = |reason: String| Fault::new("invalid_arguments", reason);
    let Arguments { question, choices, schema } =
        call.request.arguments.decode().map_err(|error| invalid(error.to_string()))?;
    let expiry = match plan.definition::<Tool>(&call.request.tool, None) {
        Lookup::Found(settings) => settings.definition.approval_expiry(),
        Lookup::Missing | Lookup::Pending => Tool::of_kind(Kind::Function).approval_expiry(),
    };
    let asked = Asked {
        call: id,
        turns: run.turns.clone(),
        question,
        choices,
        schema,
        expires_at: plan.now() + expiry,
        state: None,
    };
    let checked =
        asked.check().and_then(|()| asked.schema.as_ref().map_or(Ok(()), |it| schema::check("schema", it)));
    checked.map_err(|error| invalid(error.to_string()))?;
    let Some(agent) = definition_of(state, &run.turns, &run.agent, run.revision, plan) else {
        return Ok(None);
    };
    // The user reads a question as they read a reply, so the same guards judge all of it.
    let shown = [asked.question.clone()]
        .into_iter()
        .chain(asked.choices.clone())
        .chain(asked.schema.as_ref().map(Value::to_string));
    let entry = HistoryEntry::note(Vec::from_iter(shown).join("\n").into());
    let case = Case { subject: id, on: Subject::Reply, turns: &run.turns, principal: run.principal.as_ref() };
    match guards::judge_text(state, &agent, &case, &entry, plan) {
        None => Ok(None),
        Some(Ruling::Allowed) => Ok(Some(asked)),
        Some(Ruling::Rewritten { text }) => {
            Ok(Some(Asked { question: text, choices: Vec::new(), schema: None, ..asked }))
        }
        Some(Ruling::Blocked { error, .. }) => Err(error),
    }
}

/// Closes a question that has an answer, has expired, or has nobody to answer it.
pub(super) fn close(state: &Conversation, plan: &mut Plan) {
    for (call, question, asked) in state.calls.questions() {
        let run = state.calls.open.get(&call).and_then(|call| run_of(state, call));
        let answer = run.and_then(|run| state.queue.answer_to(question, run.principal.as_ref()));
        let Some((run, message)) = run.zip(answer).filter(|_| !state.is_paused) else {
            if run.is_none() || plan.is_due(asked.expires_at) {
                return plan.emit(Closed { call, question, answer: None });
            }
            continue;
        };
        let Some(agent) = definition_of(state, &run.turns, &run.agent, run.revision, plan) else { return };
        if guards::have_judged_messages(state, &agent, &[message.offset], plan) {
            let value =
                asked.schema.as_ref().and_then(|wanted| schema::read_answer(wanted, message.text()).ok());
            let value = value.and_then(|value| Payload::new(&value).ok());
            let answer = Some(Answer { turn: message.offset, text: message.text().to_owned(), value });
            plan.emit(Closed { call, question, answer });
            let mut joined = joined(state, run, &agent, [message.offset]);
            joined.questions.retain(|(asking, _)| *asking != call);
            plan.emit(joined);
        }
        return;
    }
}

/// Returns the event with which more turns join a run between its model calls.
pub(super) fn joined(
    state: &Conversation,
    run: &Run,
    agent: &Agent,
    more: impl IntoIterator<Item = u64>,
) -> TurnsJoined {
    TurnsJoined {
        turns: run.turns.iter().copied().chain(more).collect(),
        agent: run.agent.clone(),
        run: run.code.as_ref().map(|code| code.id),
        guarded: agent.is_guarded(),
        questions: state.calls.questions().map(|(call, id, asked)| (call, asked.shown(id))).collect(),
    }
}
