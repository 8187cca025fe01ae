//! Taking a message, and answering with its turn.

use axum::{
    Json,
    http::{HeaderMap, StatusCode},
};
use everturn_base::{Author, Invalid, check_id};
use everturn_capabilities::schema;
use everturn_contracts::{conversation::Message, turns::Turn};
use everturn_journal::{Append, NewEvent, Outcome, Stream};
use everturn_output::Turns;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::{
    ConversationPath,
    attachments::{self, Attachment, Upload},
    birth, check_principal, not_found, overview,
};
use crate::{
    access::Caller,
    definitions::agents,
    input::{At, Body, Query, header},
    problem::{Code, Problem, Result},
    store::{Store, append_work, earlier_outcome, gateway},
};

pub(crate) const KEY_HEADER: &str = "Idempotency-Key";

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Wait {
    /// Answer 200 once the turn has ended. Hanging up does not cancel it.
    #[serde(default)]
    pub wait: bool,
}

/// Its parts are parsed one by one, since a flattened struct would let unknown fields pass.
#[derive(ToSchema)]
pub(crate) struct NewMessage {
    #[serde(flatten)]
    message: Message,
    #[schema(required = false)]
    attachments: Vec<Attachment>,
}

impl NewMessage {
    fn parse(body: &Body) -> std::result::Result<Self, Invalid> {
        let message = body.parse_ignoring(&["attachments"])?;
        refuse_files(&message)?;
        Ok(Self { message, attachments: body.parse_member("attachments")?.unwrap_or_default() })
    }
}

/// Only the gateway, which has stored them, may say which blobs a message has. `client` may name some too.
pub(crate) fn refuse_files(message: &Message) -> std::result::Result<(), Invalid> {
    if message.client.is_some() {
        return Err(Invalid::new("client", "is set only through the OpenAI-compatible API"));
    }
    match message.files.is_empty() {
        true => Ok(()),
        false => Err(Invalid::new("files", "is not for clients to set; send `attachments` with a message")),
    }
}

pub(crate) fn check(message: &Message) -> std::result::Result<(), Invalid> {
    message.check()?;
    message.response_schema.as_ref().map_or(Ok(()), |given| schema::check("response_schema", given))
}

/// A conversation with a principal takes no message from another.
pub(crate) async fn check_speaker(stream: &Stream, message: &Message) -> Result<()> {
    match &message.principal {
        Some(named) => check_principal(&overview(stream).await?.state, Some(named)),
        None => Ok(()),
    }
}

/// Send a message
///
/// The first message creates the conversation.
#[utoipa::path(post, path = "/v1/projects/{project}/conversations/{id}/messages", operation_id = "send_message",
    params(ConversationPath, Wait, ("Idempotency-Key" = Option<String>, Header,
        description = "The same key and body give the same turn, for as long as the conversation exists")),
    request_body = NewMessage,
    responses((status = 202, description = "The message is stored", body = Turn), (status = 200, description = "The turn has ended", body = Turn)))]
pub(crate) async fn send(
    store: Store,
    caller: Caller,
    At(at): At<ConversationPath>,
    Query(Wait { wait }): Query<Wait>,
    headers: HeaderMap,
    body: Body,
) -> Result<(StatusCode, Json<Turn>)> {
    let stream = store.conversation(&at.project, &at.id)?;
    let NewMessage { message, attachments } = NewMessage::parse(&body)?;
    let mut message = caller.restrict(message)?;
    let incarnation = match caller.pin() {
        Some(pin) => Some(pin.incarnation),
        None if attachments.is_empty() => None,
        None => Some(store.promptly(async { Ok(stream.refresh().await?) }).await?.incarnation),
    };
    let uploads = attachments::decode(attachments, incarnation.unwrap_or_default())?;
    message.files = uploads.iter().map(|upload| upload.file.clone()).collect();
    check(&message)?;
    let key = header(&headers, KEY_HEADER)?;
    key.map_or(Ok(()), |key| check_id(KEY_HEADER, key))?;
    let event = match caller.pin() {
        // A browser's keys are kept apart, so that it cannot take one that the backend will need.
        Some(_) => {
            NewEvent { key: key.map(|key| format!("chat/{key}")), ..NewEvent::new(gateway(), &message)? }
        }
        None => NewEvent { key: key.map(str::to_owned), ..NewEvent::new(Author::Client, &message)? },
    };
    let turn = store.promptly(submit(&store, &stream, &message, event, incarnation, &uploads)).await?;
    answer(&store, caller, stream, turn, wait).await
}

/// Returns the turn's id.
pub(crate) async fn submit(
    store: &Store,
    stream: &Stream,
    message: &Message,
    event: NewEvent,
    incarnation: Option<u64>,
    uploads: &[Upload],
) -> Result<u64> {
    // From here on this gateway hears the agent's commits, so the next append needs no read.
    stream.subscribe().await?;
    let append = Append { incarnation, ..Append::of([birth()?, event]) };
    let admitting = async {
        if let Some(agent) = &message.agent {
            agents::check_addressee(store, stream.id().project(), agent, message.revision).await?;
        }
        check_speaker(stream, message).await?;
        if !uploads.is_empty() && earlier_outcome(stream, append.clone()).await?.is_none() {
            stream.check_room(message.text.len()).await?;
            attachments::store(stream, uploads).await?;
        }
        Ok(())
    };
    let admitted = admitting.await;
    match append_work(stream, append, message.text.len(), admitted).await? {
        Outcome::Committed(offsets) | Outcome::Duplicate(offsets) => {
            offsets.last().copied().ok_or_else(not_found)
        }
        Outcome::Conflict { winner, .. } => {
            let detail = format!("turn {} has this key, and another body", winner.offset);
            Err(Problem::new(Code::IdempotencyConflict, detail).field(KEY_HEADER).offset(winner.offset))
        }
        Outcome::Removed | Outcome::Moved { .. } | Outcome::Fenced => Err(not_found()),
    }
}

pub(crate) async fn answer(
    store: &Store,
    caller: Caller,
    stream: Stream,
    turn: u64,
    wait: bool,
) -> Result<(StatusCode, Json<Turn>)> {
    let turns = Turns(stream);
    let (status, turn) = match wait {
        true => tokio::select! {
            ended = turns.ended(turn) => (StatusCode::OK, ended?),
            problem = caller.clone().lapsed() => return Err(problem),
        },
        false => (StatusCode::ACCEPTED, store.promptly(async { Ok(turns.get(turn).await?) }).await?),
    };
    Ok((status, Json(caller.shown(turn.ok_or_else(not_found)?))))
}
