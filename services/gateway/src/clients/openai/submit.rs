//! Choosing a request's conversation, and storing its message there.

use std::time::Duration;

use everturn_base::{Event, EventSet, Invalid, StoredEvent, Timestamp, limits};
use everturn_contracts::{
    agent::Agent,
    client::{Client, Earlier},
    conversation::{Message, PrincipalSet},
    model::AskedCall,
    turns::Status,
};
use everturn_journal::{Append, NewEvent, Outcome, Stream};
use everturn_output::Turns;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::{
    ids::TurnId,
    request::{Request, Thread},
    transcript::{self, Item, Output, Transcript},
};
use crate::{
    clients::follow::{Pace, ending},
    conversations::{
        self,
        attachments::{self, Upload},
        birth,
        fork::{NewFork, fork},
        messages::{KEY_HEADER, check_speaker},
    },
    problem::{Code, Problem, Result},
    store::{Store, append_work, earlier_outcome, gateway},
    turns,
};

/// For finding a conversation's place and storing a message with its files. A fork takes as long as it needs.
const PATIENCE: Duration = Duration::from_secs(15);

/// What the gateway keeps in a message, to read when a client comes back to it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Record {
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub shown: Map<String, Value>,
    /// Of the transcript, if that was the whole history.
    #[serde(skip_serializing_if = "Option::is_none")]
    digest: Option<String>,
    /// The reply is checked, and may be asked for again, so nothing of it is shown until it has passed.
    is_checked: bool,
}

/// A message that is in the journal.
pub(super) struct Asked {
    pub stream: Stream,
    pub id: TurnId,
    pub time: Timestamp,
    pub message: Message,
    pub record: Record,
}

impl Asked {
    pub async fn find(store: &Store, project: &str, id: TurnId) -> Result<Self> {
        let stream = store.conversation(project, &id.conversation)?;
        store.promptly(async { Ok(stream.refresh().await?) }).await?;
        store.promptly(Self::read(stream, id.turn)).await
    }

    async fn read(stream: Stream, turn: u64) -> Result<Self> {
        let event = stream.event_at(turn).await?.ok_or_else(turns::not_found)?;
        let message =
            Message::decode(&event).and_then(|message| message.ok()).ok_or_else(turns::not_found)?;
        let record = message.client.as_ref().and_then(|client| Record::deserialize(&client.record).ok());
        let id = TurnId { conversation: conversations::id_of(stream.id()), turn };
        Ok(Self { stream, id, time: event.time, message, record: record.unwrap_or_default() })
    }

    pub fn pace(&self, is_streamed: bool) -> Pace {
        match (self.record.is_checked, is_streamed) {
            (true, _) => Pace::Output,
            (false, true) => Pace::Live,
            (false, false) => Pace::Steps,
        }
    }
}

/// A message that is yet to get its conversation.
struct Draft {
    message: Message,
    uploads: Vec<Upload>,
    key: Option<String>,
}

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

/// The first message after an offset, and how far the stream was read.
async fn next_message(stream: &Stream, mut after: u64) -> Result<(u64, Option<std::sync::Arc<StoredEvent>>)> {
    stream.refresh().await?;
    loop {
        let events = stream.read(after, limits::PAGE_ITEMS_DEFAULT).await?;
        let Some(last) = events.last() else { return Ok((after, None)) };
        after = last.offset;
        if let Some(message) = events.into_iter().find(|event| event.event_type == Message::TYPE) {
            return Ok((after, Some(message)));
        }
    }
}

#[derive(Clone, Copy)]
enum Place {
    /// It begins a conversation of its own.
    First,
    Last,
    /// Right after this offset, or not at all.
    After(u64),
    /// With results for this turn, which must be the last that has succeeded. They came in this field.
    Answering(u64, &'static str),
}

impl Draft {
    fn new(request: Request, results: Vec<String>, record: Record, key: Option<String>) -> Result<Self> {
        let Request { agent, transcript, options, response_schema, principal, .. } = request;
        let ends_well = match transcript.items.last() {
            Some(Item::User { text, uploads }) => !text.trim().is_empty() || !uploads.is_empty(),
            Some(Item::Assistant { calls, .. }) => !calls.is_empty(),
            Some(Item::Output(_)) => true,
            None => !results.is_empty(),
        };
        if !ends_well {
            return Err(
                Invalid::new(transcript.field, "must end with a user's message or a call's output").into()
            );
        }
        let (mut earlier, uploads) = transcript.into_history()?;
        let (text, files) = match earlier.pop_if(|last| matches!(last, Earlier::User { .. })) {
            Some(Earlier::User { text, files }) => (text, files),
            _ => Default::default(),
        };
        let client = Some(Box::new(Client { results, earlier, options, record: json!(record) }));
        let message = Message {
            text,
            files,
            agent: Some(agent),
            principal,
            response_schema,
            client,
            ..Message::default()
        };
        message.check()?;
        Ok(Self { message, uploads, key })
    }

    /// A response that has been followed already is followed again in a fork.
    async fn write_after(
        &self,
        store: &Store,
        stream: Stream,
        turn: u64,
        unused: String,
    ) -> Result<(Stream, Outcome)> {
        let in_place = async {
            while let (head, None) = next_message(&stream, turn).await? {
                match self.write(&stream, Place::After(head)).await? {
                    Outcome::Moved { .. } => {}
                    outcome => return Ok(Some(outcome)),
                }
            }
            check_speaker(&stream, &self.message).await?;
            earlier_outcome(&stream, self.append(stream.head().await?.incarnation, Place::Last)?).await
        };
        if let Some(outcome) = store.in_time(PATIENCE, in_place).await? {
            return Ok((stream, outcome));
        }
        let wanted = NewFork { turn: turn.to_string(), conversation: Some(unused), ..NewFork::default() };
        let branch = fork(&stream, wanted).await?;
        let outcome = store.in_time(PATIENCE, self.write(&branch, Place::Last)).await?;
        Ok((branch, outcome))
    }

    async fn write(&self, stream: &Stream, place: Place) -> Result<Outcome> {
        stream.subscribe().await?;
        let incarnation = stream.refresh().await?.incarnation;
        let append = self.append(incarnation, place)?;
        let bytes = append.events.iter().map(|event| event.payload.json().len()).sum();
        let admitting = async {
            check_speaker(stream, &self.message).await?;
            if let Place::Answering(turn, field) = place {
                let latest = Turns(stream.clone()).list(Some(Status::Succeeded), None, 1).await?.items.pop();
                if latest.is_none_or(|latest| latest.id != turn.to_string()) {
                    return Err(Invalid::new(field, "has outputs for a reply that is not the latest").into());
                }
            }
            if !self.uploads.is_empty() && earlier_outcome(stream, append.clone()).await?.is_none() {
                let uploads = self.uploads.iter().map(|upload| upload.in_incarnation(incarnation));
                attachments::store(stream, &Vec::from_iter(uploads)).await?;
            }
            Ok(())
        };
        let admitted = admitting.await;
        append_work(stream, append, bytes, admitted).await
    }

    fn append(&self, incarnation: u64, place: Place) -> Result<Append> {
        let mut message = self.message.clone();
        let earlier = message.client.iter_mut().flat_map(|client| &mut client.earlier);
        let earlier = earlier
            .filter_map(|said| if let Earlier::User { files, .. } = said { Some(files) } else { None });
        earlier.chain([&mut message.files]).flatten().for_each(|file| file.blob.incarnation = incarnation);

        let mut events = vec![birth()?];
        if let (Place::First, Some(principal)) = (place, message.principal.clone()) {
            events.push(NewEvent::birth(gateway(), &PrincipalSet { principal })?);
        }
        events.push(NewEvent { key: self.key.clone(), ..NewEvent::new(gateway(), &message)? });
        let expect_offset = if let Place::After(offset) = place { Some(offset) } else { None };
        Ok(Append { incarnation: Some(incarnation), expect_offset, ..Append::of(events) })
    }
}
