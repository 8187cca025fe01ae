//! Schedules. A schedule's stream holds its firings too, so it is read by a fold, unlike other definitions.

mod firings;

use axum::{Json, http::StatusCode};
use everturn_base::{Invalid, Timestamp};
use everturn_contracts::{
    connection::Connection,
    schedule::{self, Schedule},
    tool::{Kind, Tool},
};
use everturn_journal::{Append, NewEvent, Outcome, Stream};
use everturn_schedules::{Timetable, check};
use everturn_telemetry::current_trace;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use crate::{
    access::Level::{Admin, Operate},
    conversations::{self, ProjectPath, messages::check_speaker},
    definitions::{self, NamePath, agents},
    input::{At, Body, Query},
    page::{Page, Paging, limit},
    problem::{Code, Problem, Result},
    routes::Routes,
    store::{GATEWAY, Store, append_work, gateway},
};

/// What reading adds. It is ignored in a `PUT`, so what was read can be put back.
const READ_ONLY: [&str; 7] = ["name", "revision", "created_at", "status", "next_at", "error", "set_by_agent"];

pub(crate) fn routes() -> Routes {
    Routes::default()
        .with(Operate, [routes!(list), routes!(get), routes!(firings::history), routes!(firings::trigger)])
        .with(Admin, [routes!(put, delete)])
}

#[derive(Serialize, ToSchema)]
struct Scheduled {
    name: String,
    revision: u64,
    /// Of this revision.
    #[schema(value_type = String, format = DateTime)]
    created_at: Timestamp,
    status: ScheduleStatus,
    /// A time in the past means that the scheduler has yet to see to it.
    #[schema(value_type = Option<String>, format = DateTime, required)]
    next_at: Option<Timestamp>,
    /// Why it is parked.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    set_by_agent: bool,
    #[serde(flatten)]
    schedule: Schedule,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum ScheduleStatus {
    Active,
    /// It has no further time.
    Done,
    /// It cannot be used, and waits for a revision that can.
    Parked,
}

impl Scheduled {
    fn of(stream: &Stream, timetable: &Timetable) -> Option<Self> {
        let (current, next_at) = (timetable.current.clone()?, timetable.next_at());
        Some(Self {
            name: stream.id().name().to_owned(),
            revision: current.revision,
            created_at: current.revised_at,
            status: match (&current.parked, next_at) {
                (Some(_), _) => ScheduleStatus::Parked,
                (None, Some(_)) => ScheduleStatus::Active,
                (None, None) => ScheduleStatus::Done,
            },
            next_at,
            error: current.parked,
            set_by_agent: timetable.owner.is_some(),
            schedule: current.schedule,
        })
    }

    async fn read(stream: Stream) -> Result<Option<Self>> {
        Ok(Self::of(&stream, &Timetable::read(&stream).await?.state))
    }
}

fn stream(store: &Store, at: &NamePath) -> Result<Stream> {
    Ok(store.0.stream(&schedule::stream(&at.project, &at.name)?))
}

fn not_found() -> Problem {
    Problem::new(Code::ScheduleNotFound, "there is no such schedule")
}

/// List schedules, latest activity first
#[utoipa::path(get, path = "/v1/projects/{project}/schedules", operation_id = "list_schedules",
    params(ProjectPath, Paging), responses((status = 200, description = "A page", body = Page<Scheduled>)))]
async fn list(
    store: Store,
    At(at): At<ProjectPath>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Scheduled>>> {
    store
        .page_of(&at.project, schedule::KIND, paging.cursor, limit(paging.limit)?, Scheduled::read)
        .await
        .map(Json)
}

/// Read a schedule, with its next time
#[utoipa::path(get, path = "/v1/projects/{project}/schedules/{name}", operation_id = "get_schedule",
    params(NamePath), responses((status = 200, description = "The schedule", body = Scheduled)))]
async fn get(store: Store, At(at): At<NamePath>) -> Result<Json<Scheduled>> {
    store.promptly(Scheduled::read(stream(&store, &at)?)).await?.map(Json).ok_or_else(not_found)
}

/// Declare a schedule
///
/// It keeps its next time unless `at`, `every_seconds`, `cron` or `timezone` changes.
#[utoipa::path(put, path = "/v1/projects/{project}/schedules/{name}", operation_id = "put_schedule",
    params(NamePath), request_body = Schedule, responses((status = 200, description = "The schedule", body = Scheduled)))]
async fn put(store: Store, At(at): At<NamePath>, body: Body) -> Result<Json<Scheduled>> {
    schedule::check_name("name", &at.name)?;
    let (stream, schedule) = (stream(&store, &at)?, body.parse_ignoring(&READ_ONLY)?);
    if body.member("name").is_some_and(|given| given != at.name) {
        return Err(Invalid::new("name", "differs from the name in the path").into());
    }
    check(&schedule)?;
    store.promptly(revise(&store, &stream, &schedule)).await.map(Json)
}

/// Appends a revision, unless the one in force is the same.
async fn revise(store: &Store, stream: &Stream, schedule: &Schedule) -> Result<Scheduled> {
    let event = NewEvent::new(gateway(), schedule)?;
    loop {
        let folded = Timetable::read(stream).await?;
        if let Some(same) = Scheduled::of(stream, &folded.state).filter(|it| it.schedule == *schedule) {
            return Ok(same);
        }
        check_references(store, stream, schedule).await?;
        let append = Append { expect_offset: Some(folded.offset), ..Append::of([event.clone()]) };
        if let Outcome::Committed(offsets) =
            append_work(stream, append, event.payload.json().len(), Ok(())).await?
            && let Some(stored) = stream.event_at(offsets[0]).await?
        {
            // As it was then: by now it may have fired, or been revised again.
            let mut folded = folded;
            folded.apply(stream.id(), &stored);
            return Scheduled::of(stream, &folded.state).ok_or_else(not_found);
        }
    }
}

/// A misspelt name would otherwise show only when the schedule is due.
async fn check_references(store: &Store, stream: &Stream, schedule: &Schedule) -> Result<()> {
    let project = stream.id().project();
    if let Some(agent) = &schedule.agent {
        agents::check_addressee(store, project, agent, None).await?;
    }
    if let Some(name) = schedule.script.as_ref().and_then(|script| script.tool.as_ref()) {
        let tool = store.0.definition::<Tool>(project, name)?;
        tool.refresh().await?;
        if tool.latest_revision::<Tool>().await?.is_none_or(|tool| tool.definition.kind != Kind::Script) {
            let detail = format!("there is no tool of the kind `script` named {name}");
            return Err(Problem::new(Code::ToolNotFound, detail).field("script.tool"));
        }
    }
    if let Some(thread) = &schedule.new_thread {
        let connection = store.0.definition::<Connection>(project, &thread.connection)?;
        connection.refresh().await?;
        let missing =
            || definitions::missing::<Connection>(&thread.connection).field("new_thread.connection");
        let kind = connection.latest_revision::<Connection>().await?.ok_or_else(missing)?.definition.kind;
        let checked = everturn_hooks::kind(&kind)?.check_place(&thread.to);
        return checked.map_err(|invalid| Problem::from(invalid).field("new_thread.to"));
    }
    let target = store.0.stream(&schedule.target(stream.id())?);
    if schedule.channel.is_some() && target.refresh().await?.is_empty() {
        return Err(conversations::not_found().field("conversation"));
    }
    check_speaker(&target, &schedule.message()).await
}

/// Delete a schedule, with its history
///
/// A turn or a script that it has begun goes on.
#[utoipa::path(delete, path = "/v1/projects/{project}/schedules/{name}", operation_id = "delete_schedule",
    params(NamePath), responses((status = 204, description = "It is gone, or never was")))]
async fn delete(store: Store, At(at): At<NamePath>) -> Result<StatusCode> {
    let stream = stream(&store, &at)?;
    store.promptly(async { Ok(stream.remove(GATEWAY, current_trace()).await?) }).await?;
    Ok(StatusCode::NO_CONTENT)
}
