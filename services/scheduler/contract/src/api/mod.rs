//! Schedules in the API. A schedule's stream holds its firings too, so it is read by a fold.

mod firings;

use everturn_base::{Invalid, Timestamp, check_id};
use everturn_contracts::tool::{Kind, Tool};
use everturn_conversation::binding::check_speaker;
use everturn_descriptor::{
    api::{
        Code, Page, Paging, Problem, Result, references,
        store::{GATEWAY, append_work, gateway},
    },
    hooks,
    resource::{About, Context, Operation, Resource},
};
use everturn_journal::{Append, NewEvent, Outcome, Stream};
use everturn_telemetry::current_trace;
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::{
    Timetable,
    schedule::{self, Schedule},
};

#[derive(Serialize, ToSchema)]
pub(crate) struct Scheduled {
    name: String,
    revision: u64,
    /// When this revision was made.
    #[schema(value_type = String, format = DateTime)]
    created_at: Timestamp,
    status: ScheduleStatus,
    /// When the schedule is next due. A time in the past means that the scheduler has not fired it yet.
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
    /// The schedule will not be due again.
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

fn stream(context: &Context, name: &str) -> Result<Stream> {
    Ok(context.journal.stream(&schedule::stream(&context.project, name)?))
}

fn not_found(stream: &Stream) -> Problem {
    Schedules::ABOUT.missing(stream.id().name())
}

pub(crate) struct Schedules;

impl Resource for Schedules {
    const ABOUT: About = About {
        on_put: "It keeps its next time unless `at`, `every_seconds`, `cron` or `timezone` changes.",
        on_delete: "Its history goes with it. A turn or a script that it has begun goes on.",
        order: 80,
        read_only_fields: &["status", "next_at", "error", "set_by_agent"],
        not_found: Code::not_found("schedule_not_found"),
        other_codes: &[firings::CANNOT_FIRE],
        ..About::new("schedules", "schedule", "What wakes an agent or runs a script.")
    };
    type Declaration = Schedule;
    type Shown = Scheduled;

    fn check(schedule: &Schedule) -> std::result::Result<(), Invalid> {
        crate::check(schedule)
    }

    fn check_name(field: &str, name: &str) -> std::result::Result<(), Invalid> {
        schedule::check_name(field, name)
    }

    /// The schedules that agents set have names which users cannot declare.
    fn check_existing_name(name: &str) -> std::result::Result<(), Invalid> {
        check_id("name", name)
    }

    async fn read(context: &Context, name: &str) -> Result<Option<Scheduled>> {
        Scheduled::read(stream(context, name)?).await
    }

    async fn list(context: &Context, paging: Paging) -> Result<Page<Scheduled>> {
        context.page_of(schedule::KIND, paging, Scheduled::read).await
    }

    /// Appends a revision, unless the one in force is the same.
    async fn put(context: &Context, name: &str, schedule: Schedule) -> Result<Scheduled> {
        let (stream, event) = (stream(context, name)?, NewEvent::new(gateway(), &schedule)?);
        loop {
            let mut folded = Timetable::read(&stream).await?;
            if let Some(same) = Scheduled::of(&stream, &folded.state).filter(|it| it.schedule == schedule) {
                return Ok(same);
            }
            check_references(&stream, &schedule).await?;
            let append = Append { expect_offset: Some(folded.offset), ..Append::of([event.clone()]) };
            if let Outcome::Committed(offsets) =
                append_work(&stream, append, event.payload.json().len(), Ok(())).await?
                && let Some(stored) = stream.event_at(offsets[0]).await?
            {
                // It is shown as it was then, because by now it may have fired or been revised again.
                folded.apply(stream.id(), &stored);
                return Scheduled::of(&stream, &folded.state).ok_or_else(|| not_found(&stream));
            }
        }
    }

    async fn delete(context: &Context, name: &str) -> Result<()> {
        stream(context, name)?.remove(GATEWAY, current_trace()).await?;
        Ok(())
    }

    fn operations() -> Vec<Operation> {
        Operation::standard::<Self>().into_iter().chain(firings::operations()).collect()
    }

    fn may_prune(shown: &Value) -> bool {
        shown["set_by_agent"] != true
    }
}

/// Checks that what the schedule names exists. Otherwise a misspelt name would show only when the schedule is due.
async fn check_references(stream: &Stream, schedule: &Schedule) -> Result<()> {
    let (journal, project) = (stream.journal(), stream.id().project());
    if let Some(agent) = &schedule.agent {
        references::check_agent(journal, project, agent, None).await?;
    }
    if let Some(name) = schedule.script.as_ref().and_then(|script| script.tool.as_ref()) {
        let tool = references::in_force::<Tool>(journal, project, name).await?;
        if tool.is_none_or(|tool| tool.definition.kind != Kind::Script) {
            let detail = format!("there is no tool of the kind `script` named {name}");
            return Err(Problem::new(Code::TOOL_NOT_FOUND, detail).field("script.tool"));
        }
    }
    if let Some(thread) = &schedule.new_thread {
        let connection =
            references::connection(journal, project, "new_thread.connection", &thread.connection).await?;
        let checked = hooks::kind(&connection.kind)?.check_place(&thread.to);
        return checked.map_err(|invalid| Problem::from(invalid).field("new_thread.to"));
    }
    let target = journal.stream(&schedule.target(stream.id())?);
    if schedule.channel.is_some() && target.refresh().await?.is_empty() {
        return Err(references::conversation_not_found().field("conversation"));
    }
    check_speaker(&target, &schedule.message()).await
}
