//! Turns the arguments of `set_schedule` into a schedule, within the limits that apply to agents.

use std::time::Duration;

use everturn_scheduler_contract::{
    Timing, check,
    schedule::{Overlap, Schedule},
};
use everturn_sdk::{Invalid, Timestamp, check_id};
use serde::Deserialize;

/// How many of a cron expression's upcoming times are checked for a gap that is too short. This is more than can fall
/// within one minute.
const TIMES_CHECKED: usize = 100;

#[derive(Deserialize)]
pub(super) struct Wanted {
    pub name: String,
    text: String,
    in_seconds: Option<u32>,
    at: Option<Timestamp>,
    every_seconds: Option<u32>,
    cron: Option<String>,
    timezone: Option<String>,
}

impl Wanted {
    /// Returns `base` with the timing and the text filled in. Times count from when the call was made, not from the
    /// clock, so a repeated attempt gives the same schedule.
    pub fn schedule(
        &self,
        base: Schedule,
        called_at: Timestamp,
        shortest: Duration,
    ) -> Result<Schedule, Invalid> {
        check_id("name", &self.name)?;
        if self.text.trim().is_empty() {
            return Err(Invalid::new("text", "must not be blank"));
        }
        let ways =
            [self.in_seconds.is_some(), self.at.is_some(), self.every_seconds.is_some(), self.cron.is_some()];
        if ways.into_iter().filter(|is_given| *is_given).count() != 1 {
            return Err(Invalid::new(
                "arguments",
                "need exactly one of in_seconds, at, every_seconds and cron",
            ));
        }
        if self.at.is_some_and(|at| at + shortest < called_at) {
            return Err(Invalid::new("at", format!("has passed: the time is now {called_at}")));
        }
        let at = self.in_seconds.map(|seconds| called_at + Duration::from_secs(seconds.into())).or(self.at);
        let schedule = Schedule {
            // Without this minimum wait, an agent that sets a new schedule each time it wakes would run without pause.
            at: at.map(|at| at.max(called_at + shortest)),
            every_seconds: self.every_seconds,
            cron: self.cron.clone(),
            timezone: self.timezone.clone().or_else(|| base.timezone.clone()).filter(|_| self.cron.is_some()),
            text: Some(format!("[Your schedule {:?} is due] {}", self.name, self.text)),
            // A one-time schedule is never skipped, because no later firing would make up for it.
            overlap: if at.is_some() { Overlap::Allow } else { Overlap::Skip },
            ..base
        };
        check(&schedule)?;
        check_interval(&Timing::of(&schedule)?, called_at, shortest)?;
        Ok(schedule)
    }
}

fn check_interval(timing: &Timing, now: Timestamp, shortest: Duration) -> Result<(), Invalid> {
    let too_often =
        |field| Invalid::new(field, format!("must leave {} s or more between firings", shortest.as_secs()));
    match timing {
        Timing::Every(interval) if *interval < shortest => Err(too_often("every_seconds")),
        Timing::Cron(calendar) => {
            let times: Vec<_> = calendar.times_after(now).take(TIMES_CHECKED).collect();
            let has_short_gap = times.windows(2).any(|pair| pair[1].since(pair[0]) < shortest);
            if has_short_gap { Err(too_often("cron")) } else { Ok(()) }
        }
        _ => Ok(()),
    }
}
