//! What an answer means, and how long GitHub wants to be left alone.

use std::{collections::HashMap, time::Duration};

use bytes::Bytes;
use everturn_processor::{Backoff, Failure, Timestamp};
use http::{HeaderMap, Response};
use parking_lot::Mutex;
use serde_json::Value;

use super::{Api, Call, codes};

/// For a secondary limit that names no time.
const PAUSES: Backoff = Backoff { first: Duration::from_secs(60), longest: Duration::from_secs(15 * 60) };
const MESSAGE_CHARS: usize = 200;

/// For each limit, the refusals since it last let a write through.
pub(super) type Strikes = Mutex<HashMap<String, u32>>;

impl Api<'_> {
    pub(super) fn judge(
        &self,
        call: &Call,
        token: &str,
        response: Response<Bytes>,
    ) -> Result<Response<Bytes>, Failure> {
        let (status, limit) = (response.status(), self.limit_of(call));
        let until_reset = self.until_reset(response.headers());
        if let Some(pause) = until_reset {
            self.github.pace.pause(&limit, pause);
        }
        if status.is_success() {
            if call.has_effect() {
                self.github.strikes.lock().remove(&limit);
            }
            return Ok(response);
        }
        let body: Value = serde_json::from_slice(response.body()).unwrap_or_default();
        let said = body["message"].as_str().unwrap_or_default().replace(token, "[token]");
        let said: String = said.chars().take(MESSAGE_CHARS).collect();
        let answered = format!("GitHub answered {} {said}", status.as_u16());
        let message = format!("{call}: {answered}");
        let asked = number(response.headers(), "retry-after").map(Duration::from_secs).max(until_reset);
        let is_limited = asked.is_some() || said.to_lowercase().contains("rate limit");
        let meaning = if status.is_client_error() && is_too_quick(&body) { 429 } else { status.as_u16() };
        Err(match (meaning, is_limited) {
            (429, _) | (403, true) => {
                let pause = asked.unwrap_or_else(|| self.strike(&limit));
                self.github.pace.pause(&limit, pause);
                codes::wait(codes::RATE_LIMITED, message, pause)
            }
            (401, _) => Failure::transient(codes::UNAUTHORIZED, message),
            (403, _) => Failure::permanent(codes::FORBIDDEN, message),
            (404 | 410, _) => Failure::permanent(codes::NOT_FOUND, message),
            (408 | 502 | 504, _) => call.doubt(codes::SILENT, answered),
            (500.., _) => call.doubt("github_failed", answered),
            _ => Failure::permanent(codes::REFUSED, message),
        })
    }

    /// Set once the primary limit is used up.
    fn until_reset(&self, headers: &HeaderMap) -> Option<Duration> {
        let is_used_up = number(headers, "x-ratelimit-remaining") == Some(0);
        let reset = number(headers, "x-ratelimit-reset").filter(|_| is_used_up)?;
        // The header is cut to whole seconds.
        Some((Timestamp::default() + Duration::from_secs(reset.saturating_add(1))).since(self.now()))
    }

    fn strike(&self, limit: &str) -> Duration {
        let mut strikes = self.github.strikes.lock();
        let count = strikes.entry(limit.to_owned()).or_default();
        *count += 1;
        PAUSES.delay(*count)
    }
}

/// The limit on making content can come as a 422, which otherwise means that the content will never do.
fn is_too_quick(body: &Value) -> bool {
    let errors = body["errors"].as_array().into_iter().flatten();
    errors.chain([body]).any(|error| {
        let said = error["message"].as_str().unwrap_or_default();
        error["code"] == "abuse" || said.contains("submitted too quickly")
    })
}

pub(super) fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

fn number(headers: &HeaderMap, name: &str) -> Option<u64> {
    header(headers, name)?.trim().parse().ok()
}
