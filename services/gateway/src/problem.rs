//! Errors, as RFC 9457 problems. `docs/api.md` gives each code's remedy.

use axum::{
    Json,
    http::{
        StatusCode,
        header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE},
    },
    response::{IntoResponse, Response},
};
use everturn_base::Invalid;
use everturn_journal::Error;
use serde::Serialize;
use utoipa::ToSchema;

pub(crate) const MEDIA_TYPE: &str = "application/problem+json";
/// A detail may quote input, which may be large.
const DETAIL_BYTES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Code {
    InvalidRequest,
    ContextLengthExceeded,
    Unauthorized,
    Forbidden,
    NotPublic,
    NotFound,
    ProjectNotFound,
    ConversationNotFound,
    TurnNotFound,
    AgentNotFound,
    ToolNotFound,
    TokenNotFound,
    SecretNotFound,
    ConnectionNotFound,
    ScheduleNotFound,
    RepositoryNotFound,
    DeviceNotFound,
    WebhookNotFound,
    NotificationNotFound,
    ApprovalNotFound,
    CallNotFound,
    ProcessorNotFound,
    FileNotFound,
    FolderNotFound,
    SandboxNotFound,
    MethodNotAllowed,
    RequestTimeout,
    IdempotencyConflict,
    OffsetConflict,
    TurnNotFailed,
    TurnNotEnded,
    TurnNotRunning,
    ConversationExists,
    PrincipalConflict,
    ApprovalClosed,
    CallNotRunning,
    CallNotUncertain,
    CallHasNoResult,
    ScheduleCannotFire,
    ProjectBeingRemoved,
    ReadOnly,
    FileConflict,
    QuotaExceeded,
    ThreadNotOpened,
    RedeliveryFailed,
    TurnFailed,
    ReplyRestarted,
    RequestTooLarge,
    JournalUnreadable,
    StateUnreadable,
    BrokerUnavailable,
    ProcessorUnavailable,
    UpgradeNeeded,
    SecretKeyUnusable,
    StorageFull,
}

impl Code {
    fn status(self) -> StatusCode {
        match self {
            Self::InvalidRequest | Self::ContextLengthExceeded => StatusCode::BAD_REQUEST,
            Self::Unauthorized => StatusCode::UNAUTHORIZED,
            Self::Forbidden | Self::NotPublic => StatusCode::FORBIDDEN,
            Self::NotFound
            | Self::ProjectNotFound
            | Self::ConversationNotFound
            | Self::TurnNotFound
            | Self::ProcessorNotFound
            | Self::AgentNotFound
            | Self::ToolNotFound
            | Self::TokenNotFound
            | Self::SecretNotFound
            | Self::ConnectionNotFound
            | Self::ScheduleNotFound
            | Self::RepositoryNotFound
            | Self::FileNotFound
            | Self::FolderNotFound
            | Self::SandboxNotFound
            | Self::DeviceNotFound
            | Self::WebhookNotFound
            | Self::NotificationNotFound
            | Self::ApprovalNotFound
            | Self::CallNotFound => StatusCode::NOT_FOUND,
            Self::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
            Self::RequestTimeout => StatusCode::REQUEST_TIMEOUT,
            Self::IdempotencyConflict
            | Self::OffsetConflict
            | Self::TurnNotFailed
            | Self::TurnNotEnded
            | Self::TurnNotRunning
            | Self::ConversationExists
            | Self::PrincipalConflict
            | Self::ApprovalClosed
            | Self::CallNotRunning
            | Self::CallNotUncertain
            | Self::CallHasNoResult
            | Self::ScheduleCannotFire
            | Self::ReadOnly
            | Self::FileConflict
            | Self::QuotaExceeded
            | Self::ProjectBeingRemoved => StatusCode::CONFLICT,
            Self::ThreadNotOpened | Self::RedeliveryFailed | Self::TurnFailed | Self::ReplyRestarted => {
                StatusCode::BAD_GATEWAY
            }
            Self::RequestTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::JournalUnreadable | Self::StateUnreadable => StatusCode::INTERNAL_SERVER_ERROR,
            Self::BrokerUnavailable
            | Self::ProcessorUnavailable
            | Self::UpgradeNeeded
            | Self::SecretKeyUnusable => StatusCode::SERVICE_UNAVAILABLE,
            Self::StorageFull => StatusCode::INSUFFICIENT_STORAGE,
        }
    }
}

#[derive(Debug, Serialize, ToSchema)]
#[schema(as = Problem)]
pub(crate) struct Document {
    r#type: &'static str,
    title: &'static str,
    status: u16,
    code: Code,
    detail: String,
    /// The field, parameter or header at fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    /// In a conflict: the event that holds the key, or the stream's last offset.
    #[serde(skip_serializing_if = "Option::is_none")]
    offset: Option<u64>,
}

#[derive(Debug)]
pub(crate) struct Problem(Box<Document>);

pub(crate) type Result<T> = std::result::Result<T, Problem>;

fn bounded(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(DETAIL_BYTES));
    text
}

impl Problem {
    pub fn new(code: Code, detail: impl Into<String>) -> Self {
        let (status, detail) = (code.status(), bounded(detail.into()));
        let title = status.canonical_reason().unwrap_or_default();
        Self(Box::new(Document {
            r#type: "about:blank",
            title,
            status: status.as_u16(),
            code,
            detail,
            field: None,
            offset: None,
        }))
    }

    pub fn field(mut self, field: impl Into<String>) -> Self {
        self.0.field = Some(bounded(field.into()));
        self
    }

    pub fn offset(mut self, offset: u64) -> Self {
        self.0.offset = Some(offset);
        self
    }

    pub fn code(&self) -> Code {
        self.0.code
    }

    pub fn document(&self) -> &Document {
        &self.0
    }
}

impl From<Invalid> for Problem {
    fn from(invalid: Invalid) -> Self {
        Self::new(Code::InvalidRequest, invalid.to_string()).field(invalid.field)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::Invalid(invalid) => return invalid.into(),
            Error::Unavailable(_) => Code::BrokerUnavailable,
            Error::Full => Code::StorageFull,
            Error::TooNew { .. } => Code::UpgradeNeeded,
            Error::Damaged(_) | Error::Misconfigured(_) => {
                tracing::error!(%error, "a request failed");
                Code::JournalUnreadable
            }
        };
        Self::new(code, error.to_string())
    }
}

impl From<everturn_secrets::Error> for Problem {
    fn from(error: everturn_secrets::Error) -> Self {
        use everturn_secrets::Error::{BadToken, Damaged, Invalid, Journal, NoKey, NotFound, UnknownKey};
        let code = match error {
            Invalid(invalid) => return invalid.into(),
            Journal(error) => return error.into(),
            NoKey | UnknownKey(_) | Damaged(_) => Code::SecretKeyUnusable,
            NotFound(_) => Code::SecretNotFound,
            BadToken => Code::Unauthorized,
        };
        Self::new(code, error.to_string())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = self.0.code.status();
        let retry = (status == StatusCode::SERVICE_UNAVAILABLE).then_some([(RETRY_AFTER, "1")]);
        let challenge = (status == StatusCode::UNAUTHORIZED).then_some([(WWW_AUTHENTICATE, "Bearer")]);
        (status, [(CONTENT_TYPE, MEDIA_TYPE)], retry, challenge, Json(self.0)).into_response()
    }
}
