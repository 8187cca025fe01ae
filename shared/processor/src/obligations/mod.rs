//! Implements the runner's side of obligations. Here, and only here, their types are erased.

mod ledger;
mod policy;
mod tuples;

use std::{collections::BTreeSet, marker::PhantomData, sync::Arc};

use everturn_base::{
    Event, EventSet, Incarnation, Obligation, Payload, Timestamp,
    declared::EventType,
    obligation,
    obligation::{AttemptFailed, Deferred, Outcome, Settled, Started},
    system::{Removed, Resumed},
};
use everturn_journal::{Fence, NewEvent, Result, Stream, Tap};
use futures::future::BoxFuture;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::{
    Attempt, Consumed, Failure, Finding, Performs, Processor, Recovery, Terms,
    attempt::{Epilogue, open_for_attempt},
    key, own_event, own_settlement,
    slot::Slot,
};

pub(crate) use ledger::{Ledger, NOT_BEGUN, Open};
pub(crate) use policy::{Ending, Step, Verdict, abort_reason, after_restore, next_step, verdict};
pub use tuples::{Lists, Obligations};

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
    pub incarnation: Incarnation,
    pub open: Open,
    pub terms: Terms,
    pub slot: Slot,
}

pub(crate) type Running = (Tap, Epilogue, BoxFuture<'static, Ending>);

#[doc(hidden)]
pub struct Kind<P: Processor> {
    /// These are indexed by [`Stage`].
    types: [EventType; 5],
    claims: fn(&P, &Payload) -> serde_json::Result<bool>,
    needs: fn(&P, &Payload) -> serde_json::Result<Option<String>>,
    terms: fn(&P, &Payload) -> serde_json::Result<Terms>,
    launch: fn(Launch<P>) -> serde_json::Result<Running>,
}

impl<P: Processor> Kind<P> {
    pub(super) fn of<O: Obligation>() -> Self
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
            needs: |processor, request| Ok(processor.needs(&request.decode::<O>()?)),
            terms: |processor, request| Ok(processor.terms(&request.decode::<O>()?)),
            launch: launch::<P, O>,
        }
    }

    pub(crate) fn claims(&self, processor: &P, request: &Payload) -> serde_json::Result<bool> {
        (self.claims)(processor, request)
    }

    pub(crate) fn needs(&self, processor: &P, request: &Payload) -> serde_json::Result<Option<String>> {
        (self.needs)(processor, request)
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

    /// Returns the types that the processor is woken for, in alphabetical order.
    pub fn waking_types(&self) -> Vec<&'static str> {
        let declared = [Consumed::<P>::types(), self.types()].concat().into_iter().map(|event| event.name);
        let types = declared.chain([Removed::TYPE, Resumed::TYPE]).chain(P::BIRTH);
        BTreeSet::from_iter(types).into_iter().collect()
    }

    /// Describes what a fold takes in, so that no checkpoint from a build that took in less is used.
    pub fn signature(&self) -> String {
        let names = |types: Vec<EventType>| Vec::from_iter(types.iter().map(|event| event.name)).join(",");
        let contract = format!("{};{};{:?}", names(Consumed::<P>::types()), names(self.types()), P::BIRTH);
        hex::encode(&Sha256::digest(contract)[..8])
    }
}

fn launch<P: Performs<O>, O: Obligation>(launch: Launch<P>) -> serde_json::Result<Running> {
    let Launch { processor, state, stream, fence, is_leaving, id, incarnation, open, terms, slot } = launch;
    let live = stream.live(id, open.attempt);
    let output = Tap::new(stream.journal().host(), live, Some(fence.lease.clone()), processor.coalescer());
    let era = stream.journal().layout().era;
    let epilogue = Epilogue::default();
    let attempt = Attempt {
        era: open.lineage.map_or(era.get(), |lineage| lineage.era),
        request: processor.amend(&state, id, open.request.decode::<O>()?),
        state,
        id,
        number: open.attempt,
        failures_with_output: open.failures_with_output,
        expires_at: open.expires_at(&terms),
        requested_at: open.requested_at,
        output: output.clone(),
        own: open_for_attempt(&stream, incarnation, &fence, id, open.lineage),
        predates_restore: open.predates(era),
        fence,
        is_leaving,
        epilogue: epilogue.clone(),
        held: Default::default(),
        slot,
    };
    let must_read_back = (open.is_in_doubt || open.predates(era)) && terms.recovery == Recovery::ReadBack;
    let working = async move {
        let ending = attempt_once(&*processor, &attempt, terms.recovery, must_read_back).await;
        // The output is closed before the publisher has its turn, so that a reply which came whole needs no frame.
        attempt.output.close();
        ending
    };
    Ok((output, epilogue, Box::pin(working)))
}

async fn attempt_once<P: Performs<O>, O: Obligation>(
    processor: &P,
    attempt: &Attempt<P, O>,
    recovery: Recovery,
    must_read_back: bool,
) -> Ending {
    let succeeded = |output: O::Output| match serde_json::to_value(output) {
        Ok(output) => Ending::Succeeded(output),
        Err(error) => Ending::Uncertain(obligation::Fault::new("result_unstorable", error)),
    };
    if must_read_back {
        attempt.may_act().await;
        match processor.read_back(attempt).await.map_err(Failure::before_effect) {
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
    let performed = processor.perform(attempt).await;
    // Another attempt would meet the SDK's error again, but reading back once can still show what happened.
    let may_read_back = recovery == Recovery::ReadBack && !must_read_back;
    let is_final = !may_read_back && performed.as_ref().is_err_and(Failure::is_from_sdk);
    match performed {
        Ok(output) => succeeded(output),
        Err(Failure::Unknown(fault)) if is_final && recovery == Recovery::Repeat => Ending::Failed(fault),
        Err(Failure::Unknown(fault)) if is_final => Ending::Uncertain(fault),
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
