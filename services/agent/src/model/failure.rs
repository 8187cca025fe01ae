//! Classifies the ways in which a request to a model can fail.

use std::time::Duration;

use everturn_http::{Body, Response, SendError, StatusCode, parse_retry_after, sse};
use everturn_sdk::limits::OUTPUT_BYTES;
use serde_json::Value;

use super::{
    ABORTED, ModelError, STALLED,
    json::{embedded, string},
};
use crate::provider::Endpoint;

/// No HTTP status stands for an overflow, so each server's wording is matched, in lower case.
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

/// These come as a 400 or a 429, though neither another request nor a short wait will help.
const QUOTA_WORDINGS: [&str; 10] = [
    "insufficient_quota",
    "credit balance is too low",
    "spend limit",
    "spend_limit",
    "spending limit",
    "spending cap",
    "api usage limits",
    "billing_hard_limit",
    "key limit exceeded",
    "credit_balance_exhausted",
];

#[derive(Debug)]
pub(super) enum RequestError {
    /// The request was not sent, because the endpoint's settings or rules forbid it.
    Unsent(ModelError),
    NoHostedTools,
    Connection(String),
    Stalled(Duration),
    Status {
        status: StatusCode,
        retry_after: Option<Duration>,
        body: String,
    },
    ErrorEvent(Value),
    /// The stream brought an error before the model had produced anything.
    RefusedInStream(Value),
    /// The reply ended with a finish reason that is not known to be a success.
    Aborted(String),
    Garbled(String),
    NotAStream,
    Unfinished,
    TooLong,
    /// A hosted call that was read back has not ended.
    StillRunning,
}

impl From<SendError> for RequestError {
    fn from(error: SendError) -> Self {
        match error {
            SendError::NotSent(cause) | SendError::Interrupted(cause) => Self::Connection(cause),
            SendError::Forbidden => {
                Self::Unsent(ModelError::permanent("address_forbidden", error.to_string()))
            }
            SendError::TimedOut(time) => Self::Stalled(time),
            SendError::TooLarge(_) => Self::TooLong,
        }
    }
}

impl From<sse::Error> for RequestError {
    fn from(error: sse::Error) -> Self {
        match error {
            sse::Error::TooLarge(_) => Self::TooLong,
            sse::Error::NotUtf8 => Self::Garbled(error.to_string()),
            sse::Error::Connection(error) => error.into(),
        }
    }
}

impl RequestError {
    /// Returns the status and the words, in lower case, of a refusal that another form of the request might avoid.
    pub fn refusal(&self) -> Option<(u16, String)> {
        let (status, said) = match self {
            Self::Status { status, body, .. } => {
                (status.as_u16(), serde_json::from_str(body).unwrap_or_else(|_| Value::from(&**body)))
            }
            Self::RefusedInStream(event) => (implied_status(event), event.clone()),
            _ => return None,
        };
        let is_about_request = matches!(status, 400 | 404 | 405 | 422 | 500 | 501);
        let text = message_in(&said)
            .map_or_else(|| said.to_string(), |why| format!("{why} {}", string(&error_in(&said)["param"])));
        (is_about_request && self.classify() != Classification::QUOTA).then(|| (status, text.to_lowercase()))
    }

    pub fn is_overflow(&self) -> bool {
        self.classify() == Classification::Overflow
    }

    pub fn into_error(self, endpoint: &Endpoint) -> ModelError {
        let class = self.classify();
        let mut message = self.describe(endpoint);
        if class == Classification::UNAUTHORIZED {
            message = format!("check {}: {message}", endpoint.key_setting());
        }
        let message = endpoint.redacted_line(message);
        match class {
            Classification::Transient(code) => {
                ModelError::Transient { code, message, retry_after: self.retry_after() }
            }
            Classification::Overflow => ModelError::Overflow { message },
            Classification::Permanent(code) => ModelError::Permanent { code, message },
        }
    }

    fn classify(&self) -> Classification {
        match self {
            Self::Unsent(ModelError::Transient { code, .. }) => Classification::Transient(code),
            Self::Unsent(error) => Classification::Permanent(error.code()),
            Self::NoHostedTools => Classification::Permanent("hosted_tools_unsupported"),
            Self::TooLong => Classification::Permanent("output_too_long"),
            Self::Connection(_) | Self::Unfinished => Classification::Transient("model_connection_failed"),
            Self::Stalled(_) => Classification::Transient(STALLED),
            Self::Status { status, body, .. } => Classification::of(status.as_u16(), body),
            Self::ErrorEvent(event) | Self::RefusedInStream(event) => {
                Classification::of(implied_status(event), &event.to_string())
            }
            Self::Aborted(reason)
                if !["error", "abort", "cancelled", "insufficient_system_resource"].contains(&&**reason) =>
            {
                Classification::Transient(ABORTED)
            }
            Self::Aborted(_) | Self::StillRunning => Classification::UNAVAILABLE,
            // A proxy's maintenance page looks the same as a wrong address.
            Self::Garbled(_) | Self::NotAStream => Classification::Transient("model_bad_response"),
        }
    }

    fn describe(&self, endpoint: &Endpoint) -> String {
        let (server, base) = (endpoint.origin(), endpoint.base_setting());
        match self {
            Self::Unsent(error) => error.to_string(),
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
                let why =
                    message_in(&parsed).unwrap_or_else(|| fallback.unwrap_or("no reason given").to_owned());
                format!("{server} answered {}: {why}", status.as_u16())
            }
            Self::ErrorEvent(event) | Self::RefusedInStream(event) => {
                let why = message_in(event).unwrap_or_else(|| event.to_string());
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
            parse_retry_after(delay.strip_suffix('s')?)
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Classification {
    Transient(&'static str),
    Overflow,
    Permanent(&'static str),
}

impl Classification {
    const UNAVAILABLE: Self = Self::Transient("model_unavailable");
    const UNAUTHORIZED: Self = Self::Permanent("model_unauthorized");
    const NOT_FOUND: Self = Self::Permanent("model_not_found");
    const QUOTA: Self = Self::Permanent("model_quota_exhausted");
    const REJECTED: Self = Self::Permanent(super::REJECTED);

    fn of(status: u16, body: &str) -> Self {
        let body = body.to_ascii_lowercase();
        let says = |wordings: &[&str]| wordings.iter().any(|wording| body.contains(wording));
        match status {
            _ if status == 402 || says(&QUOTA_WORDINGS) => Self::QUOTA,
            // The model wrote a call that the server could not parse, and may do better next time.
            _ if says(&["tool_use_failed", "output_parse_failed", "json_validate_failed"]) => {
                Self::Transient(ABORTED)
            }
            429 => Self::Transient("model_rate_limited"),
            413 => Self::Overflow,
            _ if says(&OVERFLOW_WORDINGS) => Self::Overflow,
            408 | 409 | 500.. => Self::UNAVAILABLE,
            401 | 403 => Self::UNAUTHORIZED,
            // Gemini answers a bad key with 400.
            _ if body.contains("api_key_invalid") => Self::UNAUTHORIZED,
            404 => Self::NOT_FOUND,
            _ if says(&[
                "model_not_found",
                "model_decommissioned",
                "not a valid model",
                "model not exist",
                "invalid model",
            ]) =>
            {
                Self::NOT_FOUND
            }
            _ => Self::REJECTED,
        }
    }
}

/// Returns the status that an error in mid-stream would have had, had it come first.
fn implied_status(event: &Value) -> u16 {
    let error = error_in(event);
    let numeric =
        error["code"].as_u64().or(error["status_code"].as_u64()).and_then(|code| u16::try_from(code).ok());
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

/// Finds the error in a body. Most servers wrap it in an object, Gemini sometimes in a list too, and vLLM in
/// nothing.
fn error_in(body: &Value) -> &Value {
    let body = body.get(0).unwrap_or(body);
    body.get("error").unwrap_or(body)
}

/// Returns an error's message. OpenRouter says only that its provider failed, and quotes that provider's body
/// in `metadata.raw`.
fn message_in(body: &Value) -> Option<String> {
    let error = error_in(body);
    let message = error["message"].as_str().or(error.as_str())?;
    let raw = embedded(&error["metadata"]["raw"]);
    if raw.is_empty() {
        return Some(message.to_owned());
    }
    let quoted = serde_json::from_str(&raw).unwrap_or_default();
    Some(format!("{message}: {}", error_in(&quoted)["message"].as_str().unwrap_or(&raw)))
}

/// Returns the pause that a refusal's headers ask for. OpenAI and Azure also give it in milliseconds.
pub(super) fn retry_after(response: &Response<Body>) -> Option<Duration> {
    let millis = response.header("retry-after-ms").and_then(|millis| millis.parse::<f64>().ok());
    let precise = millis.and_then(|millis| parse_retry_after(&(millis / 1000.0).to_string()));
    precise.or_else(|| response.retry_after())
}
