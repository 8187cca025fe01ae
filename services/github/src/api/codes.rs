//! The codes of the failures that callers tell apart.

use std::time::Duration;

use everturn_processor::{Failure, Fault};

/// 401. An operator can mend the credentials, so it is transient.
pub const UNAUTHORIZED: &str = "github_unauthorized";
/// 403, and no rate limit.
pub const FORBIDDEN: &str = "github_forbidden";
/// 404 or 410. GitHub also says so of what the bot may not see.
pub const NOT_FOUND: &str = "github_not_found";
/// Any other refusal, such as 422.
pub const REFUSED: &str = "github_refused";
/// No answer, or only a proxy's: the request may still be at work.
pub const SILENT: &str = "github_silent";
pub const RATE_LIMITED: &str = "github_rate_limited";

// With these, nothing was sent.

/// Another call has met a rate limit.
pub const PAUSED: &str = "github_paused";
pub const DRAINING: &str = "draining";
pub const CONNECTION_CHANGED: &str = "connection_changed";
pub const CONNECTION_UNUSABLE: &str = "connection_unusable";

/// The cause is on this side, so the failure is no attempt at GitHub.
pub fn is_unsent(code: &str) -> bool {
    [
        PAUSED,
        DRAINING,
        CONNECTION_CHANGED,
        CONNECTION_UNUSABLE,
        "credentials_unreadable",
        "journal_unavailable",
    ]
    .contains(&code)
}

pub fn of(failure: &Failure) -> &str {
    match failure {
        Failure::Transient { fault, .. } | Failure::Permanent(fault) | Failure::Unknown(fault) => &fault.code,
        Failure::Deferred { .. } => "deferred",
    }
}

pub fn wait(code: &str, message: impl ToString, pause: Duration) -> Failure {
    Failure::Transient { fault: Fault::new(code, message), retry_after: Some(pause) }
}
