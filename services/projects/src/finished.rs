//! Decides whether a conversation is finished, so that retention may remove it.

use std::collections::BTreeMap;

use everturn_contracts::overview::Overview;

use everturn_scheduler_contract::{
    Timetable,
    schedule::{Dropped, Kept, Owner},
};
use everturn_sdk::{
    Failure, Recorded, Reducer, Skip, StreamHandle, Timestamp, events, retry_while_unavailable,
};
use serde::{Deserialize, Serialize};

/// Removes the conversation if it is finished and old enough, and returns whether it did. A message that arrives
/// meanwhile prevents the removal.
pub(crate) async fn remove_if_finished(
    stream: &StreamHandle,
    is_old: impl Fn(Timestamp) -> bool,
) -> Result<bool, Failure> {
    let view = stream.view::<Overview>("overview").await?;
    let Overview { turns, calls, .. } = &*view.state;
    let is_finished = turns.0.is_empty()
        && calls.open.is_empty()
        && calls.uncertain.is_empty()
        && !stream.is_partly_imported();
    let is_due = stream.event_at(view.offset).await?.is_some_and(|last| is_old(last.time));
    Ok(is_finished && is_due && !awaits_schedule(stream).await? && stream.remove_if_at(view.offset).await?)
}

events! {
    enum OwnScheduleEvent { Kept(Kept), Dropped(Dropped) }
}

/// The schedules that a conversation's agents have set: for each name, the call that first set it.
#[derive(Clone, Default, Serialize, Deserialize)]
struct OwnSchedules(BTreeMap<String, u64>);

impl Reducer for OwnSchedules {
    type Consumes = OwnScheduleEvent;

    fn reduce(&mut self, recorded: &Recorded<OwnScheduleEvent>) -> Result<(), Skip> {
        match &recorded.event {
            OwnScheduleEvent::Kept(Kept { name, call }) => self.0.insert(name.clone(), *call),
            OwnScheduleEvent::Dropped(Dropped { name, .. }) => self.0.remove(name),
        };
        Ok(())
    }
}

/// Returns whether a schedule that the conversation's agents set has yet to fire. It would be removed with the
/// conversation, and a promised reminder would never come.
async fn awaits_schedule(stream: &StreamHandle) -> Result<bool, Failure> {
    for &call in stream.view::<OwnSchedules>("own-schedules").await?.state.0.values() {
        let Ok(id) = (Owner { conversation: stream.id().clone(), call }).schedule() else { continue };
        let schedule = stream.store().open(&id).await?;
        let timetable = retry_while_unavailable(|| Timetable::read(schedule.raw())).await?.state;
        if timetable.next_at().is_some() || !timetable.open.is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}
