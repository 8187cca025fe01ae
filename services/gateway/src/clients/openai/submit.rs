//! Choosing a request's conversation.

use everturn_base::Invalid;
use everturn_contracts::{agent::Agent, model::AskedCall, turns::Status};
use everturn_journal::{Outcome, Stream};
use everturn_output::Turns;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{
    asked::{Asked, Record},
    draft::{Draft, PATIENCE, Place, next_message},
    ids::TurnId,
    request::{Request, Thread},
    transcript::{self, Output, Transcript},
};
use crate::{
    clients::follow::ending,
    conversations::{self, messages::KEY_HEADER},
    problem::{Code, Problem, Result},
    store::Store,
};

pub(super) async fn submit(
    store: &Store,
    project: &str,
    key: Option<String>,
    mut request: Request,
) -> Result<Asked> {
    let agent = store.definitions::<Agent>(project).get(&request.agent).await.map_err(|problem| {
        if problem.code() == Code::AgentNotFound { problem.field("model") } else { problem }
    })?;
    let thinks =
        request.options.thinking_tokens.or(agent.definition.thinking_tokens).is_some_and(|tokens| tokens > 0);
    if thinks && request.options.temperature.is_some_and(|temperature| temperature != 1.0) {
        return Err(
            Invalid::new("temperature", "is not supported by a model that thinks, unless it is 1").into()
        );
    }
    let has_schema = request.response_schema.is_some() || agent.definition.response_schema.is_some();
    let record = Record {
        shown: std::mem::take(&mut request.shown),
        digest: matches!(request.thread, Thread::Own).then(|| transcript::digest(&request.transcript.items)),
        is_checked: has_schema || request.options.must_call,
    };
    // A repeat must come to the same conversation to meet its key.
    let unused = match &key {
        Some(key) => hex::encode(&Sha256::digest(key)[..12]),
        None => hex::encode(store.0.host().random::<12>()),
    };
    let key = key.map(|key| format!("openai/{key}"));
    let thread = store.in_time(PATIENCE, thread_of(store, project, key.as_deref(), &mut request)).await?;
    let (field, outputs) = (request.transcript.field, request.transcript.take_first_outputs());

    let (stream, outcome) = match thread {
        Thread::Own => {
            let results = transcript::results(field, std::iter::empty(), outputs)?;
            let (draft, stream) =
                (Draft::new(request, results, record, key)?, store.conversation(project, &unused)?);
            let outcome = store.in_time(PATIENCE, draft.write(&stream, Place::First)).await?;
            (stream, outcome)
        }
        Thread::After(previous) => {
            let stream = store.conversation(project, &previous.conversation)?;
            let results = store.promptly(results_for(&stream, &previous, field, outputs)).await;
            let blame = |problem: Problem| match problem.code() {
                Code::TurnNotFound | Code::TurnNotEnded => problem.field("previous_response_id"),
                _ => problem,
            };
            Draft::new(request, results.map_err(blame)?, record, key)?
                .write_after(store, stream, previous.turn, unused)
                .await?
        }
        Thread::In(conversation) | Thread::ResentTo(conversation) => {
            let stream = store.conversation(project, &conversation)?;
            let (mut results, mut place) = (Vec::new(), Place::Last);
            if let Some(first) = outputs.first() {
                let asker = TurnId::of_call(&first.call).filter(|id| id.conversation == conversation);
                let asker = asker.ok_or_else(|| transcript::unasked(field, first))?;
                results = store.promptly(results_for(&stream, &asker, field, outputs)).await?;
                place = Place::Answering(asker.turn, field);
            }
            let outcome = store
                .in_time(PATIENCE, Draft::new(request, results, record, key)?.write(&stream, place))
                .await?;
            (stream, outcome)
        }
    };
    let turn = match outcome {
        Outcome::Committed(offsets) | Outcome::Duplicate(offsets) => offsets.last().copied(),
        Outcome::Conflict { .. } => {
            let detail = "another request has this key, and another body";
            return Err(Problem::new(Code::IdempotencyConflict, detail).field(KEY_HEADER));
        }
        Outcome::Removed | Outcome::Moved { .. } | Outcome::Fenced => None,
    };
    store.promptly(Asked::read(stream, turn.ok_or_else(conversations::not_found)?)).await
}

/// Drops from the transcript what its conversation has already.
async fn thread_of(store: &Store, project: &str, key: Option<&str>, request: &mut Request) -> Result<Thread> {
    let (thread, transcript) = (std::mem::replace(&mut request.thread, Thread::Own), &mut request.transcript);
    let Some((last, _)) = transcript.last_reply() else { return Ok(thread) };
    let thread = match thread {
        Thread::Own if let Some(asker) = unchanged_asker(store, project, transcript).await? => {
            Thread::After(asker)
        }
        Thread::ResentTo(id) => {
            if lacks_history(&store.conversation(project, &id)?, key).await? {
                return Ok(Thread::In(id));
            }
            Thread::In(id)
        }
        other => return Ok(other),
    };
    transcript.items.drain(..=last);
    Ok(thread)
}

/// Before the message with this key, if there is one. The agent forgets a message whose first model call has
/// failed, and with it the history that it brought.
async fn lacks_history(stream: &Stream, key: Option<&str>) -> Result<bool> {
    let (turns, mut after) = (Turns(stream.clone()), 0);
    while let (_, Some(message)) = next_message(stream, after).await? {
        if key.is_some() && message.key.as_deref() == key {
            break;
        }
        after = message.offset;
        let turn = turns.get(after).await?;
        if !turn
            .is_some_and(|turn| turn.status == Status::Failed && turn.usage.is_none() && turn.text.is_empty())
        {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The turn that made the transcript's last calls, if the client has changed neither them nor what led to them.
async fn unchanged_asker(store: &Store, project: &str, transcript: &Transcript) -> Result<Option<TurnId>> {
    let Some((index, calls)) = transcript.last_reply() else { return Ok(None) };
    let Some(id) = calls.first().and_then(|call| TurnId::of_call(&call.id)) else { return Ok(None) };
    let asked = match Asked::find(store, project, id).await {
        Err(problem) if problem.code() == Code::TurnNotFound => return Ok(None),
        asked => asked?,
    };
    let made = ending(&asked.stream, asked.id.turn).await?.map(|ending| ending.calls).unwrap_or_default();
    // Clients respell the JSON.
    let meaning = |call: &AskedCall| (call.name.clone(), serde_json::from_str::<Value>(&call.arguments).ok());
    let is_unchanged = asked.record.digest == Some(transcript::digest(&transcript.items[..index]))
        && made.iter().map(meaning).eq(calls.iter().map(meaning));
    Ok(is_unchanged.then_some(asked.id))
}

async fn results_for(
    stream: &Stream,
    asker: &TurnId,
    field: &str,
    outputs: Vec<Output>,
) -> Result<Vec<String>> {
    let open = || Problem::new(Code::TurnNotEnded, "that response has not ended; wait for it, or cancel it");
    let calls = ending(stream, asker.turn).await?.ok_or_else(open)?.calls;
    Ok(transcript::results(field, (0..calls.len()).map(|index| asker.call(index)), outputs)?)
}
