//! Carrying out an obligation is the one place where a processor does I/O that matters.

use std::time::Duration;

use everturn_base::{Obligation, retry::Backoff};
use everturn_journal::{Coalescer, Throttle};

use crate::{Attempt, Failure, Lists, Processor};

/// Carries out the obligation `O`, which must also be listed in [`Processor::Performs`].
///
/// For each open request in a stream, the runner commits a [`Started`](crate::Started) event, checks its
/// lease, and calls [`Performs::perform`]. It tries again as the [`Failure`] and the [`Terms`] allow, and in
/// the end commits exactly one [`Settled`](crate::Settled) event.
pub trait Performs<O: Obligation>: Processor<Performs: Lists<O>> {
    /// Makes one attempt. Its `started` event is in the journal, and the lease has just been checked.
    fn perform(&self, attempt: &Attempt<Self, O>) -> impl Future<Output = Result<O::Output, Failure>> + Send;

    /// Lets several processors share one type of request. Exactly one may claim each.
    fn claims(&self, request: &O) -> bool {
        let _ = request;
        true
    }

    /// Names the [feature](Processor::features) that a request needs. If this build lacks it and another
    /// running build has it, the request waits for that build. Otherwise it is performed here.
    fn needs(&self, request: &O) -> Option<String> {
        let _ = request;
        None
    }

    /// Returns the request as an attempt is to carry it out, for requests that later events can change. `id` is its offset.
    fn amend(&self, state: &Self::State, id: u64, request: O) -> O {
        let _ = (state, id);
        request
    }

    /// Returns a request's terms. They must depend on the request alone, since another worker may ask again.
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

    /// Decides how [`Attempt::output`] is gathered into frames.
    fn coalescer(&self) -> impl Coalescer + use<Self, O> {
        Throttle::default()
    }
}

/// How long the runner tries to carry out a request, and what it does when an outcome is unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    /// After this time from the request, no attempt starts and a running one is aborted. The default is an hour.
    pub expires_in: Duration,
    /// What follows when nobody knows whether an attempt took effect. The default is [`Recovery::Uncertain`].
    pub recovery: Recovery,
    /// The pauses between attempts. By default they grow from 0.5 to 30 seconds.
    pub backoff: Backoff,
    /// The runner gives up after this many failed attempts. By default only the expiry ends them.
    pub max_failures: u32,
    /// It also gives up after this many that had begun to stream output. The default is 3.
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
    /// Make another attempt. Use it for effects that are harmless to repeat.
    Repeat,
    /// Make another attempt, which the receiver knows by its key. If none succeeds, the outcome is uncertain.
    Resend,
    /// Ask [`Performs::read_back`] first.
    ReadBack,
    /// Settle it as uncertain.
    Uncertain,
}

/// What [`Performs::read_back`] learnt about an earlier attempt.
pub enum Finding<T> {
    /// The earlier attempt worked.
    Done(T),
    /// Another attempt is safe. For a dangerous effect, "not found" is not enough to say so, unless
    /// the vendor enforces the idempotency key: the earlier request may still be on its way.
    SafeToRepeat,
    /// The vendor cannot say, so the request is settled as uncertain.
    Unknown,
}
