//! Work that a stream owes: one request, one [`Started`] an attempt, and exactly one [`Settled`].

use std::marker::PhantomData;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{Event, Timestamp};

/// An event that requests work. Its offset identifies that work. Declare one with [`obligation!`](crate::obligation!).
pub trait Obligation: Event {
    /// The result of work that has succeeded.
    type Output: Serialize + DeserializeOwned + JsonSchema + Clone + Send + Sync + 'static;
    /// The request's name as a type, by which a tuple of obligations is searched.
    #[doc(hidden)]
    type Name;

    /// The type of its [`Started`] event.
    const STARTED: &'static str;
    /// The type of its [`AttemptFailed`] event.
    const ATTEMPT_FAILED: &'static str;
    /// The type of its [`Deferred`] event.
    const DEFERRED: &'static str;
    /// The type of its [`Settled`] event.
    const SETTLED: &'static str;
}

/// Names an obligation and its result: `obligation!(Refund = "shop/refund" => Receipt)`.
///
/// Its event types end in `-requested`, `-started`, `-attempt-failed`, `-deferred` and `-settled`.
/// Add `, public` if clients may append the request.
#[macro_export]
macro_rules! obligation {
    ($request:ty = $name:literal => $output:ty) => {
        $crate::obligation!(@with $request, $name, $output, false);
        $crate::declared::submit!($crate::declared::Declaration::obligation::<$request>());
    };
    ($request:ty = $name:literal => $output:ty, public) => {
        $crate::obligation!(@with $request, $name, $output, true);
        $crate::declared::submit!($crate::declared::Declaration::obligation::<$request>());
    };
    (@with $request:ty, $name:literal, $output:ty, $public:literal) => {
        impl $crate::Event for $request {
            const TYPE: &'static str = concat!($name, "-requested");
            const PUBLIC: bool = $public;
        }

        impl $crate::Obligation for $request {
            type Output = $output;
            type Name = $crate::type_name!($name);

            const STARTED: &'static str = concat!($name, "-started");
            const ATTEMPT_FAILED: &'static str = concat!($name, "-attempt-failed");
            const DEFERRED: &'static str = concat!($name, "-deferred");
            const SETTLED: &'static str = concat!($name, "-settled");
        }
    };
}

/// An attempt is about to act. With no later event, nobody knows whether it did.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Started<O> {
    /// The offset of the request.
    pub request: u64,
    /// Counts from 1.
    pub attempt: u32,
    /// It ties the event to its obligation, and is not stored.
    #[serde(skip)]
    #[schemars(skip)]
    pub of: PhantomData<O>,
}

/// An attempt failed, and another will follow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AttemptFailed<O> {
    /// The offset of the request.
    pub request: u64,
    /// Which attempt it was, counted from 1.
    pub attempt: u32,
    /// Why it failed.
    pub error: Fault,
    /// The next attempt starts no sooner than this.
    pub retry_at: Timestamp,
    /// The attempt had streamed some output.
    pub had_output: bool,
    /// The effect may have happened all the same.
    pub in_doubt: bool,
    /// It ties the event to its obligation, and is not stored.
    #[serde(skip)]
    #[schemars(skip)]
    pub of: PhantomData<O>,
}

/// An attempt handed the work to somebody who will settle it. No other attempt follows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Deferred<O> {
    /// The offset of the request.
    pub request: u64,
    /// Which attempt it was, counted from 1.
    pub attempt: u32,
    /// With no word by then, its outcome is uncertain.
    pub until: Timestamp,
    /// It ties the event to its obligation, and is not stored.
    #[serde(skip)]
    #[schemars(skip)]
    pub of: PhantomData<O>,
}

/// The one outcome of a request.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(bound = "")]
pub struct Settled<O: Obligation> {
    /// The offset of the request.
    pub request: u64,
    /// The last attempt that started, or 0.
    pub attempt: u32,
    /// How the work ended.
    pub outcome: Outcome<O::Output>,
}

/// How a request ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome<T> {
    /// The work was done, with this result.
    Succeeded(T),
    /// The work failed.
    Failed(Fault),
    /// `output` is what the last attempt had streamed.
    Cancelled {
        /// The text that the last attempt had streamed.
        output: String,
    },
    /// Its time ran out before an attempt succeeded.
    Expired {
        /// Why the last attempt failed, if one did.
        last_error: Option<Fault>,
    },
    /// Nobody can know whether the effect happened.
    Uncertain(Fault),
}

impl<T> Outcome<T> {
    /// Converts the result of a success, and keeps any other outcome.
    pub fn map<U>(self, change: impl FnOnce(T) -> U) -> Outcome<U> {
        match self {
            Self::Succeeded(output) => Outcome::Succeeded(change(output)),
            Self::Failed(fault) => Outcome::Failed(fault),
            Self::Cancelled { output } => Outcome::Cancelled { output },
            Self::Expired { last_error } => Outcome::Expired { last_error },
            Self::Uncertain(fault) => Outcome::Uncertain(fault),
        }
    }
}

/// What went wrong: a stable code for programs, and a message for people.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Fault {
    /// A name that programs can match, such as `bank_refused`.
    pub code: String,
    /// An explanation for people.
    pub message: String,
}

impl Fault {
    /// Makes a fault from its code and its message.
    pub fn new(code: &str, message: impl ToString) -> Self {
        Self { code: code.to_owned(), message: message.to_string() }
    }

    /// Why dangerous work that was open in a backup is uncertain.
    pub fn restored() -> Self {
        Self::new("restored", "the journal was restored from a backup, and this may have been done since")
    }
}

impl<O: Obligation> Event for Started<O> {
    const TYPE: &'static str = O::STARTED;
}

impl<O: Obligation> Event for AttemptFailed<O> {
    const TYPE: &'static str = O::ATTEMPT_FAILED;
}

impl<O: Obligation> Event for Deferred<O> {
    const TYPE: &'static str = O::DEFERRED;
}

impl<O: Obligation> Event for Settled<O> {
    const TYPE: &'static str = O::SETTLED;
}
