//! Folds the open obligations of one stream, beside the processor's own state.

use std::collections::BTreeMap;

use everturn_base::{
    Author, Era, Hop, Lineage, Payload, Skip, StoredEvent, Timestamp, TraceContext,
    obligation::{AttemptFailed, Deferred, Fault, Started},
};
use serde::{Deserialize, Serialize};

use super::{Any, Kinds, Stage};
use crate::Processor;

/// The code of an attempt that the runner ended while it was still waiting its turn. That is not counted as a failure.
pub(crate) const NOT_BEGUN: &str = "not_begun";

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Ledger(pub BTreeMap<u64, Open>);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Open {
    pub request_type: String,
    pub request: Payload,
    pub requested_at: Timestamp,
    pub trace: Option<TraceContext>,
    /// The settlement carries this chain on, so that a cycle through an obligation is still seen.
    pub chain: Vec<Hop>,
    pub lineage: Option<Lineage>,
    /// This is the number of the last attempt that started, or 0.
    pub attempt: u32,
    pub first_started_at: Option<Timestamp>,
    /// This is set until that attempt is known to have failed.
    pub started_at: Option<Timestamp>,
    /// An attempt before that may have taken effect.
    pub is_in_doubt: bool,
    /// This counts the attempts that were followed by another, with no record of how they ended.
    pub lost: u32,
    pub failures: u32,
    pub failures_with_output: u32,
    pub retry_at: Timestamp,
    pub last_error: Option<Fault>,
    pub deferred_until: Option<Timestamp>,
}

impl Open {
    /// Returns whether the request predates a restore. If so, it may have been carried out after the backup was
    /// taken, whatever the journal shows of it.
    pub fn predates(&self, era: Era) -> bool {
        self.lineage.is_some_and(|lineage| lineage.caused_in() < era)
    }
}

#[derive(Deserialize)]
struct About {
    request: u64,
}

impl Ledger {
    pub fn apply<P: Processor>(
        &mut self,
        processor: &P,
        kinds: &Kinds<P>,
        event: &StoredEvent,
    ) -> Result<(), Skip> {
        let Some((kind, stage)) = kinds.find(&event.event_type) else { return Ok(()) };
        if event.author == Author::Client && !kind.types[stage as usize].is_public {
            return Err(Skip::because("a client appended it, and it is not public"));
        }
        let malformed = |error| Skip::because(format!("it is malformed: {error}"));
        if stage == Stage::Requested {
            if event.lineage.is_imported || !(kind.claims)(processor, &event.payload).map_err(malformed)? {
                return Ok(());
            }
            let open = Open {
                request_type: event.event_type.clone(),
                request: event.payload.clone(),
                requested_at: event.time,
                trace: event.trace.clone(),
                chain: event.chain.clone(),
                lineage: Some(event.lineage),
                ..Open::default()
            };
            self.0.insert(event.offset, open);
            return Ok(());
        }
        let About { request } = event.payload.decode().map_err(malformed)?;
        let Some(open) = self.0.get_mut(&request).filter(|open| open.request_type == kind.types[0].name)
        else {
            return Ok(());
        };
        match stage {
            Stage::Started => {
                open.attempt = event.payload.decode::<Started<Any>>().map_err(malformed)?.attempt;
                open.first_started_at.get_or_insert(event.time);
                if open.started_at.replace(event.time).is_some() {
                    open.lost += 1;
                    open.is_in_doubt = true;
                }
            }
            Stage::AttemptFailed => {
                let failed: AttemptFailed<Any> = event.payload.decode().map_err(malformed)?;
                if failed.attempt == open.attempt && open.started_at.take().is_some() {
                    open.failures +=
                        u32::from(![NOT_BEGUN, crate::Failure::PARKED].contains(&failed.error.code.as_str()));
                    open.failures_with_output += u32::from(failed.had_output);
                    open.is_in_doubt = failed.in_doubt;
                    open.retry_at = failed.retry_at;
                    open.last_error = Some(failed.error);
                }
            }
            Stage::Deferred => {
                open.deferred_until = Some(event.payload.decode::<Deferred<Any>>().map_err(malformed)?.until);
                open.started_at = None;
            }
            Stage::Requested | Stage::Settled => {
                self.0.remove(&request);
            }
        }
        Ok(())
    }
}
