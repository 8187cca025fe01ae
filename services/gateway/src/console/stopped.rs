//! A project's streams that a processor has stopped on.

use axum::{Json, http::StatusCode};
use everturn_base::{StreamId, Timestamp, system::Resumed};
use everturn_descriptor::api::{Page, Paging, limit};
use everturn_fleet::{OwedReport, Waiting};
use everturn_journal::{Append, NewEvent};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    http::{
        caller::Caller,
        input::{At, ProjectPath, Query},
        problem::{Code, Problem, Result},
        store::{Store, append, gateway},
    },
    streams::{Named, StreamPath, level_to_read},
};

#[derive(Serialize, ToSchema)]
#[schema(as = StoppedStream)]
pub(crate) struct Stopped {
    path: String,
    processor: String,
    /// What the processor waits for: `failure`, `resume` or `newer_build`.
    #[schema(value_type = String)]
    waiting_for: Waiting,
    /// When it is tried again, if it ever is.
    #[schema(value_type = Option<String>, format = DateTime)]
    until: Option<Timestamp>,
    reason: Option<String>,
}

async fn stopped(store: &Store, project: &str) -> Result<impl Iterator<Item = (String, OwedReport)> + use<>> {
    store.with_deadline(async { Ok(everturn_fleet::stopped(&store.0, project).await.into_iter()) }).await
}

/// List the streams that a processor has stopped on
#[utoipa::path(get, path = "/v1/projects/{project}/stopped", operation_id = "list_stopped_streams",
    params(ProjectPath, Paging), responses((status = 200, description = "Those that the token may read", body = Page<Stopped>)))]
pub(crate) async fn list(
    store: Store,
    caller: Caller,
    At(at): At<ProjectPath>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Stopped>>> {
    let may_read =
        |path| StreamId::parse(&at.project, path).is_ok_and(|id| caller.level() >= level_to_read(&id));
    let found: Vec<_> = stopped(&store, &at.project).await?.collect();
    let mut found =
        found.iter().filter(|(key, owed)| Some(key) >= paging.cursor.as_ref() && may_read(&owed.path));
    let items = found.by_ref().take(limit(paging.limit)?).map(|(_, owed)| Stopped {
        path: owed.path.clone(),
        processor: owed.processor.clone(),
        waiting_for: owed.waiting_for,
        until: owed.until,
        reason: owed.reason.clone(),
    });
    Ok(Json(Page { items: items.collect(), next: found.next().map(|(key, _)| key.clone()) }))
}

/// Have a stopped stream tried again at once
///
/// It appends `stream/resumed`, also where clients may append nothing.
#[utoipa::path(post, path = "/v1/projects/{project}/stopped/{*path}", operation_id = "resume_stream",
    params(StreamPath), responses((status = 204, description = "Its processors try again")))]
pub(crate) async fn resume(store: Store, Named(id): Named) -> Result<StatusCode> {
    if !stopped(&store, id.project()).await?.any(|(_, owed)| owed.path == id.path()) {
        return Err(Problem::new(Code::NOT_FOUND, "no processor has stopped on this stream").field("path"));
    }
    let resumed = Append::of([NewEvent::new(gateway(), &Resumed {})?]);
    let _appended = store.with_deadline(append(&store.0.stream(&id), resumed)).await?;
    Ok(StatusCode::NO_CONTENT)
}
