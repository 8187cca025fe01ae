//! The runner's side of obligations. Here, and only here, their types are erased.

mod ledger;
mod policy;

use std::{marker::PhantomData, sync::Arc};

use everturn_base::{
    Event, Obligation, Payload, Timestamp,
    declared::EventType,
    obligation,
    obligation::{AttemptFailed, Deferred, Outcome, Settled, Started},
};
use everturn_journal::{Fence, NewEvent, Result, Stream};
use everturn_output::Tap;
use futures::future::BoxFuture;
pub(crate) use ledger::{Ledger, Open};
pub(crate) use policy::{Ending, Step, Verdict, abort_reason, after_restore, next_step, verdict};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Attempt, Failure, Finding, Performs, Processor, Recovery, Terms, key, own_event, own_settlement,
};

/// A tuple of obligations that `P` implements [`Performs`] for.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a tuple of obligations that `{P}` performs",
    note = "write `()` or `(Refund,)`, and implement `Performs<Refund>`"
)]
pub trait Obligations<P: Processor> {
    #[doc(hidden)]
    fn kinds() -> Vec<Kind<P>>;
}

macro_rules! tuples {
    ($(($($each:ident),*)),*) => {$(
        impl<P: Processor $(+ Performs<$each>)*, $($each: Obligation),*> Obligations<P> for ($($each,)*) {
            fn kinds() -> Vec<Kind<P>> {
                vec![$(Kind::of::<$each>()),*]
            }
        }
    )*};
}
tuples!((), (A), (A, B), (A, B, C), (A, B, C, D), (A, B, C, D, E), (A, B, C, D, E, F));

/// Stands for any obligation, since their events all have one shape.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Any;
// No stream holds it, so it is kept out of the event reference.
obligation!(@with Any, "any", Value, false);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    Requested,
    Started,
    AttemptFailed,
    Deferred,
    Settled,
}

pub(crate) struct Launch<P: Processor> {
    pub processor: Arc<P>,
    pub state: Arc<P::State>,
    pub stream: Stream,
    pub fence: Fence,
    pub is_leaving: Box<dyn Fn() -> bool + Send + Sync>,
    pub id: u64,
    pub incarnation: u64,
    pub open: Open,
    pub terms: Terms,
}

pub(crate) type Running = (Tap, BoxFuture<'static, Ending>);

#[doc(hidden)]
pub struct Kind<P: Processor> {
    /// By stage.
    types: [EventType; 5],
    claims: fn(&P, &Payload) -> serde_json::Result<bool>,
    terms: fn(&P, &Payload) -> serde_json::Result<Terms>,
    launch: fn(Launch<P>) -> serde_json::Result<Running>,
}

impl<P: Processor> Kind<P> {
    fn of<O: Obligation>() -> Self
    where
        P: Performs<O>,
    {
        Self {
            types: [
                EventType::of::<O>(),
                EventType::of::<Started<O>>(),
                EventType::of::<AttemptFailed<O>>(),
                EventType::of::<Deferred<O>>(),
                EventType::of::<Settled<O>>(),
            ],
            claims: |processor, request| Ok(processor.claims(&request.decode::<O>()?)),
            terms: |processor, request| Ok(processor.terms(&request.decode::<O>()?)),
            launch: launch::<P, O>,
        }
    }

    pub(crate) fn terms(&self, processor: &P, request: &Payload) -> serde_json::Result<Terms> {
        (self.terms)(processor, request)
    }

    pub(crate) fn launch(&self, launch: Launch<P>) -> serde_json::Result<Running> {
        (self.launch)(launch)
    }

    pub(crate) fn started(&self, request: u64, attempt: u32) -> Result<NewEvent> {
        self.event(Stage::Started, &Started::<Any> { request, attempt, of: PhantomData })
    }

    pub(crate) fn settled(&self, request: u64, open: &Open, outcome: Outcome<Value>) -> Result<NewEvent> {
        let event = own_settlement::<P, Any>(request, open.attempt, outcome)?;
        let event_type = self.types[Stage::Settled as usize].name.to_owned();
        Ok(NewEvent { event_type, chain: open.chain.clone(), ..event })
    }

    pub(crate) fn deferred(&self, request: u64, attempt: u32, until: Timestamp) -> Result<NewEvent> {
        let event =
            self.event(Stage::Deferred, &Deferred::<Any> { request, attempt, until, of: PhantomData })?;
        Ok(event.with_key(key(P::NAME, "deferred", None, request)))
    }

    pub(crate) fn attempt_failed(&self, failed: &AttemptFailed<Any>) -> Result<NewEvent> {
        let key = key(P::NAME, &format!("attempt-failed/{}", failed.attempt), None, failed.request);
        Ok(self.event(Stage::AttemptFailed, failed)?.with_key(key))
    }

    fn event<E: Event>(&self, stage: Stage, event: &E) -> Result<NewEvent> {
        Ok(NewEvent { event_type: self.types[stage as usize].name.to_owned(), ..own_event::<P, E>(event)? })
    }
}

pub(crate) struct Kinds<P: Processor>(Vec<Kind<P>>);

impl<P: Processor> Kinds<P> {
    pub fn of() -> Self {
        Self(P::Performs::kinds())
    }

    pub fn find(&self, event_type: &str) -> Option<(&Kind<P>, Stage)> {
        self.0.iter().find_map(|kind| {
            let stages =
                [Stage::Requested, Stage::Started, Stage::AttemptFailed, Stage::Deferred, Stage::Settled];
            Some((kind, stages[kind.types.iter().position(|known| known.name == event_type)?]))
        })
    }

    pub fn types(&self) -> Vec<EventType> {
        self.0.iter().flat_map(|kind| kind.types).collect()
    }

    /// Changes when the set does, so that a checkpoint from before cannot hide open requests.
    pub fn signature(&self) -> Vec<String> {
        self.0.iter().map(|kind| kind.types[0].name.to_owned()).collect()
    }
}

fn launch<P: Performs<O>, O: Obligation>(launch: Launch<P>) -> serde_json::Result<Running> {
    let Launch { processor, state, stream, fence, is_leaving, id, incarnation, open, terms } = launch;
    let live = stream.live(id, open.attempt);
    let output = Tap::new(stream.journal().host(), live, Some(fence.lease.clone()), processor.coalescer());
    let era = stream.journal().layout().era;
    let attempt = Attempt {
        era: open.lineage.map_or(era, |lineage| lineage.era),
        request: open.request.decode::<O>()?,
        state,
        id,
        number: open.attempt,
        failures_with_output: open.failures_with_output,
        expires_at: open.expires_at(&terms),
        output: output.clone(),
        stream,
        incarnation,
        fence,
        is_leaving,
    };
    let must_read_back = (open.is_in_doubt || open.predates(era)) && terms.recovery == Recovery::ReadBack;
    let working = async move {
        let ending = attempt_once(&*processor, &attempt, must_read_back).await;
        // Before the publisher has its turn, so that a reply which came whole needs no frame.
        attempt.output.close();
        ending
    };
    Ok((output, Box::pin(working)))
}

async fn attempt_once<P: Performs<O>, O: Obligation>(
    processor: &P,
    attempt: &Attempt<P, O>,
    must_read_back: bool,
) -> Ending {
    let succeeded = |output: O::Output| match serde_json::to_value(output) {
        Ok(output) => Ending::Succeeded(output),
        Err(error) => Ending::Uncertain(obligation::Fault::new("result_unstorable", error)),
    };
    if must_read_back {
        attempt.may_act().await;
        match processor.read_back(attempt).await {
            Ok(Finding::Done(output)) => return succeeded(output),
            Ok(Finding::SafeToRepeat) => {}
            Ok(Finding::Unknown) => {
                return Ending::Uncertain(obligation::Fault::new(
                    "outcome_unknown",
                    "reading back did not show what happened",
                ));
            }
            Err(Failure::Permanent(fault)) => return Ending::Uncertain(fault),
            Err(Failure::Deferred { until }) => return Ending::Deferred(until),
            Err(Failure::Transient { fault, retry_after }) => {
                return Ending::Retry { fault, retry_after, is_in_doubt: true };
            }
            Err(Failure::Unknown(fault)) => {
                return Ending::Retry { fault, retry_after: None, is_in_doubt: true };
            }
        }
    }
    attempt.may_act().await;
    match processor.perform(attempt).await {
        Ok(output) => succeeded(output),
        Err(Failure::Transient { fault, retry_after }) => {
            Ending::Retry { fault, retry_after, is_in_doubt: false }
        }
        Err(Failure::Unknown(fault)) => Ending::Retry { fault, retry_after: None, is_in_doubt: true },
        Err(Failure::Permanent(fault)) => Ending::Failed(fault),
        Err(Failure::Deferred { until }) => Ending::Deferred(until),
    }
}

impl Open {
    pub fn expires_at(&self, terms: &Terms) -> Timestamp {
        self.requested_at + terms.expires_in
    }
}
