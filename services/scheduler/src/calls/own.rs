//! The tools with which an agent keeps schedules of its own. Each call may be repeated.

use std::{sync::Arc, time::Duration};

use everturn_sdk::{
    Batch, Failure, Invalid, StreamHandle,
    host::{ToolAttempt, arguments},
    retry_while_unavailable,
    system::DependentAdded,
};

use everturn_scheduler_contract::limits;
use everturn_scheduler_contract::{
    Timetable,
    schedule::{CANCEL, Dropped, Kept, LIST, Owner, SET, Schedule},
};

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Calls, arguments::Wanted};

type Attempt = ToolAttempt<Calls>;

#[derive(Deserialize)]
struct Named {
    name: String,
}

/// One of the conversation's schedules, as read from the schedule's own stream, since an operator may have deleted it.
struct OwnSchedule {
    owner: Owner,
    stream: StreamHandle,
    timetable: Arc<Timetable>,
}

pub(super) async fn call(attempt: &Attempt, shortest: Duration) -> Result<Value, Failure> {
    match attempt.request.tool.as_str() {
        SET => set(attempt, arguments(&attempt.request)?, shortest).await,
        LIST => list(attempt).await.map_err(Failure::before_effect),
        CANCEL => cancel(attempt, arguments(&attempt.request)?).await,
        other => {
            Err(Failure::permanent("tool_not_found", format!("the scheduler has no tool named {other}")))
        }
    }
}

fn invalid(error: Invalid) -> Failure {
    Failure::permanent("invalid_arguments", error)
}

async fn set(attempt: &Attempt, wanted: Wanted, shortest: Duration) -> Result<Value, Failure> {
    if attempt.state.is_task {
        // Each task has its own conversation, so it would get a quota of its own and bypass the parent's.
        return Err(Failure::permanent(
            "not_in_task",
            "a task cannot set schedules; say in your answer what is due",
        ));
    }

    let base = Schedule {
        conversation: Some(attempt.stream().name().to_owned()),
        channel: attempt.stream().channel().map(str::to_owned),
        principal: attempt.request.principal.clone(),
        timezone: attempt.state.timezone.clone(),
        ..Schedule::default()
    };
    let schedule = wanted.schedule(base, attempt.requested_at, shortest).map_err(invalid)?;

    let first_call = attempt.state.own.get(&wanted.name).copied();
    let own =
        OwnSchedule::read(attempt, first_call.unwrap_or(attempt.id)).await.map_err(Failure::before_effect)?;
    own.stream.check_room().await.map_err(Failure::before_effect)?;
    if first_call.is_none() {
        make_room(attempt).await?;
        attempt.record("dependent", DependentAdded { stream: own.stream.id().clone() }).await?;
        attempt.record("kept", Kept { name: wanted.name.clone(), call: attempt.id }).await?;
    }
    own.stream
        .write(Batch::new().birth(&own.owner).keyed(&format!("{SET}#{}", attempt.id), &schedule))
        .await?;
    let next_at = OwnSchedule::read(attempt, own.owner.call).await?.timetable.next_at();
    Ok(json!({"name": wanted.name, "next_at": next_at}))
}

/// Drops the schedules that will not fire again, and fails if the quota still leaves no room for another.
async fn make_room(attempt: &Attempt) -> Result<(), Failure> {
    let mut waiting = 0;
    for (name, call) in &attempt.state.own {
        match OwnSchedule::read(attempt, *call).await? {
            own if own.will_fire() => waiting += 1,
            own => own.remove(attempt, name).await?,
        }
    }
    if waiting >= limits::OWN_SCHEDULES {
        let message =
            format!("a conversation may have {} schedules; cancel one first", limits::OWN_SCHEDULES);
        return Err(Failure::permanent("too_many_schedules", message));
    }
    Ok(())
}

async fn list(attempt: &Attempt) -> Result<Value, Failure> {
    let mut schedules = Vec::new();
    for (name, call) in &attempt.state.own {
        let own = OwnSchedule::read(attempt, *call).await?;
        if let Some(current) = own.timetable.current.as_ref().filter(|_| own.will_fire()) {
            let Schedule { text, every_seconds, cron, timezone, .. } = &current.schedule;
            let mut shown = json!({
                "name": name,
                "next_at": own.timetable.next_at(),
                "every_seconds": every_seconds,
                "cron": cron,
                "timezone": timezone,
                "text": text,
            });
            if let Some(fields) = shown.as_object_mut() {
                fields.retain(|_, value| !value.is_null());
            }
            schedules.push(shown);
        }
    }
    Ok(json!({"now": attempt.now(), "schedules": schedules}))
}

async fn cancel(attempt: &Attempt, Named { name }: Named) -> Result<Value, Failure> {
    match attempt.state.own.get(&name) {
        Some(call) => OwnSchedule::read(attempt, *call).await?.remove(attempt, &name).await?,
        None if attempt.state.last_dropped.as_ref().is_some_and(|dropped| dropped.by == attempt.id) => {}
        None => {
            let names = Vec::from_iter(attempt.state.own.keys());
            let message = format!("there is no such schedule; this conversation has {names:?}");
            return Err(Failure::permanent("schedule_not_found", message));
        }
    }
    Ok(json!({"name": name, "cancelled": true}))
}

impl OwnSchedule {
    async fn read(attempt: &Attempt, call: u64) -> Result<Self, Failure> {
        let owner = Owner { conversation: attempt.stream().clone(), call };
        let stream = attempt.store().open(&owner.schedule().map_err(invalid)?).await?;
        let timetable = retry_while_unavailable(|| Timetable::read(stream.raw())).await?.state;
        Ok(Self { owner, stream, timetable })
    }

    fn will_fire(&self) -> bool {
        self.timetable.next_at().is_some() || !self.timetable.open.is_empty()
    }

    async fn remove(&self, attempt: &Attempt, name: &str) -> Result<(), Failure> {
        self.stream.remove().await?;
        let dropped = Dropped { name: name.to_owned(), by: attempt.id };
        attempt.record(&self.owner.call.to_string(), dropped).await.map(drop)
    }
}
