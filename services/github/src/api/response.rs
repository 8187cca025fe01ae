//! This module interprets GitHub's responses, including how long it wants us to pause.

use std::{collections::HashMap, time::Duration};

use everturn_http::Response;
use everturn_sdk::{Backoff, Failure, Timestamp};
use parking_lot::Mutex;
use serde_json::Value;

use super::{Api, Call, codes};

/// These pauses apply when a secondary rate limit names no time.
const PAUSES: Backoff = Backoff { first: Duration::from_secs(60), longest: Duration::from_secs(15 * 60) };
const MESSAGE_CHARS: usize = 200;

/// For each rate limit, this counts the refusals since it last let a write through.
pub(super) type RefusalCounts = Mutex<HashMap<String, u32>>;

impl Api<'_> {
    pub(super) fn interpret(
        &self,
        call: &Call,
        token: &str,
        response: Response,
    ) -> Result<Response, Failure> {
        let (status, limit) = (response.status, self.limit_of(call));
        let time_until_reset = self.time_until_reset(&response);
        if let Some(pause) = time_until_reset {
            self.github.rate_limiter.pause(&limit, pause);
        }
        if status.is_success() {
            if call.has_effect() {
                self.github.refusals.lock().remove(&limit);
            }
            return Ok(response);
        }
        let body = response.json();
        let detail = body["message"].as_str().unwrap_or_default().replace(token, "[token]");
        let detail: String = detail.chars().take(MESSAGE_CHARS).collect();
        let answered = format!("GitHub answered {} {detail}", status.as_u16());
        let message = format!("{call}: {answered}");
        let asked = response.retry_after().max(time_until_reset);
        let is_limited = asked.is_some() || detail.to_lowercase().contains("rate limit");
        let meaning =
            if status.is_client_error() && is_content_rate_limit(&body) { 429 } else { status.as_u16() };
        Err(match (meaning, is_limited) {
            (429, _) | (403, true) => {
                let pause = asked.unwrap_or_else(|| self.count_refusal(&limit));
                self.github.rate_limiter.pause(&limit, pause);
                codes::wait(codes::RATE_LIMITED, message, pause)
            }
            (401, _) => Failure::transient(codes::UNAUTHORIZED, message),
            (403, _) => Failure::permanent(codes::FORBIDDEN, message),
            (404 | 410, _) => Failure::permanent(codes::NOT_FOUND, message),
            (408 | 502 | 504, _) => call.possibly_done(codes::SILENT, answered),
            (500.., _) => call.possibly_done("github_failed", answered),
            _ => Failure::permanent(codes::REFUSED, message),
        })
    }

    /// Returns the time until the primary rate limit resets, if that limit is used up.
    fn time_until_reset(&self, response: &Response) -> Option<Duration> {
        let is_used_up = number(response, "x-ratelimit-remaining") == Some(0);
        let reset = number(response, "x-ratelimit-reset").filter(|_| is_used_up)?;
        // The header is rounded down to whole seconds.
        Some((Timestamp::default() + Duration::from_secs(reset.saturating_add(1))).since(self.now()))
    }

    fn count_refusal(&self, limit: &str) -> Duration {
        let mut refusals = self.github.refusals.lock();
        let count = refusals.entry(limit.to_owned()).or_default();
        *count += 1;
        PAUSES.delay(*count)
    }
}

/// Detects the rate limit on creating content. It can come as a 422, which otherwise means that GitHub will
/// never accept the content.
fn is_content_rate_limit(body: &Value) -> bool {
    let errors = body["errors"].as_array().into_iter().flatten();
    errors.chain([body]).any(|error| {
        let detail = error["message"].as_str().unwrap_or_default();
        error["code"] == "abuse" || detail.contains("submitted too quickly")
    })
}

fn number(response: &Response, name: &str) -> Option<u64> {
    response.header(name)?.trim().parse().ok()
}
