//! Carrying out a firing. What it appends has a key, so any attempt may be repeated.

use everturn_contracts::{
    conversation::Created,
    schedule::{self, Fired, Firing, Overlap, Schedule, ScriptDue, Work},
};
use everturn_journal::{Append, Error, NewEvent, Outcome, Stream};
use everturn_processor::{Failure, patiently};
use everturn_schedules::{Open, Progress, Timetable, check};
use everturn_telemetry::current_trace;

use crate::{author, clock::Clock, thread};

type Attempt = everturn_processor::Attempt<Clock, Firing>;

/// Readers' checkpoint is renewed after this many firings, so that none has a long history to fold.
const VIEW_EVERY: u64 = 128;
const STORAGE_FULL: &str = "storage_full";

pub(crate) async fn fire(attempt: &Attempt) -> Result<Fired, Failure> {
    let missing = || Failure::permanent("schedule_not_found", "there is no schedule to fire");
    let open = attempt.state.open.get(&attempt.id).ok_or_else(missing)?;
    let schedule: Schedule = attempt.event(open.revision).await?.ok_or_else(missing)?;
    let target = check(&schedule).and_then(|()| schedule.target(attempt.stream()));
    let target = target.map_err(|invalid| Failure::permanent("schedule_parked", invalid))?;
    let (own, target) = (attempt.journal().stream(attempt.stream()), attempt.journal().stream(&target));

    let fired = match &schedule.new_thread {
        Some(new_thread) => thread::open(attempt, &schedule, new_thread).await,
        None => fire_at(attempt, open, &schedule, &target).await,
    };
    target.release().await;
    if attempt.state.firings.is_multiple_of(VIEW_EVERY) {
        patiently(|| Timetable::read(&own)).await?;
    }
    fired.map_err(|failure| match failure {
        Failure::Permanent(fault) if fault.code == STORAGE_FULL => {
            Failure::Transient { fault, retry_after: None }
        }
        other => other,
    })
}

async fn fire_at(
    attempt: &Attempt,
    open: &Open,
    schedule: &Schedule,
    target: &Stream,
) -> Result<Fired, Failure> {
    let journal = attempt.journal();
    let head = patiently(|| target.refresh()).await?;
    let incarnation = head.incarnation;
    let removed = || Failure::permanent("conversation_removed", "its conversation was removed meanwhile");
    if attempt.state.owner.as_ref().is_some_and(|owner| owner.call < incarnation) {
        let own = journal.stream(attempt.stream());
        patiently(|| own.remove(schedule::DOMAIN, current_trace())).await?;
        return Err(removed());
    }
    // Only its channel can bind a conversation to a thread, so nobody would see the answer.
    if schedule.channel.is_some() && head.is_empty() {
        return Err(removed());
    }
    // A removal forgets keys, so an earlier attempt's message could no longer be told from a new one.
    if attempt.number > 1 {
        let tombstone = patiently(|| target.event_at(incarnation)).await?;
        if tombstone.is_some_and(|tombstone| tombstone.time > open.requested_at) {
            return Err(removed());
        }
    }
    patiently(|| target.check_room(0)).await?;
    if let Some(last) = attempt.state.last.as_ref().filter(|_| schedule.overlap == Overlap::Skip)
        && patiently(|| Progress::of(journal, last)).await?.is_open()
    {
        metrics::counter!("everturn_firings_skipped_total").increment(1);
        return Ok(Fired::Skipped);
    }
    let offset =
        patiently(|| append(attempt, open, schedule, target, incarnation)).await?.ok_or_else(removed)?;
    if let Some(due) = attempt.request.due {
        let lateness = attempt.now().since(due.at);
        metrics::histogram!("everturn_firing_lateness_seconds").record(lateness.as_secs_f64());
        metrics::counter!("everturn_firings_missed_total").increment(due.missed);
    }
    Ok(Fired::Began(Work { conversation: target.id().clone(), offset }))
}

async fn append(
    attempt: &Attempt,
    open: &Open,
    schedule: &Schedule,
    target: &Stream,
    incarnation: u64,
) -> Result<Option<u64>, Error> {
    let event = match schedule.script.clone() {
        Some(script) => {
            NewEvent::new(author(), &ScriptDue { script, principal: schedule.principal.clone() })?
        }
        None => NewEvent::new(author(), &schedule.message())?,
    };
    // The revision is part of it because one `at` may be declared again after a deletion.
    let occasion = attempt.request.due.map_or(attempt.id.to_string(), |due| due.at.to_string());
    let key = format!("{}#{}@{occasion}", attempt.stream().path(), open.revision);
    let events = [NewEvent::birth(author(), &Created {})?, event.with_key(key)];
    // What was due before a restore may have run in the time that was lost, and so may what it leads to.
    let request = attempt.journal().stream(attempt.stream()).event_at(attempt.id).await?;
    let append = Append {
        incarnation: Some(incarnation),
        trace: current_trace(),
        cause_era: request.map(|request| request.lineage.cause_era),
        ..Append::of(events)
    };
    attempt.may_act().await;
    Ok(match target.append(append).await? {
        Outcome::Committed(offsets) | Outcome::Duplicate(offsets) => offsets.last().copied(),
        Outcome::Conflict { winner, .. } => Some(winner.offset),
        Outcome::Removed | Outcome::Moved { .. } | Outcome::Fenced => None,
    })
}
