//! Decides whether a whole reply got anywhere, and what the journal keeps of it.

use everturn_contracts::limits;
use everturn_contracts::{
    agent::Agent,
    conversation::{ModelCall, Reply},
    model::Finish,
    tool::STAY_SILENT,
};
use everturn_sdk::{Attempt, Failure, Fault};
use everturn_tool_calls::schema;

use super::hosted::Recorder;
use crate::{
    AgentProcessor, client,
    model::{Completion, Prompt},
    state::{OUTPUT_LIMIT, REFUSED, REPLY_EMPTY, REPLY_INVALID},
};

/// Calls past this many are dropped: each would need a refusal of its own.
const MAX_CALLS_KEPT: usize = 4 * limits::CALLS_PER_STEP;
const MAX_MISTAKES: usize = 3;

type Call = Attempt<AgentProcessor, ModelCall>;

/// Returns whether the model has used up its other chances to give a usable reply.
pub(super) fn is_last_try(attempt: &Call) -> bool {
    1 + attempt.state.run.as_ref().map_or(0, |run| run.mistakes.len()) >= MAX_MISTAKES
}

pub(super) fn checked(
    attempt: &Call,
    agent: &Agent,
    prompt: &Prompt,
    completion: Completion,
    recorder: &Recorder,
) -> Result<Reply, Failure> {
    let Completion { finish, usage, calls, native, provenance, deferred, context_window } = completion;
    let mut reply = Reply {
        text: attempt.output.text(),
        calls,
        native,
        model: prompt.model.clone(),
        finish,
        usage,
        attribution: Default::default(),
        is_json: false,
        provenance,
        context_window,
        warnings: Vec::new(),
        deferred: deferred.iter().filter_map(|id| recorder.offset_of(id)).collect(),
    };
    if reply.calls.len() > MAX_CALLS_KEPT {
        reply.calls.truncate(MAX_CALLS_KEPT);
        (reply.native, reply.deferred) = Default::default();
    }
    let options = attempt.state.run.as_ref().and_then(|run| run.options.as_deref());
    if agent.may_stay_silent
        && !prompt.must_call
        && matches!(&reply.calls[..], [only] if only.name == STAY_SILENT)
    {
        let (text, calls, native, deferred) = Default::default();
        reply = Reply { text, calls, native, deferred, finish: Finish::Silent, ..reply };
    } else if let Some(options) = options {
        client::end_turn_for_client_calls(&mut reply, options);
    }
    // OpenAI's formats have their own way to tell a client that the limit was reached.
    let is_told =
        |fault: &Fault| options.is_some() && fault.code == OUTPUT_LIMIT && prompt.response_schema.is_none();
    match mistake_in(&reply, prompt).filter(|fault| !is_told(fault)) {
        None => {
            let is_json = is_final_answer(&reply) && prompt.response_schema.is_some();
            Ok(Reply { is_json, attribution: recorder.meter.put_in_result(), ..reply })
        }
        Some(fault) => {
            recorder.meter.discard_reply(&reply.text);
            // The same limit or filter would meet the next reply too.
            let is_transient = finish == Finish::Stop && !is_last_try(attempt);
            Err(if is_transient {
                Failure::Transient { fault, retry_after: None }
            } else {
                Failure::Permanent(fault)
            })
        }
    }
}

/// Returns whether the reply is the text that its turn ends with.
fn is_final_answer(reply: &Reply) -> bool {
    reply.ends_turn() && !matches!(reply.finish, Finish::Calls | Finish::Silent)
}

fn mistake_in(reply: &Reply, prompt: &Prompt) -> Option<Fault> {
    if !is_final_answer(reply) {
        return None;
    }
    if prompt.must_call && reply.finish == Finish::Stop {
        return Some(Fault::new(REPLY_INVALID, "the reply must call a tool"));
    }
    if reply.text.trim().is_empty() {
        return Some(match reply.finish {
            Finish::Length => Fault::new(
                OUTPUT_LIMIT,
                "the model reached its output limit before it said anything; raise `max_output_tokens`, or lower `effort`",
            ),
            Finish::Refusal => Fault::new(REFUSED, "the model, or its provider's filter, refused to answer"),
            _ => Fault::new(REPLY_EMPTY, "apart from any thinking, the reply held no answer and no call"),
        });
    }
    let schema = prompt.response_schema.as_ref()?;
    let parsed = serde_json::from_str(&reply.text).map_err(|error| format!("it is not JSON: {error}"));
    let mistake = parsed.and_then(|value| schema::validate(schema, &value)).err()?;
    Some(Fault::new(REPLY_INVALID, format!("the reply does not match the response schema: {mistake}")))
}
