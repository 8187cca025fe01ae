//! Lets an attempt say what it knows about its effect.

use std::time::Duration;

use everturn_base::{Invalid, Timestamp, obligation::Fault};
use everturn_journal::{Error, TooLong};

const JOURNAL_UNUSABLE: &str = "journal_unusable";
const OUTPUT_TOO_LONG: &str = "output_too_long";
const DEFINITION_UNREADABLE: &str = "definition_unreadable";
const INVALID_INPUT: &str = "invalid_input";

/// Why an attempt has no result.
///
/// The variant tells the runner whether the effect happened. Return `Transient` or `Permanent` only if you
/// know that it did not.
///
/// An error of the SDK's own, such as `storage_full`, is always `Unknown`, because your code may have acted
/// before it made the call that failed. Another attempt would meet the same error, so none is made, except
/// that [`Recovery::ReadBack`](crate::Recovery::ReadBack) gets one to read back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The effect did not happen, and another attempt may work.
    Transient {
        /// What went wrong.
        fault: Fault,
        /// The next attempt waits at least this long.
        retry_after: Option<Duration>,
    },
    /// The effect did not happen, and never will.
    Permanent(Fault),
    /// The effect may have happened, as after a time-out. [`Terms::recovery`](crate::Terms::recovery) decides what follows.
    Unknown(Fault),
    /// The receiver has accepted the work, and will append its result from outside.
    Deferred {
        /// If no result has come by then, the outcome is uncertain.
        until: Timestamp,
    },
}

impl Failure {
    /// The code of the error that the SDK returns when the installation's storage is full, or the project's.
    pub const STORAGE_FULL: &str = "storage_full";

    /// The code of the error that the SDK returns when only a newer build can read something. The request is
    /// tried again until it expires, however few failures its terms allow.
    pub const NEWER_BUILD_NEEDED: &str = "newer_build_needed";

    /// The code of a transient failure with which an attempt ends because its request must wait for a person. It does not
    /// count against [`Terms::max_failures`](crate::Terms::max_failures), so [hold](crate::Plan::hold) the request meanwhile.
    pub const PARKED: &str = "call_parked";

    /// Says that the effect did not happen, and that another attempt may work.
    pub fn transient(code: &str, message: impl ToString) -> Self {
        Self::Transient { fault: Fault::new(code, message), retry_after: None }
    }

    /// Says that the effect did not happen, and never will.
    pub fn permanent(code: &str, message: impl ToString) -> Self {
        Self::Permanent(Fault::new(code, message))
    }

    /// Says that the effect may have happened.
    pub fn unknown(code: &str, message: impl ToString) -> Self {
        Self::Unknown(Fault::new(code, message))
    }

    /// Marks an error as having come before your code acted, so the effect surely did not happen. An error of the
    /// SDK's own becomes permanent, and any other unknown one becomes transient.
    ///
    /// ```
    /// # use everturn_processor::{Attempt, Blob, Failure, Processor};
    /// # async fn pay() -> Result<(), Failure> { Ok(()) }
    /// # async fn perform<P: Processor>(attempt: &Attempt<P, Blob>) -> Result<(), Failure> {
    /// // If the invoice cannot be read, nothing was paid, so the request fails and is not uncertain.
    /// let invoice = attempt.blob(&attempt.request).await.map_err(Failure::before_effect)?;
    /// pay().await
    /// # }
    /// ```
    #[must_use]
    pub fn before_effect(self) -> Self {
        let is_lasting = self.is_from_sdk();
        match self {
            Self::Unknown(fault) if is_lasting => Self::Permanent(fault),
            Self::Unknown(fault) => Self::Transient { fault, retry_after: None },
            known => known,
        }
    }

    /// Marks an error as having come after your code acted, so that it cannot claim that nothing happened.
    #[must_use]
    pub fn after_effect(self) -> Self {
        match self {
            Self::Transient { fault, .. } | Self::Permanent(fault) => Self::Unknown(fault),
            other => other,
        }
    }

    /// Makes an error of the SDK's own transient, for repeatable work that should wait until an operator has
    /// mended the cause. Any other failure stays as it is.
    #[must_use]
    pub fn wait_for_repair(self) -> Self {
        let is_lasting = self.is_from_sdk();
        match self {
            Self::Unknown(fault) if is_lasting => Self::Transient { fault, retry_after: None },
            other => other,
        }
    }

    /// Returns whether this is an error of the SDK's own, which another attempt would meet again.
    pub fn is_from_sdk(&self) -> bool {
        let codes =
            [Self::STORAGE_FULL, JOURNAL_UNUSABLE, OUTPUT_TOO_LONG, DEFINITION_UNREADABLE, INVALID_INPUT];
        matches!(self, Self::Unknown(fault) if codes.contains(&fault.code.as_str()))
    }

    /// Returns the code and the message. Deferred work has none.
    pub fn fault(&self) -> Option<&Fault> {
        match self {
            Self::Transient { fault, .. } | Self::Permanent(fault) | Self::Unknown(fault) => Some(fault),
            Self::Deferred { .. } => None,
        }
    }

    /// Returns the code and the message for changing, for example to take a secret out.
    pub fn fault_mut(&mut self) -> Option<&mut Fault> {
        match self {
            Self::Transient { fault, .. } | Self::Permanent(fault) | Self::Unknown(fault) => Some(fault),
            Self::Deferred { .. } => None,
        }
    }

    /// Returns whether the fault has this code.
    pub fn has_code(&self, code: &str) -> bool {
        self.fault().is_some_and(|fault| fault.code == code)
    }

    pub(crate) fn missing_revision(name: &str, revision: u64) -> Self {
        Self::unknown(DEFINITION_UNREADABLE, format!("{name} has no revision {revision}"))
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.fault().map_or("the work was accepted, and is not done yet", |fault| &fault.message))
    }
}

impl std::error::Error for Failure {}

impl From<TooLong> for Failure {
    fn from(error: TooLong) -> Self {
        Self::unknown(OUTPUT_TOO_LONG, error)
    }
}

impl From<Invalid> for Failure {
    fn from(error: Invalid) -> Self {
        Self::unknown(INVALID_INPUT, error)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Invalid(invalid) => invalid.into(),
            Error::Full | Error::OverLimit(_) => Self::unknown(Self::STORAGE_FULL, error),
            Error::Unavailable(_) => Self::unknown("journal_unavailable", error),
            Error::TooNew(_) => Self::unknown(Self::NEWER_BUILD_NEEDED, error),
            _ => Self::unknown(JOURNAL_UNUSABLE, error),
        }
    }
}
