use axum::{
    Json,
    http::{HeaderMap, StatusCode},
};
use everturn_base::{Author, Timestamp, check_id};
use everturn_contracts::{
    conversation::{self, Created, Message},
    turns::Turn,
};
use everturn_journal::{Append, NewEvent, Outcome, Stream};
use everturn_output::Turns;
use everturn_telemetry::current_trace;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{
    agents,
    input::{At, Body, Query, header},
    page::{Page, Paging, limit},
    problem::{Code, Problem, Result},
    store::{GATEWAY, Store, append_work, gateway, project},
};

const KEY_HEADER: &str = "Idempotency-Key";

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct ProjectPath {
    pub project: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct ConversationPath {
    project: String,
    /// Any printable text, percent-encoded.
    id: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Wait {
    /// Answer 200 once the turn has ended. Hanging up does not cancel it.
    #[serde(default)]
    pub wait: bool,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Conversation {
    id: String,
    #[schema(value_type = String, format = DateTime)]
    active_at: Timestamp,
}

impl Store {
    pub fn conversation(&self, project_name: &str, id: &str) -> Result<Stream> {
        Ok(self.0.stream(&conversation::stream(project(project_name)?, id)?))
    }
}

pub(crate) fn not_found() -> Problem {
    Problem::new(Code::ConversationNotFound, "there is no such conversation")
}

pub(crate) fn birth() -> Result<NewEvent> {
    Ok(NewEvent::birth(gateway(), &Created {})?)
}

/// List conversations, latest activity first
#[utoipa::path(get, path = "/v1/projects/{project}/conversations", operation_id = "list_conversations",
    params(ProjectPath, Paging), responses((status = 200, description = "A page", body = Page<Conversation>)))]
pub(crate) async fn list(
    store: Store,
    At(at): At<ProjectPath>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Conversation>>> {
    let listing = store.0.list(
        project(&at.project)?,
        conversation::KIND,
        paging.cursor.as_deref(),
        limit(paging.limit)?,
    );
    let listing = store.promptly(async { Ok(listing.await?) }).await?;
    let items = listing.items.into_iter().filter(|item| item.stream.channel().is_none());
    let items =
        items.map(|item| Conversation { id: item.stream.name().to_owned(), active_at: item.active_at });
    Ok(Json(Page { items: items.collect(), next: listing.next }))
}

/// Read a conversation
#[utoipa::path(get, path = "/v1/projects/{project}/conversations/{id}", operation_id = "get_conversation",
    params(ConversationPath), responses((status = 200, description = "The conversation", body = Conversation)))]
pub(crate) async fn get(store: Store, At(at): At<ConversationPath>) -> Result<Json<Conversation>> {
    let stream = store.conversation(&at.project, &at.id)?;
    let last = store.promptly(async {
        let head = stream.refresh().await?;
        stream.event_at(head.offset).await?.filter(|_| !head.is_empty()).ok_or_else(not_found)
    });
    Ok(Json(Conversation { active_at: last.await?.time, id: at.id }))
}

/// Remove a conversation and all that it holds
#[utoipa::path(delete, path = "/v1/projects/{project}/conversations/{id}", operation_id = "remove_conversation",
    params(ConversationPath), responses((status = 204, description = "It is gone, or never was")))]
pub(crate) async fn remove(store: Store, At(at): At<ConversationPath>) -> Result<StatusCode> {
    let stream = store.conversation(&at.project, &at.id)?;
    store.promptly(async { Ok(stream.remove(GATEWAY, current_trace()).await?) }).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Send a message
///
/// The first message creates the conversation.
#[utoipa::path(post, path = "/v1/projects/{project}/conversations/{id}/messages", operation_id = "send_message",
    params(ConversationPath, Wait, ("Idempotency-Key" = Option<String>, Header,
        description = "The same key and body give the same turn, for as long as the conversation exists")),
    request_body = Message,
    responses((status = 202, description = "The message is stored", body = Turn), (status = 200, description = "The turn has ended", body = Turn)))]
pub(crate) async fn send(
    store: Store,
    At(at): At<ConversationPath>,
    Query(Wait { wait }): Query<Wait>,
    headers: HeaderMap,
    body: Body,
) -> Result<(StatusCode, Json<Turn>)> {
    let stream = store.conversation(&at.project, &at.id)?;
    let message: Message = body.parse()?;
    message.check()?;
    let key = header(&headers, KEY_HEADER)?;
    key.map_or(Ok(()), |key| check_id(KEY_HEADER, key))?;
    let event = NewEvent { key: key.map(str::to_owned), ..NewEvent::new(Author::Client, &message)? };
    let turn = store.promptly(submit(&store, &stream, &message, event, None)).await?;
    answer(&store, stream, turn, wait).await
}

/// Returns the turn's id.
pub(crate) async fn submit(
    store: &Store,
    stream: &Stream,
    message: &Message,
    event: NewEvent,
    incarnation: Option<u64>,
) -> Result<u64> {
    // From here on this gateway hears the agent's commits, so the next append needs no read.
    stream.subscribe().await?;
    let admitted = agents::check_addressee(store, stream.id().project(), message).await;
    let append = Append { incarnation, ..Append::of([birth()?, event]) };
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
    stream: Stream,
    turn: u64,
    wait: bool,
) -> Result<(StatusCode, Json<Turn>)> {
    let turns = Turns(stream);
    let (status, turn) = match wait {
        true => (StatusCode::OK, turns.ended(turn).await?),
        false => (StatusCode::ACCEPTED, store.promptly(async { Ok(turns.get(turn).await?) }).await?),
    };
    Ok((status, Json(turn.ok_or_else(not_found)?)))
}
