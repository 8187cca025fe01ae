//! Carrying out an obligation: the one place where a processor does I/O that matters.

use std::time::Duration;

use everturn_base::{Obligation, Timestamp, obligation::Fault, retry::Backoff};
use everturn_output::{Coalescer, Throttle, TooLong};

use crate::{Attempt, Processor};

/// The runner starts an attempt for each open `O` in a stream, retries it, and settles it once.
pub trait Performs<O: Obligation>: Processor {
    /// Makes one attempt. Its `started` event is in the journal, and the lease has just been checked.
    fn perform(&self, attempt: &Attempt<Self, O>) -> impl Future<Output = Result<O::Output, Failure>> + Send;

    /// Lets several processors share one type of request. Exactly one may claim each.
    fn claims(&self, request: &O) -> bool {
        let _ = request;
        true
    }

    /// Must depend on the request alone, since another worker may ask again.
    fn terms(&self, request: &O) -> Terms {
        let _ = request;
        Terms::default()
    }

    /// Under [`Recovery::ReadBack`], asks the vendor what became of an earlier attempt.
    fn read_back(
        &self,
        attempt: &Attempt<Self, O>,
    ) -> impl Future<Output = Result<Finding<O::Output>, Failure>> + Send {
        let _ = attempt;
        async { Ok(Finding::Unknown) }
    }

    /// How [`Attempt::output`] is gathered into frames.
    fn coalescer(&self) -> impl Coalescer + use<Self, O> {
        Throttle::default()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    /// Counted from the request. After it no attempt starts, and a running one is aborted.
    pub expires_in: Duration,
    pub recovery: Recovery,
    pub backoff: Backoff,
    /// Failed attempts after which it gives up.
    pub max_failures: u32,
    /// The same, counting only those that had begun to stream output.
    pub max_failures_with_output: u32,
}

impl Default for Terms {
    fn default() -> Self {
        Self {
            expires_in: Duration::from_secs(60 * 60),
            recovery: Recovery::Uncertain,
            backoff: Backoff { first: Duration::from_millis(500), longest: Duration::from_secs(30) },
            max_failures: u32::MAX,
            max_failures_with_output: 3,
        }
    }
}

/// What to do when nobody knows whether an attempt took effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recovery {
    /// Make another attempt. For effects that are harmless to repeat.
    Repeat,
    /// Make another attempt, which the receiver knows by its key. If none succeeds, the doubt remains.
    Resend,
    /// Ask [`Performs::read_back`] first.
    ReadBack,
    /// Settle it as uncertain.
    Uncertain,
}

pub enum Finding<T> {
    /// The earlier attempt worked.
    Done(T),
    /// Another attempt is safe. For a dangerous effect, "not found" is not enough to say so, unless
    /// the vendor enforces the idempotency key: the earlier request may still be on its way.
    SafeToRepeat,
    Unknown,
}

/// Why an attempt has no result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The effect did not happen, and may work later: no sooner than `retry_after`.
    Transient { fault: Fault, retry_after: Option<Duration> },
    /// The effect did not happen, and never will.
    Permanent(Fault),
    /// The effect may have happened, as after a time-out. [`Terms::recovery`] decides what follows.
    Unknown(Fault),
    /// The receiver took the work, and its result will be appended from outside. With none by `until`, it is uncertain.
    Deferred { until: Timestamp },
}

impl Failure {
    pub fn transient(code: &str, message: impl ToString) -> Self {
        Self::Transient { fault: Fault::new(code, message), retry_after: None }
    }

    pub fn permanent(code: &str, message: impl ToString) -> Self {
        Self::Permanent(Fault::new(code, message))
    }

    pub fn unknown(code: &str, message: impl ToString) -> Self {
        Self::Unknown(Fault::new(code, message))
    }
}

impl From<TooLong> for Failure {
    fn from(error: TooLong) -> Self {
        Self::permanent("output_too_long", error)
    }
}
