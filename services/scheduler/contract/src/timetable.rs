//! The fold of a schedule's stream.

use std::collections::BTreeMap;

use everturn_base::{Recorded, Reducer, Skip, Timestamp, obligation::Outcome};
use everturn_journal::{Folded, Result, Stream};
use serde::{Deserialize, Serialize};

use crate::{
    Timing, check,
    schedule::{Fired, Owner, Schedule, ScheduleEvent, Work},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Timetable {
    pub current: Option<Current>,
    pub owner: Option<Owner>,
    /// The firings that have no outcome, by offset.
    pub open: BTreeMap<u64, Open>,
    /// The turn or the script that the latest firing began.
    pub last: Option<Work>,
    pub firings: u64,
}

/// The revision in force.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Current {
    pub schedule: Schedule,
    pub revision: u64,
    pub revised_at: Timestamp,
    /// Why it cannot fire. It waits for a revision that can.
    pub parked: Option<String>,
    next_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Open {
    pub revision: u64,
    pub requested_at: Timestamp,
}

impl Reducer for Timetable {
    type Consumes = ScheduleEvent;

    fn reduce(&mut self, recorded: &Recorded<ScheduleEvent>) -> std::result::Result<(), Skip> {
        match &recorded.event {
            ScheduleEvent::Revised(schedule) => self.revise(schedule, recorded.offset, recorded.time),
            ScheduleEvent::Owner(owner) => self.owner = Some(owner.clone()),
            ScheduleEvent::Firing(firing) => {
                let current = self.current.as_mut().ok_or_else(|| Skip::because("there is no schedule"))?;
                current.next_at = firing.due.map_or(current.next_at, |due| due.next_at);
                self.open.insert(
                    recorded.offset,
                    Open { revision: current.revision, requested_at: recorded.time },
                );
                self.firings += 1;
            }
            ScheduleEvent::Settled(settled) => {
                self.open.remove(&settled.request);
                if let Outcome::Succeeded(Fired::Began(work)) = &settled.outcome {
                    self.last = Some(work.clone());
                }
            }
        }
        Ok(())
    }
}

impl Timetable {
    /// Reads the state, including every commit that was acknowledged before this call.
    pub async fn read(stream: &Stream) -> Result<Folded<Self>> {
        stream.refresh().await?;
        stream.view("timetable").await
    }

    pub fn next_at(&self) -> Option<Timestamp> {
        self.current.as_ref().filter(|current| current.parked.is_none())?.next_at
    }

    fn revise(&mut self, schedule: &Schedule, revision: u64, revised_at: Timestamp) {
        let when = |it: &Schedule| (it.at, it.every_seconds, it.cron.clone(), it.timezone.clone());
        let next_at = match &self.current {
            Some(current) if when(&current.schedule) == when(schedule) => current.next_at,
            _ => Timing::of(schedule).ok().and_then(|timing| timing.first(revised_at)),
        };
        let parked = check(schedule).err().map(|invalid| invalid.to_string());
        self.current = Some(Current { schedule: schedule.clone(), revision, revised_at, parked, next_at });
    }
}
