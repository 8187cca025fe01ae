//! A conversation's turns: reading, following, cancelling and retrying them.

use std::time::Duration;

use axum::{
    Json,
    http::{HeaderMap, StatusCode},
    response::{Response, sse::Event},
};
use everturn_base::Invalid;
use everturn_contracts::{
    conversation::{CancelRequested, Message, Policy},
    turns::{Status, Turn},
};
use everturn_conversation::output::{Position, Turns, Update};
use everturn_descriptor::api::{Page, header, limit};
use everturn_journal::{Append, NewEvent, Stream};
use everturn_telemetry::current_trace;
use futures::StreamExt;
use serde::Deserialize;
use serde_json::json;
use utoipa::IntoParams;

use crate::{
    admission::RETRY_KEY,
    conversations::{
        self, ConversationPath,
        messages::{self, Wait},
    },
    http::{
        caller::Caller,
        input::{At, Query, offset_id},
        problem::{Code, Problem, Result, forbidden},
        sse::{event_stream, with_json},
        store::{Store, gateway},
    },
};

/// How long a cancel waits to answer with the ended turn. The request is stored either way.
const CANCEL_WAIT: Duration = Duration::from_secs(2);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct TurnPath {
    project: String,
    id: String,
    turn: String,
}

impl TurnPath {
    pub fn new(project: &str, id: &str, turn: u64) -> Self {
        Self { project: project.to_owned(), id: id.to_owned(), turn: turn.to_string() }
    }

    /// Returns the turn's conversation and its offset. It fails if the turn's id is not an offset.
    pub fn locate(&self, store: &Store) -> Result<(Stream, u64)> {
        Ok((store.conversation(&self.project, &self.id)?, offset_id(&self.turn).ok_or_else(not_found)?))
    }
}

pub(crate) fn not_found() -> Problem {
    Problem::new(Code::TURN_NOT_FOUND, "there is no such turn")
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Filter {
    status: Option<Status>,
    /// The `next` value of the previous page.
    #[serde(alias = "after")]
    cursor: Option<u64>,
    limit: Option<usize>,
}

struct Found {
    stream: Stream,
    incarnation: u64,
    id: u64,
    turn: Turn,
}

async fn find(store: &Store, at: &TurnPath) -> Result<Found> {
    let (stream, id) = at.locate(store)?;
    let finding = async {
        let incarnation = stream.refresh().await?.incarnation;
        Ok((incarnation, Turns(stream.clone()).get(id).await?.ok_or_else(not_found)?))
    };
    let (incarnation, turn) = store.with_deadline(finding).await?;
    Ok(Found { stream, incarnation, id, turn })
}

/// List turns, newest first
///
/// With `status=running`, this finds the reply that is under way.
#[utoipa::path(get, path = "/v1/projects/{project}/conversations/{id}/turns", operation_id = "list_turns",
    params(ConversationPath, Filter), responses((status = 200, description = "A page", body = Page<Turn>)))]
pub(crate) async fn list(
    store: Store,
    caller: Caller,
    At((project, id)): At<(String, String)>,
    Query(filter): Query<Filter>,
) -> Result<Json<Page<Turn>>> {
    let (turns, limit) = (Turns(store.conversation(&project, &id)?), limit(filter.limit)?);
    let page =
        store.with_deadline(async { Ok(turns.list(filter.status, filter.cursor, limit).await?) }).await?;
    let items = page.items.into_iter().map(|turn| caller.shown(turn)).collect();
    Ok(Json(Page { items, next: page.next.map(|next| next.to_string()) }))
}

/// Read a turn
#[utoipa::path(get, path = "/v1/projects/{project}/conversations/{id}/turns/{turn}", operation_id = "get_turn",
    params(TurnPath), responses((status = 200, description = "The turn", body = Turn)))]
pub(crate) async fn get(store: Store, caller: Caller, At(at): At<TurnPath>) -> Result<Json<Turn>> {
    Ok(Json(caller.shown(find(&store, &at).await?.turn)))
}

/// Follow a turn's text
///
/// Events are `text` (`{"delta"}`), `reset` (`{"text"}`: replace all text so far), and last `done` with the turn.
#[utoipa::path(get, path = "/v1/projects/{project}/conversations/{id}/turns/{turn}/stream", operation_id = "stream_turn",
    params(TurnPath, ("Last-Event-ID" = Option<String>, Header, description = "Resume after this event, on any gateway")),
    responses((status = 200, description = "Server-sent events", content_type = "text/event-stream", body = String)))]
pub(crate) async fn stream(
    store: Store,
    caller: Caller,
    At(at): At<TurnPath>,
    headers: HeaderMap,
) -> Result<Response> {
    let resumed = header(&headers, "Last-Event-ID")?.filter(|id| !id.is_empty());
    let shown = resumed.map_or(Ok::<_, Invalid>(Position::default()), str::parse)?;
    let Found { stream, id, .. } = find(&store, &at).await?;
    Ok(event_stream(
        caller.clone(),
        Turns(stream).watch(id, shown).map(move |update| {
            let (position, update) = update?;
            let event = Event::default().id(position.to_string());
            Ok(match update {
                Update::Text(delta) => with_json(event.event("text"), &json!({"delta": delta})),
                Update::Reset(text) => with_json(event.event("reset"), &json!({"text": text})),
                Update::Question(question) => with_json(event.event("question"), &question),
                Update::Tool(call) => with_json(event.event("tool"), &caller.shown_call(*call)),
                Update::Done(turn) => with_json(event.event("done"), &caller.shown(*turn)),
            })
        }),
    ))
}

/// Cancel a turn
///
/// The text so far is kept. Turns that are answered together end together. The turn's background calls are cancelled
/// too, even if it has ended. Repeats are harmless.
#[utoipa::path(post, path = "/v1/projects/{project}/conversations/{id}/turns/{turn}/cancel", operation_id = "cancel_turn",
    params(TurnPath), responses((status = 200, description = "The turn; still running if no agent answered in two seconds", body = Turn)))]
pub(crate) async fn cancel(store: Store, caller: Caller, At(at): At<TurnPath>) -> Result<Json<Turn>> {
    let Found { stream, incarnation, id, turn } = find(&store, &at).await?;
    let has_open_call = async || {
        let calls = &conversations::overview(&stream).await?.state.calls;
        Ok(calls
            .open
            .values()
            .any(|call| call.request.handling.background && call.request.turns.contains(&id)))
    };
    if !turn.status.is_open() && !store.with_deadline(has_open_call()).await? {
        return Ok(Json(caller.shown(turn)));
    }
    let event = NewEvent::new(gateway(), &CancelRequested { turn: id })?.with_key(format!("cancel#{id}"));
    let append = Append {
        incarnation: Some(incarnation),
        trace: current_trace(),
        is_cleanup: true,
        ..Append::of([event])
    };
    let _stored_or_removed = store.with_deadline(async { Ok(stream.append(append).await?) }).await?;
    let ended = tokio::time::timeout(CANCEL_WAIT, Turns(stream).ended(id)).await.unwrap_or(Ok(Some(turn)))?;
    Ok(Json(caller.shown(ended.ok_or_else(conversations::not_found)?)))
}

/// Retry a failed turn
///
/// Its message is queued again for the same agent, as a new turn. Repeats give that same new turn.
#[utoipa::path(post, path = "/v1/projects/{project}/conversations/{id}/turns/{turn}/retry", operation_id = "retry_turn",
    params(TurnPath, Wait),
    responses((status = 202, description = "The new turn", body = Turn), (status = 200, description = "The new turn has ended", body = Turn)))]
pub(crate) async fn retry(
    store: Store,
    caller: Caller,
    At(at): At<TurnPath>,
    Query(Wait { wait }): Query<Wait>,
) -> Result<(StatusCode, Json<Turn>)> {
    let Found { stream, incarnation, id, turn } = find(&store, &at).await?;
    if turn.status != Status::Failed {
        return Err(Problem::new(Code::TURN_NOT_FAILED, "only a failed turn can be retried"));
    }
    let resubmitting = async {
        let original = stream.event_at(id).await?.and_then(|event| event.payload.decode::<Message>().ok());
        let original = original.ok_or_else(conversations::not_found)?;
        if original.policy == Policy::External {
            return Err(Invalid::new("turn", "was answered by an app, so only that can try again").into());
        }
        let agent = turn.agent.or(original.agent);
        if caller.pin().is_some() && original.client.is_some() {
            return Err(forbidden("this turn was the backend's"));
        }
        if caller.pin().is_some_and(|pin| {
            agent.as_ref().is_some_and(|agent| *agent != pin.agent)
                || (agent.is_none() && original.result_of.is_none())
        }) && (agent.is_none() || agent != conversations::overview(&stream).await?.state.handed_to)
        {
            return Err(forbidden("this turn was for another agent than this token's"));
        }
        if caller.pin().is_some()
            && !conversations::is_users_own(&stream, original.principal.as_ref()).await?
        {
            return Err(forbidden("this turn was another principal's"));
        }
        let message = Message {
            agent,
            policy: Policy::Queue,
            debounce_ms: None,
            answers: None,
            retry_of: Some(id),
            ..original
        };
        let event = NewEvent::new(gateway(), &message)?.with_key(format!("{RETRY_KEY}{id}"));
        messages::submit(&caller, &stream, &message, event, Some(incarnation), Vec::new()).await
    };
    let new_turn = store.with_deadline(resubmitting).await?;
    messages::answer(&store, caller, stream, new_turn, wait).await
}
