//! A stream's feed, a turn's timeline, and what a model was sent.

use axum::{
    Json,
    extract::State,
    http::HeaderMap,
    response::{IntoResponse, Response, sse},
};
use everturn_base::Invalid;
use everturn_contracts::limits;
use everturn_conversation::{
    feed::{self, Row, Update},
    model_request::{self, Answer, ModelRequest, Question},
    timeline::{self, Timeline},
};
use everturn_descriptor::api::limit;
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::{IntoParams, ToSchema};

use crate::{
    conversations::turns::{self, TurnPath},
    http::{
        app::App,
        caller::Caller,
        input::{At, Query, offset_id, wants_events},
        problem::{Code, Problem, Result},
        sse::{event_stream, with_json},
        store::Store,
    },
    streams::{Named, StreamPath},
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Window {
    /// The `next` value of the previous page. Without it, the page shows the end of the stream.
    cursor: Option<u64>,
    /// How many events the page covers.
    limit: Option<usize>,
    /// When following, the offset to continue after: a page's `head`, or the last id that was received.
    after: Option<u64>,
    /// When following, the lowest `offset` of the reader's open rows, so that those are corrected too.
    open_from: Option<u64>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Feed {
    /// The rows, oldest first.
    items: Vec<Row>,
    /// Pass it as `cursor` for earlier rows.
    #[schema(required)]
    next: Option<String>,
    /// The rows are as of this offset.
    head: u64,
}

/// Read a stream as rows, from its end
///
/// With `Accept: text/event-stream` it follows. Events are `rows` (new and corrected ones; the id is an offset),
/// `overlay` (an open reply's text so far), and last `removed`.
#[utoipa::path(get, path = "/v1/projects/{project}/feed/{*path}", operation_id = "get_feed", params(StreamPath, Window),
    responses((status = 200, description = "A page, or server-sent events", content((Feed = "application/json"), (String = "text/event-stream")))))]
pub(crate) async fn feed(
    State(app): State<App>,
    store: Store,
    caller: Caller,
    Named(id): Named,
    Query(window): Query<Window>,
    headers: HeaderMap,
) -> Result<Response> {
    let (stream, follows) = (store.0.stream(&id), wants_events(&headers)?);
    let misplaced = if follows {
        [("cursor", window.cursor.is_some()), ("limit", window.limit.is_some())]
    } else {
        [("after", window.after.is_some()), ("open_from", window.open_from.is_some())]
    };
    if let Some((field, _)) = misplaced.into_iter().find(|(_, is_set)| *is_set) {
        return Err(Invalid::new(field, if follows { "is for a page" } else { "is for following" }).into());
    }
    if !follows {
        let reading = feed::page(&stream, window.cursor, limit(window.limit)?);
        let page = store.in_time(limits::STATE_TIME, async { Ok(reading.await?) }).await?;
        let next = page.next.map(|next| next.to_string());
        return Ok(Json(Feed { items: page.rows, next, head: page.head }).into_response());
    }
    let head = store.with_deadline(async { Ok(stream.refresh().await?) }).await?;
    let after = window.after.ok_or_else(|| Invalid::new("after", "is required"))?;
    if after > head.offset {
        return Err(
            Invalid::new("after", format!("is past the stream's last offset, {}", head.offset)).into()
        );
    }
    let events = feed::follow(&stream, after, window.open_from).take_until(app.process.draining());
    let events = events.map(|update| {
        let event = sse::Event::default();
        Ok(match update? {
            Update::Rows(offset, rows) => with_json(event.event("rows").id(offset.to_string()), &rows),
            Update::Overlay(overlay) => with_json(event.event("overlay"), &overlay),
            Update::Removed => with_json(event.event("removed"), &json!({})),
        })
    });
    Ok(event_stream(caller.clone(), caller.until_removed(events)))
}

/// Show where a turn's time went
#[utoipa::path(get, path = "/v1/projects/{project}/conversations/{id}/turns/{turn}/timeline", operation_id = "get_timeline",
    params(TurnPath), responses((status = 200, description = "Its model calls, tool calls and waits", body = Timeline)))]
pub(crate) async fn timeline(store: Store, At(at): At<TurnPath>) -> Result<Json<Timeline>> {
    let (stream, turn) = at.locate(&store)?;
    let found = store.with_deadline(async { Ok(timeline::of(&stream, turn).await?) }).await?;
    found.map(Json).ok_or_else(turns::not_found)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct AttemptPath {
    project: String,
    id: String,
    /// The offset of the attempt's `agent/model-call-started`, as a timeline's span gives it.
    attempt: String,
}

/// Show what a model was sent
///
/// A worker of the agent domain makes the request again from the journal, and sends nothing.
#[utoipa::path(get, path = "/v1/projects/{project}/conversations/{id}/model-requests/{attempt}", operation_id = "get_model_request",
    params(AttemptPath), responses((status = 200, description = "The request, with no header and no key", body = ModelRequest)))]
pub(crate) async fn model_request(store: Store, At(at): At<AttemptPath>) -> Result<Json<ModelRequest>> {
    let missing = || Problem::new(Code::NOT_FOUND, "no model call started at this offset").field("attempt");
    let stream = store.conversation(&at.project, &at.id)?.id().clone();
    let question = Question { stream, started: offset_id(&at.attempt).ok_or_else(missing)? };
    let asking = store.0.ask(model_request::TOPIC, json!(question).to_string().into_bytes());
    let away = |detail| Problem::new(Code::PROCESSOR_UNAVAILABLE, detail);
    let answer = tokio::time::timeout(limits::STATE_TIME, asking).await;
    let answer = answer.map_err(|_| away("no worker of the domain agent answered in time"))??;
    let answer = answer.ok_or_else(|| away("no worker of the domain agent is running"))?;
    match serde_json::from_slice(&answer).map_err(|_| away("the agent's answer is unreadable"))? {
        Answer::Sent(request) => Ok(Json(request)),
        Answer::NoSuchAttempt => Err(missing()),
        Answer::Failed(cause) => Err(Problem::new(Code::STATE_UNREADABLE, cause)),
    }
}
