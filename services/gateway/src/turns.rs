use std::{convert::Infallible, pin::pin, time::Duration};

use axum::{
    Json,
    http::{HeaderMap, StatusCode},
    response::{
        IntoResponse, Response, Sse,
        sse::{Event, KeepAlive},
    },
};
use everturn_base::Invalid;
use everturn_contracts::{
    conversation::{CancelRequested, Message, Policy},
    turns::{Status, Turn},
};
use everturn_journal::{Append, NewEvent, Stream};
use everturn_output::{Position, Turns, Update};
use everturn_telemetry::current_trace;
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::IntoParams;

use crate::{
    access::{Caller, forbidden},
    conversations::{
        self, ConversationPath,
        messages::{self, Wait},
    },
    input::{At, Query, header, offset_id},
    page::{Page, limit},
    problem::{Code, Problem, Result},
    store::{Store, gateway},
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

    /// The turn's conversation and its offset, if there is such a turn.
    pub fn locate(&self, store: &Store) -> Result<(Stream, u64)> {
        Ok((store.conversation(&self.project, &self.id)?, offset_id(&self.turn).ok_or_else(not_found)?))
    }
}

pub(crate) fn not_found() -> Problem {
    Problem::new(Code::TurnNotFound, "there is no such turn")
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Filter {
    status: Option<Status>,
    /// The `next` of the page before.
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
    let (incarnation, turn) = store.promptly(finding).await?;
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
    let page = store.promptly(async { Ok(turns.list(filter.status, filter.cursor, limit).await?) }).await?;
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
                Update::Tool(call) => with_json(event.event("tool"), &caller.shown_call(*call)),
                Update::Done(turn) => with_json(event.event("done"), &caller.shown(*turn)),
            })
        }),
    ))
}

/// A failure after the headers have gone out, such as the end of the caller's token, becomes a last
/// event, `error`, that holds the problem.
pub(crate) fn event_stream(
    caller: Caller,
    events: impl futures::Stream<Item = Result<Event>> + Send + 'static,
) -> Response {
    let failed = |problem: Problem| with_json(Event::default().event("error"), problem.document());
    event_stream_ending_with(failed, caller, events)
}

/// The same, with that last event in another format.
pub(crate) fn event_stream_ending_with(
    failed: fn(Problem) -> Event,
    caller: Caller,
    events: impl futures::Stream<Item = Result<Event>> + Send + 'static,
) -> Response {
    let events = async_stream::stream! {
        let (mut events, mut lapsed) = (pin!(events), pin!(caller.lapsed()));
        loop {
            let next = tokio::select! {
                biased;
                problem = &mut lapsed => Some(Err(problem)),
                next = events.next() => next,
            };
            let Some(event) = next else { break };
            let is_last = event.is_err();
            yield Ok::<_, Infallible>(event.unwrap_or_else(failed));
            if is_last {
                break;
            }
        }
    };
    ([("X-Accel-Buffering", "no")], Sse::new(events).keep_alive(KeepAlive::default())).into_response()
}

pub(crate) fn with_json(event: Event, data: &impl Serialize) -> Event {
    #[expect(clippy::expect_used, reason = "what the API answers with is plain data")]
    event.json_data(data).expect("an answer serialises")
}

/// Cancel a turn
///
/// The text so far is kept. Turns that are answered together end together. Repeats are harmless.
#[utoipa::path(post, path = "/v1/projects/{project}/conversations/{id}/turns/{turn}/cancel", operation_id = "cancel_turn",
    params(TurnPath), responses((status = 200, description = "The turn; still running if no agent answered in two seconds", body = Turn)))]
pub(crate) async fn cancel(store: Store, caller: Caller, At(at): At<TurnPath>) -> Result<Json<Turn>> {
    let Found { stream, incarnation, id, turn } = find(&store, &at).await?;
    if !turn.status.is_open() {
        return Ok(Json(caller.shown(turn)));
    }
    let event = NewEvent::new(gateway(), &CancelRequested { turn: id })?.with_key(format!("cancel#{id}"));
    let append = Append { incarnation: Some(incarnation), trace: current_trace(), ..Append::of([event]) };
    let _stored_or_removed = store.promptly(async { Ok(stream.append(append).await?) }).await?;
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
        return Err(Problem::new(Code::TurnNotFailed, "only a failed turn can be retried"));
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
        if caller.pin().is_some_and(|pin| agent.as_ref() != Some(&pin.agent)) {
            return Err(forbidden("this turn was for another agent than this token's"));
        }
        if caller.pin().is_some()
            && !conversations::is_users_own(&stream, original.principal.as_ref()).await?
        {
            return Err(forbidden("this turn was another principal's"));
        }
        let message =
            Message { agent, policy: Policy::Queue, debounce_ms: None, retry_of: Some(id), ..original };
        let event = NewEvent::new(gateway(), &message)?.with_key(format!("retry#{id}"));
        messages::submit(&store, &stream, &message, event, Some(incarnation), &[]).await
    };
    let new_turn = store.promptly(resubmitting).await?;
    messages::answer(&store, caller, stream, new_turn, wait).await
}
