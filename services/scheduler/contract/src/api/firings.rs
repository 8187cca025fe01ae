//! A schedule's history, and triggering it by hand.

use everturn_base::{
    Event, EventSet, Recorded, Timestamp,
    obligation::{Outcome, Settled},
};
use everturn_contracts::{calls::CallStatus, turns::TurnError};
use everturn_descriptor::{
    api::{
        Code, Level, Method, Page, Paging, Problem, Result, StatusCode, idempotency_key, limit,
        store::{FILLING_TIME, append_work, gateway},
    },
    resource::{Call, Operation},
    suspension,
};
use everturn_journal::{Append, NewEvent, Outcome as Appended, Stream};
use serde::Serialize;
use tokio::time::Instant;
use utoipa::ToSchema;

use super::{not_found, stream};
use crate::{
    Progress, Timetable, limits,
    schedule::{Fired, Firing, Work},
};

pub(super) const CANNOT_FIRE: Code = Code::new("schedule_cannot_fire", StatusCode::CONFLICT);
/// How many events are read at a time, in search of firings or of their settlements.
const WINDOW: usize = 64;

#[derive(Default, Serialize, ToSchema)]
#[schema(as = Firing)]
struct ShownFiring {
    id: String,
    status: FiringStatus,
    /// When the firing was due. It is null if the schedule was triggered by hand.
    #[schema(value_type = Option<String>, format = DateTime, required)]
    due_at: Option<Timestamp>,
    /// How many later due times had also passed. This one firing stands for them.
    missed: u64,
    #[schema(value_type = String, format = DateTime)]
    created_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    conversation: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    channel: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    turn: Option<String>,
    /// The id of the script's call.
    #[serde(skip_serializing_if = "Option::is_none")]
    call: Option<String>,
    /// The status of the turn or the call. It is known for as long as the conversation exists.
    #[serde(skip_serializing_if = "Option::is_none")]
    outcome: Option<CallStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<TurnError>,
}

#[derive(Default, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum FiringStatus {
    #[default]
    Pending,
    Fired,
    /// The firing was skipped, because the work of an earlier one had not ended.
    Skipped,
    Failed,
}

impl ShownFiring {
    async fn of(stream: &Stream, Recorded { offset, time, event, .. }: Recorded<Firing>) -> Result<Self> {
        let entry = Self {
            id: offset.to_string(),
            due_at: event.due.map(|due| due.at),
            missed: event.due.map_or(0, |due| due.missed),
            created_at: time,
            ..Self::default()
        };
        Ok(match settlement(stream, offset).await? {
            None => entry,
            Some(Outcome::Succeeded(Fired::Began(work))) => entry.with_progress(stream, &work).await?,
            Some(Outcome::Succeeded(Fired::AskedForThread)) => Self { status: FiringStatus::Fired, ..entry },
            Some(Outcome::Succeeded(Fired::Skipped)) => Self { status: FiringStatus::Skipped, ..entry },
            Some(outcome) => Self { status: FiringStatus::Failed, error: TurnError::of(&outcome), ..entry },
        })
    }

    async fn with_progress(mut self, stream: &Stream, work: &Work) -> Result<Self> {
        let progress = Progress::of(stream.journal(), work).await?;
        (self.status, self.outcome) = (FiringStatus::Fired, progress.status());
        self.conversation = Some(work.conversation.name().to_owned());
        self.channel = work.conversation.channel().map(str::to_owned);
        match progress {
            Progress::Turn(turn) => (self.turn, self.error) = (Some(turn.id), turn.error),
            Progress::Script(call) => (self.call, self.error) = (Some(call.id), call.error),
            Progress::ScriptDue | Progress::Removed => {}
        }
        Ok(self)
    }
}

async fn settlement(stream: &Stream, firing: u64) -> Result<Option<Outcome<Fired>>> {
    let mut position = firing;
    loop {
        let events = stream.read(position, WINDOW).await?;
        let Some(last) = events.last() else { return Ok(None) };
        position = last.offset;
        let mut settlements = events.iter().filter_map(|event| Settled::<Firing>::decode(event)?.ok());
        if let Some(settled) = settlements.find(|settled| settled.request == firing) {
            return Ok(Some(settled.outcome));
        }
    }
}

/// Returns the firings after `start` and before `end`, newest first.
async fn firings_between(stream: &Stream, start: u64, end: u64) -> Result<Vec<Recorded<Firing>>> {
    let events = stream.read_page(start, WINDOW).await?;
    let within = events.iter().rev().filter(|event| event.offset < end);
    Ok(within.filter_map(|event| Recorded::decode(event)?.ok()).collect())
}

pub(super) fn operations() -> [Operation; 2] {
    [
        Operation::new(Method::Get, "/{name}/history", Level::Operate, history)
            .named("list_firings", "List a schedule's firings, newest first")
            .takes_query::<Paging>()
            .answers_page::<ShownFiring>(),
        Operation::new(Method::Post, "/{name}/trigger", Level::Operate, trigger)
            .named("trigger_schedule", "Fire a schedule now")
            .described("Its next time stays as it is, and its `overlap` applies.")
            .takes_key("The same key gives the same firing, for as long as the schedule exists")
            .answers::<ShownFiring>(StatusCode::ACCEPTED, "The firing is stored"),
    ]
}

async fn history(call: Call) -> Result<Page<ShownFiring>> {
    let (context, paging) = (&call.context, call.query::<Paging>()?);
    let (stream, limit, started) = (&stream(context, &call.name)?, limit(paging.limit)?, Instant::now());
    let folded = context.with_deadline(async { Ok(Timetable::read(stream).await?) }).await?;
    folded.state.current.as_ref().ok_or_else(|| not_found(stream))?;
    let (mut items, mut end) = (Vec::new(), paging.offset()?.unwrap_or(u64::MAX).min(folded.offset + 1));
    while end > folded.incarnation + 1 {
        let start = end.saturating_sub(WINDOW as u64 + 1).max(folded.incarnation);
        for firing in context.with_deadline(firings_between(stream, start, end)).await? {
            if items.len() == limit || (!items.is_empty() && started.elapsed() > FILLING_TIME) {
                return Ok(Page { items, next: Some((firing.offset + 1).to_string()) });
            }
            items.push(context.with_deadline(ShownFiring::of(stream, firing)).await?);
        }
        end = start + 1;
    }
    Ok(Page { items, next: None })
}

async fn trigger(Call { context, name, headers, .. }: Call) -> Result<ShownFiring> {
    let stream = stream(&context, &name)?;
    let key = idempotency_key(&headers)?.map(|key| format!("{}/{key}", Firing::TYPE));
    let event = NewEvent { key, ..NewEvent::new(gateway(), &Firing { due: None })? };
    context.with_deadline(request(&stream, event)).await
}

async fn request(stream: &Stream, event: NewEvent) -> Result<ShownFiring> {
    let folded = Timetable::read(stream).await?;
    let refusal = match &folded.state.current.as_ref().ok_or_else(|| not_found(stream))?.parked {
        Some(reason) => Some(format!("it is parked: {reason}")),
        None => (folded.state.open.len() >= limits::WAITING_TRIGGERS).then(|| {
            format!("{} of its firings wait already; is the scheduler running?", limits::WAITING_TRIGGERS)
        }),
    };
    let admitted = refusal.map_or(Ok(()), |detail| Err(Problem::new(CANNOT_FIRE, detail)));
    let admitted = suspension::admit_work(stream.journal(), stream.id().project()).await.and(admitted);
    let append = Append { incarnation: Some(folded.incarnation), ..Append::of([event]) };
    let stored = match append_work(stream, append, 0, admitted).await? {
        Appended::Committed(offsets) | Appended::Duplicate(offsets) => stream.event_at(offsets[0]).await?,
        _ => None,
    };
    ShownFiring::of(
        stream,
        stored.and_then(|event| Recorded::decode(&event)?.ok()).ok_or_else(|| not_found(stream))?,
    )
    .await
}
