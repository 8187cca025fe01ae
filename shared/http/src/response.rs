//! A response, and the pause that it asks for.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use reqwest::{
    StatusCode,
    header::{AsHeaderName, DATE, HeaderMap, RETRY_AFTER},
};

/// A longer pause is shortened to this, so that adding it to a time cannot overflow.
const LONGEST_PAUSE: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// A response. `B` is [`Body`](crate::Body) while the body has not been read.
#[derive(Clone, Debug)]
pub struct Response<B = Bytes> {
    /// The status.
    pub status: StatusCode,
    /// The headers.
    pub headers: HeaderMap,
    /// The body.
    pub body: B,
}

impl<B> Response<B> {
    /// Makes a response with no headers.
    pub fn new(status: StatusCode, body: impl Into<B>) -> Self {
        Self { status, headers: HeaderMap::new(), body: body.into() }
    }

    /// Returns a header's value, if the header is present and is text.
    pub fn header(&self, name: impl AsHeaderName) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Returns the pause that `Retry-After` asks for, as seconds or as a date, up to a week.
    ///
    /// A date is measured from the response's `Date`, so it does not matter if the server's clock is wrong.
    pub fn retry_after(&self) -> Option<Duration> {
        let sent_at = self.header(DATE).and_then(|date| httpdate::parse_http_date(date).ok());
        pause_until(self.header(RETRY_AFTER)?, sent_at)
    }
}

impl Response {
    /// Returns the body as JSON, or null if it is not JSON.
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }
}

/// Reads a value of `Retry-After` when the rest of the response is not at hand. Prefer [`Response::retry_after`].
pub fn parse_retry_after(value: &str) -> Option<Duration> {
    pause_until(value, None)
}

fn pause_until(value: &str, sent_at: Option<SystemTime>) -> Option<Duration> {
    let value = value.trim();
    // The standard allows only whole seconds, but some vendors send fractions.
    if let Some(seconds) = value.parse::<f64>().ok().filter(|seconds| seconds.is_finite()) {
        return Duration::try_from_secs_f64(seconds.min(LONGEST_PAUSE.as_secs_f64())).ok();
    }
    let date = httpdate::parse_http_date(value).ok()?;
    #[expect(clippy::disallowed_methods, reason = "a server's date is on the real clock")]
    let now = sent_at.unwrap_or_else(SystemTime::now);
    Some(date.duration_since(now).unwrap_or_default().min(LONGEST_PAUSE))
}
