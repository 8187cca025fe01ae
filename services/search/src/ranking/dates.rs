//! Compares a date in a query with the time of a passage.

use everturn_sdk::Timestamp;
use jiff::{civil::Date, tz::Offset};

use super::english;

/// People tell of an event for some days after it.
const DAYS_AFTER: i64 = 7;

/// A day or a month that a query names.
#[derive(Clone, Copy, Debug)]
pub(super) struct Period {
    year: Option<i16>,
    month: i8,
    day: Option<i8>,
}

impl Period {
    /// Finds a date such as `2024-03-05`, `5 March`, `March 5th, 2024` or `in March` among folded words.
    pub fn named_in(words: &[&str]) -> Option<Self> {
        let year = |word: &str| word.parse::<i16>().ok().filter(|year| (1970..3000).contains(year));
        let day = |word: &str| {
            word.trim_end_matches(char::is_alphabetic).parse::<i8>().ok().filter(|day| (1..=31).contains(day))
        };
        (0..words.len()).find_map(|index| {
            let at =
                |offset| index.checked_add_signed(offset).and_then(|it| words.get(it)).map_or("", |it| *it);
            if let (Some(year), Some(month @ 1..=12), Some(day)) = (year(at(0)), day(at(1)), day(at(2))) {
                return Some(Self { year: Some(year), month, day: Some(day) });
            }
            let month = english::month(at(0))?;
            let before = if at(-1) == "of" { at(-2) } else { at(-1) };
            let (year, day) = (year(at(1)).or(year(at(2))), day(at(1)).or(day(before)));
            // "May" and "march" are also verbs.
            (year.is_some() || day.is_some() || matches!(before, "in" | "last")).then_some(Self {
                year,
                month,
                day,
            })
        })
    }

    /// Returns whether something that was said at this time may be about the period.
    pub fn covers(self, time: Timestamp) -> bool {
        let Ok(time) = jiff::Timestamp::from_microsecond(time.as_micros()) else { return false };
        let said = Offset::UTC.to_datetime(time).date();
        let years = self.year.map_or(said.year() - 1..=said.year(), |year| year..=year);
        years.filter_map(|year| Date::new(year, self.month, self.day.unwrap_or(1)).ok()).any(|first| {
            let days = if self.day.is_some() { 1 } else { i64::from(first.days_in_month()) };
            // The asker's time zone is unknown, so the day before counts too.
            (-1..days + DAYS_AFTER).contains(&(said.duration_since(first).as_hours() / 24))
        })
    }
}
