//! Carries out a firing. Whatever it appends has an idempotency key, so any attempt may be repeated.

use everturn_contracts::conversation::Created;

use everturn_scheduler_contract::{
    Open, Progress, Timetable, check,
    schedule::{Fired, Firing, Overlap, Schedule, ScriptDue, Work},
};
use everturn_sdk::{
    Batch, Failure, StreamHandle,
    admission::{QUEUE_FULL, Sent, admit_message, admit_work},
    retry_while_unavailable,
};

use crate::{clock::Clock, thread};

type Attempt = everturn_sdk::Attempt<Clock, Firing>;

/// The checkpoint that readers of a schedule use is renewed after this many firings, so that no reader has a long
/// history to fold.
const VIEW_EVERY: u64 = 128;

/// Carries out a firing. If the storage or its conversation's queue is full it waits for room, because a late
/// reminder is better than none.
pub(crate) async fn fire(attempt: &Attempt) -> Result<Fired, Failure> {
    match try_to_fire(attempt).await {
        Err(full) if full.has_code(Failure::STORAGE_FULL) => Err(full.wait_for_repair()),
        Err(Failure::Permanent(fault)) if fault.code == QUEUE_FULL => {
            Err(Failure::Transient { fault, retry_after: None })
        }
        fired => fired,
    }
}

async fn try_to_fire(attempt: &Attempt) -> Result<Fired, Failure> {
    let missing = || Failure::permanent("schedule_not_found", "there is no schedule to fire");
    let open = attempt.state.open.get(&attempt.id).ok_or_else(missing)?;
    let schedule: Schedule = attempt.event(open.revision).await?.ok_or_else(missing)?;
    let target = check(&schedule).and_then(|()| schedule.target(attempt.stream()));
    let target = target.map_err(|invalid| Failure::permanent("schedule_parked", invalid))?;

    let fired = match &schedule.new_thread {
        Some(new_thread) => thread::open(attempt, &schedule, new_thread).await,
        None => {
            let target = attempt.store().open(&target).await?;
            let fired = fire_at(attempt, open, &schedule, &target).await;
            target.close().await;
            fired
        }
    };
    if attempt.state.firings.is_multiple_of(VIEW_EVERY) {
        retry_while_unavailable(|| Timetable::read(attempt.own_stream().raw())).await?;
    }
    fired
}

async fn fire_at(
    attempt: &Attempt,
    open: &Open,
    schedule: &Schedule,
    target: &StreamHandle,
) -> Result<Fired, Failure> {
    let removed = || Failure::permanent("conversation_removed", "its conversation was removed meanwhile");
    if attempt.state.owner.as_ref().is_some_and(|owner| owner.call < target.incarnation()) {
        attempt.own_stream().remove().await?;
        return Err(removed());
    }
    // Only a channel can bind a conversation to a thread, so nobody would see the answer in one created here.
    if schedule.channel.is_some() && target.last_offset().await?.is_none() {
        return Err(removed());
    }
    // Removing a stream forgets its idempotency keys, so an earlier attempt's message could be sent a second time.
    if attempt.number > 1 && attempt.predates_removal_of(target).await? {
        return Err(removed());
    }
    target.check_room().await?;
    if let Some(last) = attempt.state.last.as_ref().filter(|_| schedule.overlap == Overlap::Skip)
        && retry_while_unavailable(|| Progress::of(attempt.store().raw(), last)).await?.is_open()
    {
        // A skipped firing is recorded too, so it counts against the project's rate.
        admit_work(target, None).await?;
        metrics::counter!("everturn_firings_skipped_total").increment(1);
        return Ok(Fired::Skipped);
    }
    let offset = begin(attempt, open, schedule, target).await?.ok_or_else(removed)?;
    if let Some(due) = attempt.request.due {
        let lateness = attempt.now().since(due.at);
        metrics::histogram!("everturn_firing_lateness_seconds").record(lateness.as_secs_f64());
        metrics::counter!("everturn_firings_missed_total").increment(due.missed);
    }
    Ok(Fired::Began(Work { conversation: target.id().clone(), offset }))
}

/// Appends the message or the script, and returns its offset, or `None` if the conversation was removed.
async fn begin(
    attempt: &Attempt,
    open: &Open,
    schedule: &Schedule,
    target: &StreamHandle,
) -> Result<Option<u64>, Failure> {
    // The revision is part of the key because one `at` may be declared again after a deletion.
    let occasion = attempt.request.due.map_or(attempt.id.to_string(), |due| due.at.to_string());
    let key = format!("{}#{}@{occasion}", attempt.stream().path(), open.revision);
    let birth = Batch::new().birth(&Created {});
    let appended = match schedule.script.clone() {
        Some(script) => {
            let principal = schedule.principal.clone();
            admit_work(target, principal.as_ref().and_then(|principal| principal.tenant.clone())).await?;
            target.write(birth.keyed(&key, &ScriptDue { script, principal })).await?
        }
        None => {
            let message = schedule.message();
            let _admission = admit_message(target, &key, Sent::planned(&message, 0)).await?;
            target.write(birth.keyed(&key, &message)).await?
        }
    };
    Ok(appended.offset())
}
