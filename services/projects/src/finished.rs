//! Whether a conversation is over, so that retention may remove it.

use std::collections::BTreeMap;

use everturn_contracts::{
    overview::Overview,
    schedule::{Dropped, Kept, Owner},
};
use everturn_journal::Stream;
use everturn_processor::{Recorded, Reducer, Skip, Timestamp, events};
use everturn_schedules::Timetable;
use serde::{Deserialize, Serialize};

use crate::DOMAIN;

/// A message that arrives meanwhile saves the conversation.
pub(crate) async fn remove_if_finished(
    stream: &Stream,
    is_old: impl Fn(Timestamp) -> bool,
) -> everturn_journal::Result<bool> {
    stream.refresh().await?;
    let view = stream.view::<Overview>("overview").await?;
    let Overview { turns, calls, .. } = &*view.state;
    let is_finished = turns.0.is_empty()
        && calls.open.is_empty()
        && calls.uncertain.is_empty()
        && !stream.is_partly_imported();
    let is_due = stream.event_at(view.offset).await?.is_some_and(|last| is_old(last.time));
    Ok(is_finished
        && is_due
        && !awaits_schedule(stream).await?
        && stream.remove_at(DOMAIN, view.offset).await?)
}

events! {
    enum Keeping { Kept(Kept), Dropped(Dropped) }
}

/// The schedules that a conversation's agents have set: for each name, the call that first set it.
#[derive(Clone, Default, Serialize, Deserialize)]
struct OwnSchedules(BTreeMap<String, u64>);

impl Reducer for OwnSchedules {
    type Consumes = Keeping;

    fn reduce(&mut self, recorded: &Recorded<Keeping>) -> Result<(), Skip> {
        match &recorded.event {
            Keeping::Kept(Kept { name, call }) => self.0.insert(name.clone(), *call),
            Keeping::Dropped(Dropped { name, .. }) => self.0.remove(name),
        };
        Ok(())
    }
}

/// Those schedules would be removed with it, and a promised reminder would never come.
async fn awaits_schedule(stream: &Stream) -> everturn_journal::Result<bool> {
    for &call in stream.view::<OwnSchedules>("own-schedules").await?.state.0.values() {
        let Ok(id) = (Owner { conversation: stream.id().clone(), call }).schedule() else { continue };
        let timetable = Timetable::read(&stream.journal().stream(&id)).await?.state;
        if timetable.next_at().is_some() || !timetable.open.is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}
