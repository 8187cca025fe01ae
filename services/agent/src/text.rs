//! Shortens texts, and writes times.

use std::sync::Arc;

use everturn_sdk::Timestamp;
use jiff::tz::TimeZone;

/// Returns the longest beginning that has at most this many bytes.
pub(crate) fn head(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// Works like [`head`], and adds a note if it cut anything off.
pub(crate) fn clipped(text: &str, bytes: usize) -> Arc<str> {
    if text.len() <= bytes { text.into() } else { format!("{}… [cut short]", head(text, bytes)).into() }
}

/// Writes a time as a clock in `zone` shows it. `format` is that of `strftime`.
pub(crate) fn format_time(time: Timestamp, zone: &TimeZone, format: &str) -> Option<String> {
    let time = jiff::Timestamp::from_microsecond(time.as_micros()).ok()?;
    Some(time.to_zoned_datetime(zone.clone()).strftime(format).to_string())
}
