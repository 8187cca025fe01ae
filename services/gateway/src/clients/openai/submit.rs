//! Choosing a request's conversation.

use everturn_agent_contract::Agents;
use everturn_base::{EventSet, Invalid, obligation::Outcome as Ending};
use everturn_contracts::{conversation::ConversationEvent, limits, model::AskedCall, turns::Status};
use everturn_conversation::output::Turns;
use everturn_descriptor::api::KEY_HEADER;
use everturn_journal::{Outcome, Stream};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{
    asked::{Asked, Reader, Record},
    draft::{Draft, Place},
    ids::TurnId,
    questions,
    request::{Request, Thread},
    transcript::{self, Output, Transcript},
};
use crate::{
    clients::{PATIENCE, follow::ending},
    conversations::{self, turns},
    http::{
        caller::Caller,
        problem::{Code, Problem, Result},
        store::Store,
    },
};

pub(super) async fn submit(
    store: &Store,
    caller: &Caller,
    project: &str,
    key: Option<String>,
    mut request: Request,
) -> Result<Asked> {
    request.principal = caller.own_principal(request.principal.take())?;
    let agent = store.resource::<Agents>(project, &request.agent).await.map_err(|problem| {
        if problem.code() == Code::AGENT_NOT_FOUND { problem.field("model") } else { problem }
    })?;
    if agent.definition.worker && !request.options.functions.is_empty() {
        let reason = "cannot be offered to this agent, because it is code that brings its own tools";
        return Err(Invalid::new("tools", reason).into());
    }
    let has_schema = request.response_schema.is_some() || agent.definition.response_schema.is_some();
    let record = Record {
        shown: std::mem::take(&mut request.shown),
        digest: matches!(request.thread, Thread::Own).then(|| transcript::digest(&request.transcript.items)),
        is_checked: has_schema || request.options.must_call,
        // A conversation that the client has named is one that it means to keep.
        is_temporary: !request.is_stored && matches!(request.thread, Thread::Own | Thread::After(_)),
    };
    // A repeat of a request with a key may still come for the same answer.
    let reader = match (record.is_temporary && !request.is_background, &key) {
        (false, _) => Reader::Ordinary,
        (true, Some(_)) => Reader::Hurried,
        (true, None) => Reader::Last,
    };
    // The new conversation's id comes from the key, so that a repeat reaches the same conversation and finds its key
    // there.
    let unused = match (&key, caller.tenant()) {
        // Two tenants may choose the same key.
        (Some(key), Some(tenant)) => hex::encode(&Sha256::digest(format!("{tenant}\0{key}"))[..12]),
        (Some(key), None) => hex::encode(&Sha256::digest(key)[..12]),
        (None, _) => hex::encode(store.0.host().random::<12>()),
    };
    let key = key.map(|key| format!("openai/{key}"));
    // Only a call asks questions, so the requests to other agents are spared the search for one.
    let definition = &agent.definition;
    let may_answer = !record.is_temporary
        && (definition.worker || !definition.tools.is_empty() || !definition.handoffs.is_empty());
    let thread = thread_of(store, caller, project, key.as_deref(), may_answer, &mut request);
    let thread = store.in_time(PATIENCE, thread).await?;
    let (field, outputs) = (request.transcript.field, request.transcript.take_first_outputs());

    let (stream, outcome) = match thread {
        Thread::Own => {
            let results = transcript::results(field, std::iter::empty(), outputs)?;
            let (draft, stream) =
                (Draft::new(request, results, record, key)?, store.conversation(project, &unused)?);
            let outcome = store.in_time(PATIENCE, draft.write(caller, &stream, Place::Last)).await?;
            (stream, outcome)
        }
        Thread::After(previous) => {
            let stream = store.conversation(project, &previous.conversation)?;
            let results = store.with_deadline(results_for(&stream, &previous, field, outputs)).await;
            let blame = |problem: Problem| match problem.code() {
                Code::TURN_NOT_FOUND | Code::TURN_NOT_ENDED => problem.field("previous_response_id"),
                _ => problem,
            };
            let (results, is_answer) = results.map_err(blame)?;
            Draft::new(request, results, record, key)?
                .write_after(store, caller, stream, (previous.turn, is_answer), unused)
                .await?
        }
        Thread::In(conversation) | Thread::ResentTo(conversation) => {
            let stream = store.conversation(project, &conversation)?;
            let (mut results, mut place) = (Vec::new(), Place::Last);
            if let Some(first) = outputs.first() {
                let asker = TurnId::of_call(&first.call).filter(|id| id.conversation == conversation);
                let asker = asker.ok_or_else(|| transcript::unasked(field, first))?;
                results = store.with_deadline(results_for(&stream, &asker, field, outputs)).await?.0;
                place = Place::Answering(asker.turn, field);
            }
            let outcome = store
                .in_time(PATIENCE, Draft::new(request, results, record, key)?.write(caller, &stream, place))
                .await?;
            (stream, outcome)
        }
    };
    let turn = match outcome {
        Outcome::Committed(offsets) | Outcome::Duplicate(offsets) => offsets.last().copied(),
        Outcome::Conflict { .. } => {
            let detail = "another request has this key, and another body";
            return Err(Problem::new(Code::IDEMPOTENCY_CONFLICT, detail).field(KEY_HEADER));
        }
        Outcome::Removed | Outcome::Moved { .. } | Outcome::Fenced => None,
    };
    let asked = store.with_deadline(Asked::read(stream, turn.ok_or_else(conversations::not_found)?)).await?;
    Ok(Asked { reader, ..asked })
}

/// Finds the history that the request continues, and drops from the transcript what that conversation already has.
async fn thread_of(
    store: &Store,
    caller: &Caller,
    project: &str,
    key: Option<&str>,
    may_answer: bool,
    request: &mut Request,
) -> Result<Thread> {
    match &request.thread {
        Thread::Own => {}
        Thread::After(previous) => {
            if !caller.owns(&store.conversation(project, &previous.conversation)?).await? {
                return Err(turns::not_found().field("previous_response_id"));
            }
        }
        Thread::In(id) | Thread::ResentTo(id) => {
            caller.enter_conversation(&store.conversation(project, id)?, true).await?;
        }
    }
    let thread = std::mem::replace(&mut request.thread, Thread::Own);
    let Some((last, _)) = request.transcript.last_reply() else { return Ok(thread) };
    let thread = match thread {
        Thread::Own
            if let Some(asker) = unchanged_asker(store, caller, project, &request.transcript).await? =>
        {
            Thread::After(asker)
        }
        Thread::Own
            if may_answer
                && let Some(asker) =
                    Box::pin(questions::asker(store, caller, project, key, request)).await? =>
        {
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
    request.transcript.items.drain(..=last);
    Ok(thread)
}

/// Returns whether the conversation has no history, looking only before the message with this key if there is one. The
/// agent forgets a message whose first model call failed, together with the history that it brought.
async fn lacks_history(stream: &Stream, key: Option<&str>) -> Result<bool> {
    let (turns, mut after) = (Turns(stream.clone()), 0);
    stream.refresh().await?;
    loop {
        let events = stream.read(after, limits::PAGE_ITEMS_DEFAULT).await?;
        let Some(last) = events.last() else { return Ok(true) };
        after = last.offset;
        for event in events {
            if key.is_some() && event.key.as_deref() == key {
                return Ok(true);
            }
            let is_remembered = match ConversationEvent::decode(&event) {
                Some(Ok(ConversationEvent::Message(_))) => {
                    let turn = turns.get(event.offset).await?;
                    turn.is_none_or(|turn| turn.status != Status::Failed || !turn.text.is_empty())
                }
                Some(Ok(ConversationEvent::Settled(call))) => matches!(call.outcome, Ending::Succeeded(_)),
                _ => false,
            };
            if is_remembered {
                return Ok(false);
            }
        }
    }
}

/// Returns the turn that made the transcript's last calls, if the client has changed neither them nor what led to them.
async fn unchanged_asker(
    store: &Store,
    caller: &Caller,
    project: &str,
    transcript: &Transcript,
) -> Result<Option<TurnId>> {
    let Some((index, calls)) = transcript.last_reply() else { return Ok(None) };
    let Some(id) = calls.first().and_then(|call| TurnId::of_call(&call.id)) else { return Ok(None) };
    let asked = match Asked::find(store, caller, project, id).await {
        Err(problem) if problem.code() == Code::TURN_NOT_FOUND => return Ok(None),
        Ok(asked) if asked.record.is_temporary => return Ok(None),
        asked => asked?,
    };
    let made = ending(&asked.stream, asked.id.turn).await?.map(|ending| ending.calls).unwrap_or_default();
    // Clients may reformat the arguments' JSON, so the parsed values are compared.
    let meaning = |call: &AskedCall| (call.name.clone(), serde_json::from_str::<Value>(&call.arguments).ok());
    let is_unchanged = asked.record.digest == Some(transcript::digest(&transcript.items[..index]))
        && made.iter().map(meaning).eq(calls.iter().map(meaning));
    Ok(is_unchanged.then_some(asked.id))
}

/// Returns the results of the calls that a response has left to the client, and whether it asked a question instead.
async fn results_for(
    stream: &Stream,
    asker: &TurnId,
    field: &str,
    outputs: Vec<Output>,
) -> Result<(Vec<String>, bool)> {
    stream.refresh().await?;
    // A temporary conversation may still exist, but a stored response must not continue from it.
    if Asked::read(stream.clone(), asker.turn).await?.record.is_temporary {
        return Err(Problem::new(Code::TURN_NOT_FOUND, "that response was made with `store: false`"));
    }
    let open =
        || Problem::new(Code::TURN_NOT_ENDED, "that response has not ended; wait for it, or cancel it");
    let ending = ending(stream, asker.turn).await?.ok_or_else(open)?;
    let calls = (0..ending.calls.len()).map(|index| asker.call(index));
    Ok((transcript::results(field, calls, outputs)?, ending.is_asking()))
}
