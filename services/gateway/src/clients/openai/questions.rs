//! Questions to the user, in APIs that have no word for them. A question ends the response as its last text, while the
//! turn waits on. The client's next request answers it.
//!
//! A client that resends its history names no conversation. So a question is noted in a stream that is named by a digest
//! of that history, and is removed with the conversation.

use std::pin::pin;

use everturn_base::{Event, EventSet, Invalid, StreamId, event, system::DependentAdded};
use everturn_contracts::{
    client::Options,
    conversation::{CancelRequested, Principal},
    question::Question,
    turns::{Status, Turn},
};
use everturn_conversation::output::Turns;
use everturn_journal::{Append, NewEvent, Stream};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{
    asked::Asked,
    draft::next_message,
    ids::TurnId,
    request::Request,
    transcript::{self, Item},
};
use crate::{
    clients::{
        chat::question_text,
        follow::{Ending, Piece},
    },
    http::{
        caller::Caller,
        problem::Result,
        store::{Store, append, gateway},
    },
};

const KIND: &str = "openai-questions";
/// How many of the latest questions after one history are looked at. Clients whose histories are the same in every word
/// cannot be told apart, so any of their open questions will do.
const CANDIDATES: u64 = 16;

/// This turn has asked a question after the stream's history.
#[derive(Clone, Serialize, Deserialize, schemars::JsonSchema)]
struct Noted {
    conversation: String,
    turn: u64,
}
event!(Noted = "openai/question-noted");

fn notes_of(
    project: &str,
    (agent, principal): (&str, Option<&Principal>),
    options: &Options,
    history: &str,
) -> std::result::Result<StreamId, Invalid> {
    let all = json!([agent, principal, options.instructions, options.standing_instructions, history]);
    StreamId::new(project, [KIND, &hex::encode(&Sha256::digest(all.to_string())[..16])])
}

/// Passes on a turn's pieces, and ends them at its first question.
pub(super) fn end_at_question(
    asked: &Asked,
    pieces: impl futures::Stream<Item = Result<Piece>> + Send + 'static,
) -> impl futures::Stream<Item = Result<Piece>> + Send + 'static {
    let (stream, id, is_temporary) = (asked.stream.clone(), asked.id.clone(), asked.record.is_temporary);
    let message = &asked.message;
    let notes = message.agent.as_ref().zip(message.client.as_ref()).zip(asked.record.digest.as_ref());
    let notes = notes.and_then(|((agent, client), history)| {
        notes_of(stream.id().project(), (agent, message.principal.as_ref()), &client.options, history).ok()
    });
    async_stream::try_stream! {
        let mut pieces = pin!(pieces);
        while let Some(piece) = pieces.try_next().await? {
            let Piece::Asked(turn) = piece else {
                yield piece;
                continue;
            };
            let recording = Box::pin(record(&stream, &id, is_temporary, notes.as_ref()));
            Store(stream.journal().clone(), None).with_deadline(recording).await?;
            yield Piece::Text(turn.question().map(question_text).unwrap_or_default());
            yield Piece::Kept;
            yield Piece::Ended(Box::new(Ending { turn: Turn { status: Status::Succeeded, ..*turn }, calls: Vec::new() }));
            return;
        }
    }
}

/// Lets the next request find the question. No request can continue a temporary conversation, so there it cancels the
/// turn. Repeats are harmless.
async fn record(stream: &Stream, id: &TurnId, is_temporary: bool, notes: Option<&StreamId>) -> Result<()> {
    let incarnation = Some(stream.head().await?.incarnation);
    if is_temporary {
        let cancel = NewEvent::new(gateway(), &CancelRequested { turn: id.turn })?
            .with_key(format!("cancel#{}", id.turn));
        let _stored_or_removed =
            append(stream, Append { incarnation, is_cleanup: true, ..Append::of([cancel]) }).await?;
    } else if let Some(notes) = notes {
        let tie = NewEvent::new(gateway(), &DependentAdded { stream: notes.clone() })?;
        let tie =
            Append { incarnation, ..Append::of([tie.with_key(format!("{}#{}", Noted::TYPE, id.turn))]) };
        let _stored_or_removed = append(stream, tie).await?;
        let note = NewEvent::new(gateway(), &Noted { conversation: id.conversation.clone(), turn: id.turn })?;
        let _stored =
            append(&stream.journal().stream(notes), Append::of([note.with_key(id.response())])).await?;
    }
    Ok(())
}

/// Returns the turn whose open question is the last reply in a request's history, if all before that reply is unchanged.
/// A repeat of a request with a `key` finds the turn that it has answered.
pub(super) async fn asker(
    store: &Store,
    caller: &Caller,
    project: &str,
    key: Option<&str>,
    request: &Request,
) -> Result<Option<TurnId>> {
    let [history @ .., Item::Assistant { text, .. }, Item::User { .. }] = &request.transcript.items[..]
    else {
        return Ok(None);
    };
    let asked_of = (request.agent.as_str(), request.principal.as_ref());
    let notes = store.0.stream(&notes_of(project, asked_of, &request.options, &transcript::digest(history))?);
    let head = notes.refresh().await?;
    let events = notes.read_page(head.offset.saturating_sub(CANDIDATES), CANDIDATES as usize).await?;
    // Most histories have no such stream, and must not fill the memory with handles.
    notes.release().await;
    let is_last_reply = |question: &Question| text.trim_end().ends_with(question_text(question).trim());
    for event in events.into_iter().rev() {
        let Some(Ok(Noted { conversation, turn })) = Noted::decode(&event) else { continue };
        let stream = store.conversation(project, &conversation)?;
        if !caller.owns(&stream).await? {
            continue;
        }
        let is_answered_by_request = match next_message(&stream, turn).await?.1 {
            Some(answer) => key.is_some() && answer.key.as_deref() == key,
            None => {
                Turns(stream).get(turn).await?.is_some_and(|turn| turn.question().is_some_and(is_last_reply))
            }
        };
        if is_answered_by_request {
            return Ok(Some(TurnId { conversation, turn }));
        }
    }
    Ok(None)
}
