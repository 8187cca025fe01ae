//! A cron expression in a time zone. croner matches wall-clock times, and clock changes are handled here.

use crate::limits;
use croner::{
    Cron,
    parser::{CronParser, Year},
};
use everturn_base::{Invalid, Timestamp};
use everturn_contracts::trusted::find_zone;
use jiff::{
    SignedDuration,
    civil::{DateTime, date},
    tz::{AmbiguousOffset, TimeZone},
};

type Instant = jiff::Timestamp;

pub struct Calendar {
    cron: Cron,
    zone: TimeZone,
    /// The expression names fixed times of day, which come once a day even when the clocks change.
    is_fixed: bool,
}

impl Calendar {
    /// The default zone is UTC.
    pub fn new(expression: &str, zone: Option<&str>) -> Result<Self, Invalid> {
        let invalid = |reason: String| Invalid::new("cron", reason);
        if expression.len() > limits::CRON_BYTES {
            return Err(invalid(format!("is longer than {} bytes", limits::CRON_BYTES)));
        }
        let fields: Vec<_> = expression.split_whitespace().collect();
        let is_open = |field: &str| field.starts_with(['*', '/']);
        // In a time of day, `0/2` is another way to write `*/2`.
        let is_fixed = |time: &str| !is_open(time) && !time.starts_with("0/");
        // As in Debian's cron, a field that begins with a star counts as open, `*/2` included.
        let (is_fixed, needs_both_days) = match fields[..] {
            [name] if name.starts_with('@') => (!name.eq_ignore_ascii_case("@hourly"), false),
            [minute, hour, day, _, weekday] | [_, minute, hour, day, _, weekday] => {
                (is_fixed(minute) && is_fixed(hour), is_open(day) || is_open(weekday))
            }
            _ => {
                let wanted = "minute, hour, day of month, month and day of week, after optional seconds";
                return Err(invalid(format!("has {} fields, and needs these: {wanted}", fields.len())));
            }
        };
        // Quartz and the clouds' schedulers write a step as `0/15`, which croner calls sloppy.
        let parser = CronParser::builder()
            .year(Year::Disallowed)
            .dom_and_dow(needs_both_days)
            .sloppy_ranges(true)
            .build();
        let cron = parser.parse(expression).map_err(|error| invalid(error.to_string()))?;
        let calendar = Self { cron, zone: find_zone(zone.unwrap_or("UTC"))?, is_fixed };
        match calendar.matching(date(2000, 1, 1).into(), true) {
            Some(_) => Ok(calendar),
            None => Err(invalid("names a date that never comes".to_owned())),
        }
    }

    /// Returns the first matching time that is later than `time`.
    pub fn after(&self, time: Timestamp) -> Option<Timestamp> {
        let time = Instant::from_second(time.as_micros() / 1_000_000).ok()?;
        let next = if self.is_fixed { self.by_the_wall(time) } else { self.as_time_passes(time) };
        Some(Timestamp::from_micros(next?.as_microsecond()))
    }

    pub fn times_after(&self, time: Timestamp) -> impl Iterator<Item = Timestamp> {
        std::iter::successors(self.after(time), |last| self.after(*last))
    }

    /// Returns the next time for an expression with fixed times of day. A time that a clock change skips comes when the
    /// gap ends, and a time that it repeats counts only the first time.
    fn by_the_wall(&self, time: Instant) -> Option<Instant> {
        let mut wall = self.zone.to_datetime(time);
        loop {
            wall = self.matching(wall, false)?;
            let ambiguous = self.zone.to_ambiguous_timestamp(wall);
            let is_skipped = matches!(ambiguous.offset(), AmbiguousOffset::Gap { .. });
            let earlier = ambiguous.earlier().ok()?;
            let next = if is_skipped { self.zone.following(earlier).next()?.timestamp() } else { earlier };
            if next > time {
                return Some(next);
            }
        }
    }

    /// Returns the next moment at which the clock shows a matching time. That is never in a skipped hour, and can be in
    /// both passes of a repeated hour.
    fn as_time_passes(&self, time: Instant) -> Option<Instant> {
        let mut from = time.checked_add(SignedDuration::from_secs(1)).ok()?;
        loop {
            let offset = self.zone.to_offset(from);
            let next = offset.to_timestamp(self.matching(offset.to_datetime(from), true)?).ok()?;
            match self.zone.following(from).next() {
                Some(change) if change.timestamp() <= next => from = change.timestamp(),
                _ => return Some(next),
            }
        }
    }

    fn matching(&self, wall: DateTime, is_included: bool) -> Option<DateTime> {
        self.cron.find_next_occurrence(&wall, is_included).ok()
    }
}
