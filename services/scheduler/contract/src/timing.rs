use std::time::Duration;

use crate::limits;
use everturn_base::{Invalid, Timestamp};

use crate::{
    Calendar,
    schedule::{Due, Schedule},
};

/// The part of a schedule that says when.
pub enum Timing {
    Once(Timestamp),
    Every(Duration),
    Cron(Box<Calendar>),
}

impl Timing {
    pub fn of(schedule: &Schedule) -> Result<Self, Invalid> {
        let zone = schedule.timezone.as_deref();
        let too_many =
            |field| Invalid::new(field, "only one of `at`, `every_seconds` and `cron` may be given");
        match (schedule.at, schedule.every_seconds, &schedule.cron) {
            (None, None, Some(cron)) => Ok(Self::Cron(Calendar::new(cron, zone)?.into())),
            (None, None, None) => Err(Invalid::new("cron", "is required, or else `at` or `every_seconds`")),
            (_, _, Some(_)) => Err(too_many("cron")),
            (Some(_), Some(_), None) => Err(too_many("every_seconds")),
            _ if zone.is_some() => Err(Invalid::new("timezone", "applies only to `cron`")),
            (Some(at), None, None) => Ok(Self::Once(at)),
            (None, Some(0), None) => Err(Invalid::new("every_seconds", "must be 1 or more")),
            (None, Some(seconds), None) => Ok(Self::Every(Duration::from_secs(seconds.into()))),
        }
    }

    pub fn first(&self, declared_at: Timestamp) -> Option<Timestamp> {
        match self {
            Self::Once(at) => Some(*at),
            Self::Every(interval) => Some(declared_at + *interval),
            Self::Cron(calendar) => calendar.after(declared_at),
        }
    }

    /// Returns the single firing that stands for `at` and for all later due times up to `now`.
    pub fn due(&self, at: Timestamp, now: Timestamp) -> Due {
        let (missed, next_at) = match self {
            Self::Once(_) => (0, None),
            Self::Every(interval) => {
                let missed = now.since(at).as_secs() / interval.as_secs();
                (missed, Some(at + Duration::from_secs((missed + 1) * interval.as_secs())))
            }
            Self::Cron(calendar) => {
                let passed = calendar.times_after(at).take_while(|time| *time <= now);
                (passed.take(limits::MISSED_COUNTED as usize).count() as u64, calendar.after(now))
            }
        };
        Due { at, missed, next_at }
    }
}
