//! Making a request's message, and writing it to a conversation.

use std::sync::Arc;

use everturn_base::{Event, Invalid, StoredEvent};
use everturn_contracts::{
    client::{Client, Earlier},
    conversation::Message,
    limits,
    turns::Status,
};
use everturn_conversation::{
    binding::{Speaker, check_speaker},
    output::Turns,
};
use everturn_journal::{Append, NewEvent, Outcome, Stream};
use everturn_projects_contract::retention::Temporary;
use serde_json::json;

use super::{asked::Record, request::Request, transcript::Item, unstored};
use crate::{
    admission::{Work, admit},
    clients::PATIENCE,
    conversations::{
        attachments::Upload,
        birth,
        fork::{NewFork, fork},
        submission::Submission,
    },
    http::{
        caller::Caller,
        problem::{Code, Problem, Result},
        store::{Store, earlier_outcome, gateway},
    },
};

/// A message whose conversation has not been chosen yet.
pub(super) struct Draft {
    message: Message,
    uploads: Vec<Upload>,
    key: Option<String>,
    temporary: Option<Temporary>,
}

#[derive(Clone, Copy)]
pub(super) enum Place {
    Last,
    /// The message must come right after this offset, or it is not written.
    After(u64),
    /// The message carries results for this turn, which must be the last that succeeded. The text names the request's
    /// field that held them.
    Answering(u64, &'static str),
}

impl Draft {
    pub fn new(request: Request, results: Vec<String>, record: Record, key: Option<String>) -> Result<Self> {
        let Request { agent, transcript, options, response_schema, principal, is_background, .. } = request;
        let temporary = record.is_temporary.then(|| unstored::mark(is_background));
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
        Ok(Self { message, uploads, key, temporary })
    }

    /// Writes the message after a turn. If another message follows that turn already, it writes to a fork. A message
    /// with `store: false` always goes to a fork. `is_answer` says that the turn's response ended with a question.
    pub async fn write_after(
        &self,
        store: &Store,
        caller: &Caller,
        stream: Stream,
        (turn, is_answer): (u64, bool),
        unused: String,
    ) -> Result<(Stream, Outcome)> {
        let in_place = async {
            while self.temporary.is_none()
                && let (head, None) = next_message(&stream, turn).await?
            {
                match self.write(caller, &stream, Place::After(head)).await? {
                    Outcome::Moved { .. } => {}
                    outcome => return Ok(Some(outcome)),
                }
            }
            check_speaker(&stream, &self.message).await?;
            Ok(earlier_outcome(&stream, self.append(stream.head().await?.incarnation, Place::Last)?).await?)
        };
        if let Some(outcome) = store.in_time(PATIENCE, in_place).await? {
            return Ok((stream, outcome));
        }
        // A fork holds whole turns, so it cannot begin at a question.
        if is_answer {
            let detail =
                "that response asked a question, which takes one answer, and none with `store: false`";
            return Err(Problem::new(Code::QUESTION_CLOSED, detail).field("previous_response_id"));
        }
        // A message that will be refused must not leave a fork behind. A repeat finds its fork made already.
        let asking = async {
            if store.conversation(stream.id().project(), &unused)?.refresh().await?.is_empty() {
                let Append { events, .. } = self.append(0, Place::Last)?;
                admit(caller, &stream, Work::EventsInFork(&events)).await?.refund();
            }
            Ok(())
        };
        store.with_deadline(asking).await?;
        let wanted = NewFork { turn: turn.to_string(), conversation: Some(unused), ..NewFork::default() };
        let branch = fork(&stream, wanted).await?;
        let outcome = store.in_time(PATIENCE, self.write(caller, &branch, Place::Last)).await?;
        Ok((branch, outcome))
    }

    pub async fn write(&self, caller: &Caller, stream: &Stream, place: Place) -> Result<Outcome> {
        stream.subscribe().await?;
        let incarnation = stream.refresh().await?.incarnation;
        let append = self.append(incarnation, place)?;
        let bytes = append.events.iter().map(|event| event.payload.json().len()).sum();
        let checking = async {
            if let Place::Answering(turn, field) = place {
                let latest = Turns(stream.clone()).list(Some(Status::Succeeded), None, 1).await?.items.pop();
                if latest.is_none_or(|latest| latest.id != turn.to_string()) {
                    return Err(Invalid::new(field, "has outputs for a reply that is not the latest").into());
                }
            }
            Ok(())
        };
        let checked = checking.await;
        let speakers = Vec::from_iter(Speaker::of(&self.message));
        let uploads = self.uploads.iter().map(|upload| upload.in_incarnation(incarnation)).collect();
        Submission { append, speakers, uploads, bytes }.write(caller, stream, checked).await
    }

    fn append(&self, incarnation: u64, place: Place) -> Result<Append> {
        let mut message = self.message.clone();
        let earlier = message.client.iter_mut().flat_map(|client| &mut client.earlier);
        let earlier = earlier
            .filter_map(|said| if let Earlier::User { files, .. } = said { Some(files) } else { None });
        earlier.chain([&mut message.files]).flatten().for_each(|file| file.blob.incarnation = incarnation);

        let mut events = vec![birth()?];
        if let Some(temporary) = &self.temporary {
            events.push(NewEvent::birth(gateway(), temporary)?);
        }
        events.push(NewEvent { key: self.key.clone(), ..NewEvent::new(gateway(), &message)? });
        let expect_offset = if let Place::After(offset) = place { Some(offset) } else { None };
        Ok(Append { incarnation: Some(incarnation), expect_offset, ..Append::of(events) })
    }
}

/// Returns how far the stream was read, and the first message after an offset.
pub(super) async fn next_message(stream: &Stream, mut after: u64) -> Result<(u64, Option<Arc<StoredEvent>>)> {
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
