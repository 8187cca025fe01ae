//! Errors, as RFC 9457 problems.

use std::time::Duration;

use everturn_base::Invalid;
use everturn_journal::Error;
use serde::Serialize;
use utoipa::ToSchema;

use super::Code;

/// The longest `detail`. It is limited because a detail may quote input, which may be large.
const DETAIL_BYTES: usize = 1024;

/// The body of an error response.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[schema(as = Problem)]
pub struct Document {
    r#type: &'static str,
    title: &'static str,
    status: u16,
    code: Code,
    detail: String,
    /// The field, parameter or header at fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    /// For a conflict, the offset of the event that holds the key, or else the stream's last offset.
    #[serde(skip_serializing_if = "Option::is_none")]
    offset: Option<u64>,
    /// The limit that was met.
    #[serde(skip_serializing_if = "Option::is_none")]
    limit: Option<&'static str>,
    /// Who can raise that limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    raised_by: Option<RaisedBy>,
    /// How long to wait before trying again. The header `Retry-After` says the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_after_seconds: Option<u64>,
}

/// Who can raise a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RaisedBy {
    /// The operator, with the root token.
    Root,
    /// A holder of a token with the scope `admin`.
    Admin,
}

/// Why a request was refused or failed.
#[derive(Clone, Debug)]
pub struct Problem(Box<Document>);

/// The result of work that is done for a request.
pub type Result<T> = std::result::Result<T, Problem>;

fn bounded(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(DETAIL_BYTES));
    text
}

impl Problem {
    /// Describes a problem. A long `detail` is cut short.
    pub fn new(code: Code, detail: impl Into<String>) -> Self {
        let (status, detail) = (code.status, bounded(detail.into()));
        let title = status.canonical_reason().unwrap_or_default();
        Self(Box::new(Document {
            r#type: "about:blank",
            title,
            status: status.as_u16(),
            code,
            detail,
            field: None,
            offset: None,
            limit: None,
            raised_by: None,
            retry_after_seconds: None,
        }))
    }

    /// Describes a refusal because of a limit. `met` says what has reached it, and this adds who can raise it.
    pub fn over_limit(code: Code, limit: &'static str, raised_by: RaisedBy, met: impl Into<String>) -> Self {
        let who = match raised_by {
            RaisedBy::Root => "the operator",
            RaisedBy::Admin => "the project's admin",
        };
        let mut problem = Self::new(code, format!("{}; {who} can change `{limit}`", met.into()));
        (problem.0.limit, problem.0.raised_by) = (Some(limit), Some(raised_by));
        problem
    }

    /// Says how long the client should wait before it tries again.
    pub fn retry_after(mut self, wait: Duration) -> Self {
        self.0.retry_after_seconds = Some(wait.as_secs() + u64::from(wait.subsec_nanos() > 0));
        self
    }

    /// Names the field, parameter or header that is at fault.
    pub fn field(mut self, field: impl Into<String>) -> Self {
        self.0.field = Some(bounded(field.into()));
        self
    }

    /// Adds the offset that a conflict is about.
    pub fn offset(mut self, offset: u64) -> Self {
        self.0.offset = Some(offset);
        self
    }

    /// Returns the code that clients see.
    pub fn code(&self) -> Code {
        self.0.code
    }

    /// Returns the sentence that says what went wrong.
    pub fn detail(&self) -> &str {
        &self.0.detail
    }

    /// Returns the body of the response.
    pub fn document(&self) -> &Document {
        &self.0
    }
}

impl From<Invalid> for Problem {
    fn from(invalid: Invalid) -> Self {
        Self::new(Code::INVALID_REQUEST, invalid.to_string()).field(invalid.field)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::Invalid(invalid) => return invalid.into(),
            Error::Unavailable(_) => Code::BROKER_UNAVAILABLE,
            Error::OverLimit(over) => {
                return Self::over_limit(Code::STORAGE_LIMIT_REACHED, over.limit, RaisedBy::Root, over.met);
            }
            Error::Full => Code::STORAGE_FULL,
            Error::TooNew { .. } => Code::UPGRADE_NEEDED,
            Error::Damaged(_) | Error::Misconfigured(_) => {
                tracing::error!(%error, "a request failed");
                Code::JOURNAL_UNREADABLE
            }
        };
        Self::new(code, error.to_string())
    }
}

impl From<everturn_secrets::Error> for Problem {
    fn from(error: everturn_secrets::Error) -> Self {
        use everturn_secrets::Error::{
            BadToken, Damaged, Invalid, Journal, KeyNotLost, NoKey, NotFound, UnknownKey, WrongKey,
        };
        let code = match error {
            Invalid(invalid) => return invalid.into(),
            Journal(error) => return error.into(),
            NoKey | UnknownKey(_) | WrongKey { .. } | KeyNotLost { .. } | Damaged(_) => {
                Code::SECRET_KEY_UNUSABLE
            }
            NotFound(_) => Code::SECRET_NOT_FOUND,
            BadToken => Code::UNAUTHORIZED,
        };
        Self::new(code, error.to_string())
    }
}
