//! Decides what becomes of an obligation, in pure functions of its record and its terms.

use std::{marker::PhantomData, time::Duration};

use everturn_base::{
    Timestamp, limits,
    obligation::{AttemptFailed, Fault, Outcome},
};
use everturn_fleet::Waiting;
use serde_json::Value;

use super::{Any, Open};
use crate::{Failure, Recovery, Terms};

pub(crate) enum Step {
    Start,
    Wait(Timestamp, Waiting),
    Settle(Outcome<Value>),
    /// The request is settled as cancelled, with whatever an orphaned attempt had streamed.
    Cancel,
}

/// How an attempt in this process ended.
pub(crate) enum Ending {
    Succeeded(Value),
    Failed(Fault),
    Uncertain(Fault),
    Retry { fault: Fault, retry_after: Option<Duration>, is_in_doubt: bool },
    Deferred(Timestamp),
    Panicked,
}

pub(crate) enum Verdict {
    Settle(Outcome<Value>),
    TryAgain(AttemptFailed<Any>),
    Defer(Timestamp),
}

/// Returns the outcome that an obligation from before a restore must have at once, if any.
pub(crate) fn after_restore(open: &Open, terms: &Terms, now: Timestamp) -> Option<Outcome<Value>> {
    let is_unknowable = match terms.recovery {
        Recovery::Uncertain => true,
        Recovery::ReadBack | Recovery::Resend => now >= open.expires_at(terms),
        Recovery::Repeat => false,
    };
    is_unknowable.then(|| Outcome::Uncertain(Fault::restored()))
}

/// Returns the next step for an obligation with no attempt running here. If the journal shows one open, its worker
/// is gone.
pub(crate) fn next_step(
    open: &Open,
    terms: &Terms,
    now: Timestamp,
    is_cancelled: bool,
    is_held: bool,
) -> Step {
    match open.deferred_until {
        Some(_) if is_cancelled && terms.recovery == Recovery::Repeat => return Step::Cancel,
        Some(until) if now < until => return Step::Wait(until, Waiting::Held),
        Some(_) => {
            let fault =
                Fault::new("not_reported", "the work was accepted, and its outcome was never reported");
            return Step::Settle(Outcome::Uncertain(fault));
        }
        None => {}
    }
    let expires_at = open.expires_at(terms);
    let lost = open.lost + u32::from(open.started_at.is_some());
    let is_over = is_cancelled || now >= expires_at || lost >= limits::LOST_ATTEMPTS;
    let is_in_doubt = open.is_in_doubt || open.started_at.is_some();
    if is_in_doubt
        && (terms.recovery == Recovery::Uncertain || (terms.recovery != Recovery::Repeat && is_over))
    {
        let lost = || Fault::new("worker_lost", "the worker stopped while the attempt was under way");
        let fault = open.last_error.clone().filter(|_| open.started_at.is_none()).unwrap_or_else(lost);
        return Step::Settle(Outcome::Uncertain(fault));
    }
    // The first losses may be bad luck. After them, pauses keep a poisonous request from taking its neighbours along.
    let not_before = match open.started_at {
        Some(started_at) if lost > 2 => started_at + terms.backoff.delay(lost - 2),
        Some(_) => now,
        None => open.retry_at,
    };
    if is_cancelled {
        Step::Cancel
    } else if now >= expires_at {
        Step::Settle(Outcome::Expired { last_error: open.last_error.clone() })
    } else if lost >= limits::LOST_ATTEMPTS {
        Step::Settle(Outcome::Failed(Fault::new(
            "crash_loop",
            format!("{lost} attempts ended with their worker or in a panic"),
        )))
    } else if is_held {
        Step::Wait(expires_at, Waiting::Held)
    } else if now < not_before {
        Step::Wait(not_before.min(expires_at), Waiting::Retry)
    } else {
        Step::Start
    }
}

/// Returns the outcome with which to abort an attempt that is running here, if any.
pub(crate) fn abort_reason(
    open: &Open,
    terms: &Terms,
    now: Timestamp,
    is_cancelled: bool,
    output: impl FnOnce() -> String,
) -> Option<Outcome<Value>> {
    let is_expired = now >= open.expires_at(terms);
    match terms.recovery {
        Recovery::Repeat if is_cancelled => Some(Outcome::Cancelled { output: output() }),
        Recovery::Repeat if is_expired => Some(Outcome::Expired { last_error: open.last_error.clone() }),
        _ => is_expired
            .then(|| Outcome::Uncertain(Fault::new("expired", "it expired while an attempt was under way"))),
    }
}

/// Returns what to record for an attempt. After a panic nothing is recorded, so the attempt counts as lost, like a
/// crash.
pub(crate) fn verdict(
    id: u64,
    open: &Open,
    terms: &Terms,
    ending: Ending,
    had_output: bool,
    now: Timestamp,
    pause: Duration,
) -> Option<Verdict> {
    // A refusal of the second sending says nothing about the first.
    let stays_in_doubt = terms.recovery == Recovery::Resend && open.is_in_doubt;
    let (error, retry_after, in_doubt) = match ending {
        Ending::Panicked => return None,
        Ending::Deferred(until) => return Some(Verdict::Defer(until)),
        Ending::Succeeded(output) => return Some(Verdict::Settle(Outcome::Succeeded(output))),
        Ending::Failed(fault) if stays_in_doubt => return Some(Verdict::Settle(Outcome::Uncertain(fault))),
        Ending::Failed(fault) => return Some(Verdict::Settle(Outcome::Failed(fault))),
        Ending::Uncertain(fault) => return Some(Verdict::Settle(Outcome::Uncertain(fault))),
        Ending::Retry { fault, retry_after, is_in_doubt } => {
            (fault, retry_after, is_in_doubt || stays_in_doubt)
        }
    };
    let retry_at = now + pause.max(retry_after.unwrap_or_default());
    let is_last = retry_at >= open.expires_at(terms)
        || (open.failures + 1 >= terms.max_failures
            && ![Failure::NEWER_BUILD_NEEDED, Failure::PARKED].contains(&error.code.as_str()))
        || (had_output && open.failures_with_output + 1 >= terms.max_failures_with_output);
    Some(match terms.recovery {
        Recovery::Uncertain if in_doubt => Verdict::Settle(Outcome::Uncertain(error)),
        Recovery::ReadBack | Recovery::Resend if in_doubt && is_last => {
            Verdict::Settle(Outcome::Uncertain(error))
        }
        _ if is_last => Verdict::Settle(Outcome::Failed(error)),
        _ => {
            let attempt = open.attempt;
            Verdict::TryAgain(AttemptFailed {
                request: id,
                attempt,
                error,
                retry_at,
                had_output,
                in_doubt,
                of: PhantomData,
            })
        }
    })
}
