//! What can go wrong with a request, and what the agent should make of it.

use std::{
    error::Error,
    time::{Duration, SystemTime},
};

use everturn_base::limits::OUTPUT_BYTES;
use reqwest::{
    StatusCode,
    header::{HeaderMap, RETRY_AFTER},
};
use serde_json::Value;

use super::{
    ModelError,
    redact::presentable,
    route::{Route, base_variable, key_variable},
};

/// No status means overflow, so each server's wording is matched, in lower case.
const OVERFLOW_WORDINGS: [&str; 14] = [
    // OpenAI, and the servers that copy it
    "context_length_exceeded",
    "string_above_max_length",
    // Anthropic, direct and on Bedrock
    "prompt is too long",
    "exceed context limit",
    "input is too long",
    // Gemini
    "exceeds the maximum number of tokens",
    "request payload size exceeds",
    // llama.cpp
    "exceed_context_size_error",
    "exceeds the available context size",
    // vLLM
    "longer than the maximum model length",
    // Others
    "reduce the length of the messages",
    "maximum prompt length",
    "context window",
    "context length",
];

#[derive(Debug)]
pub(super) enum Failure {
    NoKey,
    NoHostedTools,
    Connection(String),
    Stalled(Duration),
    Status {
        status: StatusCode,
        retry_after: Option<Duration>,
        body: String,
    },
    ErrorEvent(Value),
    /// A finish reason which says that the server gave up.
    Aborted(String),
    Garbled(String),
    NotAStream,
    Unfinished,
    TooLong,
    /// A hosted call that was read back has not ended.
    StillRunning,
}

impl From<reqwest::Error> for Failure {
    fn from(error: reqwest::Error) -> Self {
        // reqwest's own text is little more than the URL, which may hold credentials.
        let causes = std::iter::successors(error.source(), |&cause| cause.source());
        Self::Connection(causes.map(ToString::to_string).collect::<Vec<_>>().join(": "))
    }
}

impl Failure {
    pub fn from_status(status: StatusCode, headers: &HeaderMap, body: String) -> Self {
        Self::Status { status, retry_after: retry_after(headers), body }
    }

    pub fn into_error(self, route: &Route) -> ModelError {
        let verdict = self.verdict();
        let mut message = self.describe(route);
        if verdict == Verdict::UNAUTHORIZED {
            message = format!("check {}: {message}", key_variable(route.provider));
        }
        let message = presentable(message, route.key.as_deref());
        match verdict {
            Verdict::Transient(code) => {
                ModelError::Transient { code, message, retry_after: self.retry_after() }
            }
            Verdict::Overflow => ModelError::Overflow { message },
            Verdict::Permanent(code) => ModelError::Permanent { code, message },
        }
    }

    fn verdict(&self) -> Verdict {
        match self {
            Self::NoKey => Verdict::Permanent("model_key_missing"),
            Self::NoHostedTools => Verdict::Permanent("hosted_tools_unsupported"),
            Self::TooLong => Verdict::Permanent("output_too_long"),
            Self::Connection(_) | Self::Unfinished => Verdict::Transient("model_connection_failed"),
            Self::Stalled(_) => Verdict::Transient("model_stalled"),
            Self::Status { status, body, .. } => Verdict::of(status.as_u16(), body),
            Self::ErrorEvent(event) => Verdict::of(implied_status(event), &event.to_string()),
            Self::Aborted(_) | Self::StillRunning => Verdict::UNAVAILABLE,
            // A proxy's maintenance page looks the same as a wrong address.
            Self::Garbled(_) | Self::NotAStream => Verdict::Transient("model_bad_response"),
        }
    }

    fn describe(&self, route: &Route) -> String {
        let (server, base) = (route.origin(), base_variable(route.provider));
        match self {
            Self::NoKey => {
                format!("set {}, or set {base} to a server of your own", key_variable(route.provider))
            }
            Self::NoHostedTools => {
                "Chat Completions has no hosted tools: name the model as openai-responses/NAME".to_owned()
            }
            Self::TooLong => format!("{server} sent a reply of more than {OUTPUT_BYTES} bytes"),
            Self::StillRunning => format!("{server} is still running the tool"),
            Self::Connection(why) => format!("the connection to {server} failed: {why}"),
            Self::Stalled(timeout) => format!("{server} sent nothing for {timeout:?}"),
            Self::Status { status, .. } if status.is_redirection() => {
                format!("{server} answered {}, and redirects are not followed: check {base}", status.as_u16())
            }
            Self::Status { status, body, .. } => {
                let parsed = serde_json::from_str(body).unwrap_or_default();
                let fallback =
                    if body.trim().is_empty() { status.canonical_reason() } else { Some(body.as_str()) };
                let why = message_in(&parsed).or(fallback).unwrap_or("no reason given");
                format!("{server} answered {}: {why}", status.as_u16())
            }
            Self::ErrorEvent(event) => {
                let why = message_in(event).map_or_else(|| event.to_string(), str::to_owned);
                format!("{server} failed during the reply: {why}")
            }
            Self::Aborted(reason) => format!("{server} gave up on the reply: {reason}"),
            Self::Garbled(text) => format!("{server} sent an event that cannot be read: {text}"),
            Self::NotAStream => format!("{server} answered, but not with a stream of events: check {base}"),
            Self::Unfinished => format!("{server} closed the stream before the reply was finished"),
        }
    }

    fn retry_after(&self) -> Option<Duration> {
        let Self::Status { retry_after, body, .. } = self else { return None };
        retry_after.or_else(|| {
            // Gemini gives its delay in the body.
            let body: Value = serde_json::from_str(body).ok()?;
            let details = error_in(&body)["details"].as_array()?;
            let delay = details.iter().find_map(|detail| detail["retryDelay"].as_str())?;
            seconds(delay.strip_suffix('s')?)
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Transient(&'static str),
    Overflow,
    Permanent(&'static str),
}

impl Verdict {
    const UNAVAILABLE: Self = Self::Transient("model_unavailable");
    const UNAUTHORIZED: Self = Self::Permanent("model_unauthorized");
    const REJECTED: Self = Self::Permanent(super::REJECTED);

    fn of(status: u16, body: &str) -> Self {
        let body = body.to_ascii_lowercase();
        let is_out_of_credit =
            body.contains("insufficient_quota") || body.contains("credit balance is too low");
        match status {
            _ if status == 402 || is_out_of_credit => Self::Permanent("model_quota_exhausted"),
            429 => Self::Transient("model_rate_limited"),
            413 => Self::Overflow,
            _ if OVERFLOW_WORDINGS.iter().any(|wording| body.contains(wording)) => Self::Overflow,
            408 | 409 | 500.. => Self::UNAVAILABLE,
            401 | 403 => Self::UNAUTHORIZED,
            // Gemini answers a bad key with 400.
            _ if body.contains("api_key_invalid") => Self::UNAUTHORIZED,
            _ => Self::REJECTED,
        }
    }
}

/// The status that an error in mid-stream would have had, had it come first.
fn implied_status(event: &Value) -> u16 {
    let error = error_in(event);
    let numeric = error["code"].as_u64().and_then(|code| u16::try_from(code).ok());
    numeric.filter(|code| (400..600).contains(code)).unwrap_or(match error["type"].as_str() {
        _ if error["code"] == "rate_limit_exceeded" => 429,
        _ if error["code"] == "invalid_prompt" => 400,
        Some("invalid_request_error") => 400,
        Some("authentication_error") => 401,
        Some("billing_error") => 402,
        Some("permission_error") => 403,
        Some("not_found_error") => 404,
        Some("request_too_large") => 413,
        Some("rate_limit_error") => 429,
        _ => 500,
    })
}

/// Most servers wrap the error in an object, Gemini sometimes in a list too, and vLLM in nothing.
fn error_in(body: &Value) -> &Value {
    let body = body.get(0).unwrap_or(body);
    body.get("error").unwrap_or(body)
}

fn message_in(body: &Value) -> Option<&str> {
    let error = error_in(body);
    error["message"].as_str().or(error.as_str())
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let header = |name: &str| headers.get(name)?.to_str().ok();
    if let Some(thousandfold) = header("retry-after-ms").and_then(seconds) {
        return Some(thousandfold / 1000);
    }
    let text = header(RETRY_AFTER.as_str())?;
    seconds(text).or_else(|| {
        #[expect(clippy::disallowed_methods, reason = "a provider's date is on the real clock")]
        let now = SystemTime::now();
        Some(httpdate::parse_http_date(text).ok()?.duration_since(now).unwrap_or_default())
    })
}

fn seconds(text: &str) -> Option<Duration> {
    Duration::try_from_secs_f64(text.parse().ok()?).ok()
}
