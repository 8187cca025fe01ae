//! A schedule's history, and triggering it by hand.

use axum::{
    Json,
    http::{HeaderMap, StatusCode},
};
use everturn_base::{
    Event, EventSet, Recorded, Timestamp, check_id, limits,
    obligation::{Outcome, Settled},
};
use everturn_contracts::{
    calls::CallStatus,
    schedule::{Fired, Firing, Work},
    turns::TurnError,
};
use everturn_journal::{Append, NewEvent, Outcome as Appended, Stream};
use everturn_schedules::{Progress, Timetable};
use serde::Serialize;
use tokio::time::Instant;
use utoipa::ToSchema;

use super::{not_found, stream};
use crate::{
    conversations::messages::KEY_HEADER,
    definitions::NamePath,
    input::{At, Query, header},
    page::{Page, Paging, limit},
    problem::{Code, Problem, Result},
    store::{FILLING_TIME, Store, append_work, gateway},
};

/// How many events are read at a time, in search of firings or of their settlements.
const WINDOW: usize = 64;

#[derive(Default, Serialize, ToSchema)]
#[schema(as = Firing)]
pub(super) struct Entry {
    id: String,
    status: FiringStatus,
    /// Null for a trigger.
    #[schema(value_type = Option<String>, format = DateTime, required)]
    due_at: Option<Timestamp>,
    /// The later times that had passed too, and that this firing stands for.
    missed: u64,
    #[schema(value_type = String, format = DateTime)]
    created_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    conversation: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    channel: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    turn: Option<String>,
    /// The script's.
    #[serde(skip_serializing_if = "Option::is_none")]
    call: Option<String>,
    /// Of that turn or call, for as long as its conversation exists.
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
    /// What an earlier firing began had not ended.
    Skipped,
    Failed,
}

impl Entry {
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

/// The firings after `start` and before `end`, newest first.
async fn firings_between(stream: &Stream, start: u64, end: u64) -> Result<Vec<Recorded<Firing>>> {
    let events = stream.read_page(start, WINDOW).await?;
    let within = events.iter().rev().filter(|event| event.offset < end);
    Ok(within.filter_map(|event| Recorded::decode(event)?.ok()).collect())
}

/// List a schedule's firings, newest first
#[utoipa::path(get, path = "/v1/projects/{project}/schedules/{name}/history", operation_id = "list_firings",
    params(NamePath, Paging), responses((status = 200, description = "A page", body = Page<Entry>)))]
pub(super) async fn history(
    store: Store,
    At(at): At<NamePath>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Entry>>> {
    let (stream, limit, started) = (stream(&store, &at)?, limit(paging.limit)?, Instant::now());
    let folded = store.promptly(async { Ok(Timetable::read(&stream).await?) }).await?;
    folded.state.current.as_ref().ok_or_else(not_found)?;
    let (mut items, mut end) = (Vec::new(), paging.offset()?.unwrap_or(u64::MAX).min(folded.offset + 1));
    while end > folded.incarnation + 1 {
        let start = end.saturating_sub(WINDOW as u64 + 1).max(folded.incarnation);
        for firing in store.promptly(firings_between(&stream, start, end)).await? {
            if items.len() == limit || (!items.is_empty() && started.elapsed() > FILLING_TIME) {
                return Ok(Json(Page { items, next: Some((firing.offset + 1).to_string()) }));
            }
            items.push(store.promptly(Entry::of(&stream, firing)).await?);
        }
        end = start + 1;
    }
    Ok(Json(Page { items, next: None }))
}

/// Fire a schedule now
///
/// Its next time stays as it is, and its `overlap` applies.
#[utoipa::path(post, path = "/v1/projects/{project}/schedules/{name}/trigger", operation_id = "trigger_schedule",
    params(NamePath, ("Idempotency-Key" = Option<String>, Header,
        description = "The same key gives the same firing, for as long as the schedule exists")),
    responses((status = 202, description = "The firing is stored", body = Entry)))]
pub(super) async fn trigger(
    store: Store,
    At(at): At<NamePath>,
    headers: HeaderMap,
) -> Result<(StatusCode, Json<Entry>)> {
    let (stream, key) = (stream(&store, &at)?, header(&headers, KEY_HEADER)?);
    key.map_or(Ok(()), |key| check_id(KEY_HEADER, key))?;
    let key = key.map(|key| format!("{}/{key}", Firing::TYPE));
    let event = NewEvent { key, ..NewEvent::new(gateway(), &Firing { due: None })? };
    Ok((StatusCode::ACCEPTED, Json(store.promptly(request(&stream, event)).await?)))
}

async fn request(stream: &Stream, event: NewEvent) -> Result<Entry> {
    let folded = Timetable::read(stream).await?;
    let refusal = match &folded.state.current.as_ref().ok_or_else(not_found)?.parked {
        Some(reason) => Some(format!("it is parked: {reason}")),
        None => (folded.state.open.len() >= limits::WAITING_TRIGGERS).then(|| {
            format!("{} of its firings wait already; is the scheduler running?", limits::WAITING_TRIGGERS)
        }),
    };
    let admitted = refusal.map_or(Ok(()), |detail| Err(Problem::new(Code::ScheduleCannotFire, detail)));
    let append = Append { incarnation: Some(folded.incarnation), ..Append::of([event]) };
    let stored = match append_work(stream, append, 0, admitted).await? {
        Appended::Committed(offsets) | Appended::Duplicate(offsets) => stream.event_at(offsets[0]).await?,
        _ => None,
    };
    Entry::of(stream, stored.and_then(|event| Recorded::decode(&event)?.ok()).ok_or_else(not_found)?).await
}
