//! Decides what rmcp's errors say about a call's effect.

use everturn_http::{SendError, StatusCode, parse_retry_after};
use everturn_sdk::Failure;
use rmcp::{
    ServiceError,
    model::ErrorCode,
    service::ClientInitializeError,
    transport::{DynamicTransportError, streamable_http_client::StreamableHttpError},
};

use super::session::RequestError;
use crate::http::{send_failure, status_failure};

/// This code means that the server's answer was over the limit.
pub(super) const TOO_LARGE: &str = "answer_too_large";

/// This code means that the server gave no answer in time.
pub(super) const TIMEOUT: &str = "tool_timeout";

/// With these, a server turns a request down before it acts.
const REFUSALS: [ErrorCode; 4] = [
    ErrorCode::PARSE_ERROR,
    ErrorCode::INVALID_REQUEST,
    ErrorCode::METHOD_NOT_FOUND,
    ErrorCode::INVALID_PARAMS,
];

pub(super) fn unreadable(reason: impl ToString) -> Failure {
    Failure::unknown("tool_failed", format!("the server's answer is unreadable: {}", reason.to_string()))
}

fn too_large() -> Failure {
    Failure::permanent(TOO_LARGE, "the server's answer is too large")
}

pub(super) fn of_request(error: ServiceError) -> RequestError {
    let is_error_reply = matches!(error, ServiceError::McpError(_));
    let failure = match error {
        ServiceError::McpError(error) if REFUSALS.contains(&error.code) => {
            Failure::permanent("tool_refused", error)
        }
        ServiceError::McpError(error) => Failure::unknown("tool_failed", error),
        ServiceError::TransportSend(error) => of_transport(&error),
        ServiceError::ResponseTooLarge { .. } => too_large(),
        ServiceError::Timeout { timeout } => {
            Failure::unknown(TIMEOUT, format!("the tool gave no answer in {} s", timeout.as_secs()))
        }
        ServiceError::TransportClosed => {
            send_failure(SendError::Interrupted("the server is gone".to_owned()))
        }
        other => unreadable(other),
    };
    RequestError { failure, is_error_reply }
}

/// Returns whether the server may have refused `initialize` because it speaks only a later revision.
pub(super) fn may_speak_another_revision(error: &ClientInitializeError) -> bool {
    match error {
        ClientInitializeError::TransportError { error: cause, .. } => {
            !error.is_authorization_required() && matches!(of_transport(cause), Failure::Permanent(_))
        }
        ClientInitializeError::ConnectionClosed(_) => false,
        _ => true,
    }
}

pub(super) fn of_start(error: ClientInitializeError) -> Failure {
    let failure = match error {
        ClientInitializeError::TransportError { error, .. } => of_transport(&error),
        other => Failure::unknown("tool_unreachable", format!("the server did not start a session: {other}")),
    };
    before_call(failure)
}

/// Converts a failure from before the call was sent, when the call cannot be uncertain.
pub(super) fn before_call(failure: Failure) -> Failure {
    match failure {
        Failure::Unknown(fault) => Failure::Transient { fault, retry_after: None },
        Failure::Permanent(fault) => Failure::permanent("tool_refused", fault.message),
        other => other,
    }
}

fn of_transport(error: &DynamicTransportError) -> Failure {
    let with_status = |status: u16, retry_after, body| match StatusCode::from_u16(status) {
        Ok(status) if status.is_redirection() => Failure::unknown(
            "redirect_refused",
            format!(
                "the server answered {status}, which is followed only as a 307 or 308 within its origin and the egress rules: declare its final address"
            ),
        ),
        Ok(status) => status_failure(status, retry_after, body),
        Err(error) => unreadable(error),
    };
    match error.error.downcast_ref::<StreamableHttpError<reqwest::Error>>() {
        Some(StreamableHttpError::Client(error)) => send_failure(error.into()),
        Some(StreamableHttpError::HttpStatus(error)) => {
            with_status(error.status, error.retry_after.as_deref().and_then(parse_retry_after), "")
        }
        Some(StreamableHttpError::AuthRequired(_)) => with_status(401, None, ""),
        Some(StreamableHttpError::InsufficientScope(_)) => with_status(403, None, ""),
        Some(StreamableHttpError::ResponseBodyTooLarge { .. }) => too_large(),
        Some(StreamableHttpError::ReservedHeaderConflict(name)) => {
            Failure::permanent("invalid_header", format!("the header {name} is one that MCP sets"))
        }
        Some(StreamableHttpError::UnexpectedServerResponse(text))
            if let Some((status, body)) = status_in(text) =>
        {
            with_status(status, None, body)
        }
        _ => send_failure(SendError::Interrupted(error.error.to_string())),
    }
}

/// Parses a status out of text, because rmcp gives most of them only as `HTTP 400 Bad Request: body`.
fn status_in(text: &str) -> Option<(u16, &str)> {
    let (status, body) = text.strip_prefix("HTTP ")?.split_once(": ")?;
    Some((status.get(..3)?.parse().ok()?, body))
}
