//! Callers tell failures apart by these codes.

use std::time::Duration;

use everturn_sdk::{Failure, Fault};

/// GitHub answered 401. The failure is transient, because an operator can fix the credentials.
pub const UNAUTHORIZED: &str = "github_unauthorized";
/// GitHub answered 403 for a reason other than a rate limit.
pub const FORBIDDEN: &str = "github_forbidden";
/// GitHub answered 404 or 410. It also does so for things that the bot may not see.
pub const NOT_FOUND: &str = "github_not_found";
/// GitHub refused in any other way, such as with 422.
pub const REFUSED: &str = "github_refused";
/// No response came, or only a proxy's, so GitHub may still be working on the request.
pub const SILENT: &str = "github_silent";
pub const RATE_LIMITED: &str = "github_rate_limited";

// The following codes mean that nothing was sent.

/// Another call has met a rate limit.
pub const PAUSED: &str = "github_paused";
pub const DRAINING: &str = "draining";
pub const CONNECTION_CHANGED: &str = "connection_changed";
pub const CONNECTION_UNUSABLE: &str = "connection_unusable";

/// Returns whether the cause is on our side, in which case the failure does not count as an attempt at
/// GitHub.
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
    failure.fault().map_or("deferred", |fault| &fault.code)
}

pub fn wait(code: &str, message: impl ToString, pause: Duration) -> Failure {
    Failure::Transient { fault: Fault::new(code, message), retry_after: Some(pause) }
}
