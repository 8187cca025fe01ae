//! Streams as they are: appending, reading, following and removing.

mod admit;
mod registered;

use axum::{
    Json,
    extract::{FromRequestParts, MatchedPath, State},
    http::{HeaderMap, Method, StatusCode, request::Parts},
    response::{IntoResponse, Response, sse},
};
use everturn_base::{Author, Invalid, Payload, StoredEvent, StreamId, Timestamp};
use everturn_contracts::conversation;
use everturn_descriptor::api::{Level, Page, Paging, header, limit};
use everturn_journal::{Append, Outcome, Stream};
use everturn_projects_contract::erasure_record::record_stream;
use everturn_telemetry::current_trace;
use everturn_workers_contract::CHECKPOINTS;
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use self::admit::{APP, Admitted, Submitted};
use crate::{
    conversations::{self, submission::Submission},
    http::{
        app::App,
        caller::Caller,
        input::{At, Body, ProjectPath, Query, wants_events},
        problem::{Code, Problem, Result, forbidden},
        routes::{Access, Routes},
        sse::{event_stream, with_json},
        store::{GATEWAY, Store},
    },
};

pub(crate) fn routes() -> Routes {
    Routes::default()
        .with(Level::Operate, [routes!(list)])
        .with(Access::from(Level::Operate).for_tenants().for_work(), [routes!(read, remove)])
        .with(Access::from(Level::Operate).for_tenants().for_work().for_traffic(), [routes!(append)])
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct StreamPath {
    project: String,
    /// Two or more segments, such as `app/orders/17`. A `/` inside a segment is `%2F`.
    path: String,
}

pub(crate) struct Named(pub StreamId);

impl FromRequestParts<App> for Named {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        let At(decoded) = At::<StreamPath>::from_request_parts(parts, app).await?;
        // Decoding has made `%2F` and `/` alike, so use the path as it was sent. Generated clients
        // encode it whole; no stream has a single segment, so that is unambiguous.
        let before =
            parts.extensions.get::<MatchedPath>().map_or(0, |route| route.as_str().matches('/').count());
        let sent = parts.uri.path().splitn(before + 1, '/').nth(before).filter(|sent| sent.contains('/'));
        let id = StreamId::parse(&decoded.project, sent.unwrap_or(&decoded.path))?;
        let caller = Caller::from_request_parts(parts, app).await?;
        if !caller.only_works() {
            caller.require(level_to_read(&id))?;
        } else if !id.path().starts_with(CHECKPOINTS) {
            return Err(forbidden(format!("the scope `work` reaches only the streams under {CHECKPOINTS}")));
        }
        if caller.tenant().is_some() {
            let (store, may_create) = (Store::of(app)?, parts.method == Method::POST);
            store.with_deadline(caller.enter_conversation(&store.0.stream(&id), may_create)).await?;
        }
        Ok(Self(id))
    }
}

pub(crate) fn level_to_read(id: &StreamId) -> Level {
    if [APP, conversation::KIND].contains(&id.kind()) { Level::Operate } else { Level::Admin }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Range {
    /// An offset, or the `next` value of the previous page.
    #[serde(default, alias = "cursor")]
    after: u64,
    limit: Option<usize>,
}

#[derive(Deserialize, ToSchema)]
pub(crate) struct Events {
    events: Vec<Submitted>,
    /// Append only if this is the stream's last offset; 0 for an empty stream.
    expect_offset: Option<u64>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Event {
    offset: u64,
    r#type: String,
    #[schema(value_type = Value)]
    payload: Payload,
    #[schema(value_type = String, format = DateTime)]
    time: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    idempotency_key: Option<String>,
    /// Who appended the event. Its `kind` is `client`, `service`, `processor` or `cross_post`. A service or a processor
    /// also has a `name`.
    #[schema(value_type = Object)]
    author: Author,
    /// The cross-posts that led to it, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    chain: Vec<Hop>,
    #[serde(skip_serializing_if = "Option::is_none")]
    traceparent: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Hop {
    processor: String,
    path: String,
    offset: u64,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Listed {
    path: String,
    #[schema(value_type = String, format = DateTime)]
    active_at: Timestamp,
}

impl From<&StoredEvent> for Event {
    fn from(event: &StoredEvent) -> Self {
        let StoredEvent { offset, time, event_type, payload, key, author, chain, trace, .. } = event.clone();
        let chain = chain.into_iter().map(|hop| Hop {
            processor: hop.processor,
            path: hop.stream.path(),
            offset: hop.offset,
        });
        let traceparent = trace.map(|trace| trace.traceparent);
        Self {
            offset,
            r#type: event_type,
            payload,
            time,
            idempotency_key: key,
            author,
            chain: chain.collect(),
            traceparent,
        }
    }
}

/// List the streams under `app/`, latest activity first
#[utoipa::path(get, path = "/v1/projects/{project}/streams", operation_id = "list_streams",
    params(ProjectPath, Paging), responses((status = 200, description = "A page", body = Page<Listed>)))]
pub(crate) async fn list(
    store: Store,
    At(at): At<ProjectPath>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Listed>>> {
    let listing = store.0.list(&at.project, APP, paging.cursor.as_deref(), limit(paging.limit)?);
    let listing = store.with_deadline(async { Ok(listing.await?) }).await?;
    let items =
        listing.items.into_iter().map(|item| Listed { path: item.stream.path(), active_at: item.active_at });
    Ok(Json(Page { items: items.collect(), next: listing.next }))
}

/// Read events after an offset
///
/// With `Accept: text/event-stream` it follows the stream, and each event's id is its offset.
/// A reader that had seen events of a removed stream gets `stream/removed`.
#[utoipa::path(get, path = "/v1/projects/{project}/streams/{*path}", operation_id = "read_stream",
    params(StreamPath, Range, ("Last-Event-ID" = Option<u64>, Header, description = "When following, it overrides `after`")),
    responses((status = 200, description = "A page, or server-sent events", content((Page<Event> = "application/json"), (String = "text/event-stream")))))]
pub(crate) async fn read(
    State(app): State<App>,
    store: Store,
    caller: Caller,
    Named(id): Named,
    Query(range): Query<Range>,
    headers: HeaderMap,
) -> Result<Response> {
    let (stream, limit) = (store.0.stream(&id), limit(range.limit)?);
    let follows = wants_events(&headers)?;
    let after = match header(&headers, "Last-Event-ID")?.filter(|id| follows && !id.is_empty()) {
        Some(id) => id.parse().map_err(|_| Invalid::new("Last-Event-ID", "is not an offset"))?,
        None => range.after,
    };
    let head = store.with_deadline(async { Ok(stream.refresh().await?) }).await?;
    let after = if after == 0 { head.incarnation } else { after };
    if follows {
        let events = follow(stream, after).take_until(app.process.draining());
        return Ok(event_stream(caller.clone(), caller.until_removed(events)));
    }
    let events = store.with_deadline(async { Ok(stream.read_page(after, limit).await?) }).await?;
    let next = events.last().filter(|last| last.offset < head.offset).map(|last| last.offset.to_string());
    Ok(Json(Page { items: events.iter().map(|event| Event::from(&**event)).collect(), next }).into_response())
}

fn follow(stream: Stream, mut after: u64) -> impl futures::Stream<Item = Result<sse::Event>> {
    async_stream::try_stream! {
        loop {
            for event in stream.read_next(after).await? {
                after = event.offset;
                yield with_json(sse::Event::default().id(after.to_string()), &Event::from(&*event));
            }
        }
    }
}

/// Append events, all or none
///
/// A type that a processor of the stream knows must be public, and pass its schema. Paths under `app/` take any other.
#[utoipa::path(post, path = "/v1/projects/{project}/streams/{*path}", operation_id = "append_to_stream",
    params(StreamPath), request_body = Events,
    responses((status = 200, description = "The events as stored; for a repeated key, the first one", body = Page<Event>)))]
pub(crate) async fn append(
    State(app): State<App>,
    store: Store,
    caller: Caller,
    Named(id): Named,
    body: Body,
) -> Result<Json<Page<Event>>> {
    let Events { events, expect_offset } = body.parse()?;
    let (stream, count) = (store.0.stream(&id), events.len());
    let Admitted { events, births } = admit::events(&id, events, &app.contracts(&store, Some(&id)).await?)?;
    let appending = async {
        if id.kind() != APP && births == 0 && stream.refresh().await?.is_empty() {
            return Err(conversations::not_found());
        }
        // Offsets go on after a removal, but to a client the stream is as empty as a new one.
        let expect_offset = match expect_offset {
            Some(0) => Some(stream.refresh().await?.incarnation),
            other => other,
        };
        let speakers = admit::speakers(&id, &events[births..]);
        // These events are stored as they were sent, so their tenant cannot be filled in.
        if let Some(own) = caller.tenant()
            && let Some(stranger) = speakers.iter().find(|it| it.principal.tenant.as_deref() != Some(own))
        {
            return Err(
                forbidden("this must name the token's tenant").field(format!("{}.tenant", stranger.field))
            );
        }
        let append = Append { expect_offset, ..Append::of(events) };
        let submission = Submission { append, speakers, uploads: Vec::new(), bytes: body.bytes() };
        match submission.write(&caller, &stream, Ok(())).await? {
            Outcome::Committed(offsets) | Outcome::Duplicate(offsets) => {
                stored(&stream, &offsets[births..births + count]).await
            }
            Outcome::Conflict { index, winner } => {
                let detail = format!("the event at offset {} has this key, and another body", winner.offset);
                let field = format!("events[{}].idempotency_key", index.saturating_sub(births));
                Err(Problem::new(Code::IDEMPOTENCY_CONFLICT, detail).field(field).offset(winner.offset))
            }
            Outcome::Moved { head } => {
                let detail = format!("the stream's last offset is {head}");
                Err(Problem::new(Code::OFFSET_CONFLICT, detail).field("expect_offset").offset(head))
            }
            Outcome::Removed | Outcome::Fenced => Err(removed()),
        }
    };
    Ok(Json(Page { items: store.with_deadline(appending).await?, next: None }))
}

async fn stored(stream: &Stream, offsets: &[u64]) -> Result<Vec<Event>> {
    let (mut page, mut events) = (everturn_journal::Events::new(), Vec::new());
    for (index, offset) in offsets.iter().enumerate() {
        if page.binary_search_by_key(offset, |event| event.offset).is_err() {
            let run =
                offsets[index..].iter().zip(*offset..).take_while(|(wanted, next)| *wanted == next).count();
            page = stream.read(offset - 1, run).await?;
        }
        let found = page.binary_search_by_key(offset, |event| event.offset).map_err(|_| removed())?;
        events.push(Event::from(&*page[found]));
    }
    Ok(events)
}

fn removed() -> Problem {
    Problem::new(Code::OFFSET_CONFLICT, "the stream was removed meanwhile")
}

/// Remove a stream
///
/// Its events become unreadable at once, and are then purged. Later events continue its offsets.
#[utoipa::path(delete, path = "/v1/projects/{project}/streams/{*path}", operation_id = "remove_stream",
    params(StreamPath), responses((status = 204, description = "It is gone, or never was")))]
pub(crate) async fn remove(store: Store, Named(id): Named) -> Result<StatusCode> {
    admit::path(&id)?;
    let stream = store.0.stream(&id);
    if id.kind() == conversation::KIND {
        conversations::remove_with_tasks(&store, &stream).await?;
    } else {
        store.with_deadline(async { Ok(record_stream(&stream).await?) }).await?;
        store.with_deadline(async { Ok(stream.remove(GATEWAY, current_trace()).await?) }).await?;
    }
    Ok(StatusCode::NO_CONTENT)
}
