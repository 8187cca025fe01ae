//! What waits on a router's stream.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use bytes::Bytes;
use everturn_base::limits;
use everturn_contracts::hook::{HookEvent, OpenThread, Opening, Received};
use everturn_processor::{
    Attempt, Backoff, Blob, Effects, Failure, Plan, Processor, Recorded, Recovery, Reducer, Settled, Skip,
    Terms,
};
use serde::{Deserialize, Serialize};

/// The terms of `hook::Received`. What a router writes is keyed, so an attempt is safe to repeat.
pub const ROUTING: Terms = Terms {
    expires_in: limits::DELIVERY_LIFE,
    recovery: Recovery::Repeat,
    backoff: Backoff { first: Duration::from_millis(500), longest: Duration::from_secs(5 * 60) },
    max_failures: u32::MAX,
    max_failures_with_output: u32::MAX,
};

const ATTEMPTS_TO_FIND: u32 = 10;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Arrivals {
    /// By offset: each one's thread, unless it opens one, and its content.
    open: BTreeMap<u64, (Option<String>, Blob)>,
    /// The content of the request that was settled last, and the offset of that settlement.
    routed: Option<(u64, Blob)>,
}

impl Reducer for Arrivals {
    type Consumes = HookEvent;

    fn reduce(&mut self, recorded: &Recorded<HookEvent>) -> Result<(), Skip> {
        self.apply(recorded.offset, &recorded.event);
        Ok(())
    }
}

impl Arrivals {
    pub fn apply(&mut self, offset: u64, event: &HookEvent) {
        match event {
            HookEvent::Received(Received { thread, content }) => {
                self.open.insert(offset, (Some(thread.clone()), content.clone()));
            }
            HookEvent::OpenThread(OpenThread::Held { content }) => {
                self.open.insert(offset, (None, content.clone()));
            }
            HookEvent::OpenThread(OpenThread::Stated { .. }) => {}
            HookEvent::Routed(Settled { request, .. }) | HookEvent::Opened(Settled { request, .. }) => {
                self.routed = self.open.remove(request).map(|(_, content)| (offset, content));
            }
        }
    }

    /// Holds each delivery until those before it in its thread are settled.
    pub fn keep_order<P: Processor>(&self, plan: &mut Plan<P>) {
        let mut busy = BTreeSet::new();
        for (id, (thread, _)) in &self.open {
            if thread.as_ref().is_some_and(|thread| !busy.insert(thread)) {
                plan.hold(*id);
            }
        }
    }

    /// Deletes the content of the request that the event at `offset` has settled, whatever its outcome.
    pub fn discard_routed<P: Processor>(&self, offset: u64, effects: &mut Effects<P>) {
        if let Some((_, content)) = self.routed.as_ref().filter(|(settled_at, _)| *settled_at == offset) {
            effects.discard(content.clone());
        }
    }
}

/// A delivery's content, as its verifier gave it.
pub async fn content<P: Processor>(attempt: &Attempt<P, Received>) -> Result<Bytes, Failure> {
    held(attempt, &attempt.request.content).await
}

/// The words of a new thread. Post its head to the router's place, and then call
/// [`Conversation::open`](crate::Conversation::open).
pub async fn opening<P: Processor>(attempt: &Attempt<P, OpenThread>) -> Result<Opening, Failure> {
    match &attempt.request {
        OpenThread::Stated { opening } => Ok(opening.clone()),
        OpenThread::Held { content } => serde_json::from_slice(&held(attempt, content).await?)
            .map_err(|_| Failure::permanent("content_unreadable", "the stored content is not an opening")),
    }
}

async fn held<P: Processor, O>(attempt: &Attempt<P, O>, content: &Blob) -> Result<Bytes, Failure> {
    // A replica that is behind lacks it for a moment. A backup lacks it for good, if it was routed meanwhile.
    let failure = if attempt.number < ATTEMPTS_TO_FIND { Failure::transient } else { Failure::permanent };
    let missing = || failure("content_missing", "the stored content was not found");
    attempt.blob(content).await?.map(everturn_hooks::content_of).ok_or_else(missing)
}
