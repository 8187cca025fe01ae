//! The tools with which an agent keeps schedules of its own. Each call may be repeated.

use std::{sync::Arc, time::Duration};

use everturn_base::{Invalid, limits};
use everturn_contracts::{
    calls::ToolCall,
    schedule::{CANCEL, DOMAIN, Dropped, Kept, LIST, Owner, SET, Schedule},
};
use everturn_journal::{Append, NewEvent, Stream};
use everturn_processor::{Failure, patiently, system::DependentAdded};
use everturn_schedules::Timetable;
use everturn_telemetry::current_trace;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{Calls, arguments::Wanted};
use crate::author;

type Attempt = everturn_processor::Attempt<Calls, ToolCall>;

#[derive(Deserialize)]
struct Named {
    name: String,
}

/// One of the conversation's schedules, as its own stream has it: an operator may have deleted it.
struct Held {
    owner: Owner,
    stream: Stream,
    incarnation: u64,
    timetable: Arc<Timetable>,
}

pub(super) async fn call(attempt: &Attempt, shortest: Duration) -> Result<Value, Failure> {
    match attempt.request.tool.as_str() {
        SET => set(attempt, arguments(attempt)?, shortest).await,
        LIST => list(attempt).await,
        CANCEL => cancel(attempt, arguments(attempt)?).await,
        other => {
            Err(Failure::permanent("tool_not_found", format!("the scheduler has no tool named {other}")))
        }
    }
}

fn arguments<T: DeserializeOwned>(attempt: &Attempt) -> Result<T, Failure> {
    attempt.request.arguments.decode().map_err(|error| Failure::permanent("invalid_arguments", error))
}

fn invalid(error: Invalid) -> Failure {
    Failure::permanent("invalid_arguments", error)
}

async fn set(attempt: &Attempt, wanted: Wanted, shortest: Duration) -> Result<Value, Failure> {
    if attempt.state.is_task {
        // Each task has a conversation, and so would have a quota, of its own.
        return Err(Failure::permanent(
            "not_in_task",
            "a task cannot set schedules; say in your answer what is due",
        ));
    }
    let conversation = attempt.journal().stream(attempt.stream());
    let request = patiently(|| conversation.event_at(attempt.id)).await?;
    let called_at =
        request.ok_or_else(|| Failure::permanent("conversation_removed", "the call is gone"))?.time;
    let base = Schedule {
        conversation: Some(attempt.stream().name().to_owned()),
        channel: attempt.stream().channel().map(str::to_owned),
        principal: attempt.request.principal.clone(),
        ..Schedule::default()
    };
    let schedule = wanted.schedule(base, called_at, shortest).map_err(invalid)?;

    let first_call = attempt.state.own.get(&wanted.name).copied();
    let held = Held::read(attempt, first_call.unwrap_or(attempt.id)).await?;
    patiently(|| held.stream.check_room(0)).await?;
    if first_call.is_none() {
        make_room(attempt).await?;
        attempt.record("dependent", DependentAdded { stream: held.stream.id().clone() }).await?;
        attempt.record("kept", Kept { name: wanted.name.clone(), call: attempt.id }).await?;
    }
    let revising = || async {
        let revision = NewEvent::new(author(), &schedule)?.with_key(format!("{SET}#{}", attempt.id));
        let events = [NewEvent::birth(author(), &held.owner)?, revision];
        let append =
            Append { incarnation: Some(held.incarnation), trace: current_trace(), ..Append::of(events) };
        attempt.may_act().await;
        held.stream.append(append).await
    };
    drop(patiently(revising).await?);
    let next_at = Held::read(attempt, held.owner.call).await?.timetable.next_at();
    Ok(json!({"name": wanted.name, "next_at": next_at}))
}

/// Drops the schedules that will not fire again.
async fn make_room(attempt: &Attempt) -> Result<(), Failure> {
    let mut waiting = 0;
    for (name, call) in &attempt.state.own {
        match Held::read(attempt, *call).await? {
            held if held.will_fire() => waiting += 1,
            held => held.remove(attempt, name).await?,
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
        let held = Held::read(attempt, *call).await?;
        if let Some(current) = held.timetable.current.as_ref().filter(|_| held.will_fire()) {
            let Schedule { text, every_seconds, cron, timezone, .. } = &current.schedule;
            let mut shown = json!({
                "name": name,
                "next_at": held.timetable.next_at(),
                "every_seconds": every_seconds,
                "cron": cron,
                "timezone": timezone,
                "text": text,
            });
            shown.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
            schedules.push(shown);
        }
    }
    Ok(json!({"now": attempt.now(), "schedules": schedules}))
}

async fn cancel(attempt: &Attempt, Named { name }: Named) -> Result<Value, Failure> {
    match attempt.state.own.get(&name) {
        Some(call) => Held::read(attempt, *call).await?.remove(attempt, &name).await?,
        None if attempt.state.last_dropped.as_ref().is_some_and(|dropped| dropped.by == attempt.id) => {}
        None => {
            let names = Vec::from_iter(attempt.state.own.keys());
            let message = format!("there is no such schedule; this conversation has {names:?}");
            return Err(Failure::permanent("schedule_not_found", message));
        }
    }
    Ok(json!({"name": name, "cancelled": true}))
}

impl Held {
    async fn read(attempt: &Attempt, call: u64) -> Result<Self, Failure> {
        let owner = Owner { conversation: attempt.stream().clone(), call };
        let stream = attempt.journal().stream(&owner.schedule().map_err(invalid)?);
        let folded = patiently(|| Timetable::read(&stream)).await?;
        Ok(Self { owner, stream, incarnation: folded.incarnation, timetable: folded.state })
    }

    fn will_fire(&self) -> bool {
        self.timetable.next_at().is_some() || !self.timetable.open.is_empty()
    }

    async fn remove(&self, attempt: &Attempt, name: &str) -> Result<(), Failure> {
        attempt.may_act().await;
        patiently(|| self.stream.remove(DOMAIN, current_trace())).await?;
        let dropped = Dropped { name: name.to_owned(), by: attempt.id };
        attempt.record(&self.owner.call.to_string(), dropped).await.map(drop)
    }
}
