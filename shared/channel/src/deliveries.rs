//! This module tracks the deliveries that wait on a router's stream.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use bytes::Bytes;
use everturn_contracts::hook::{HookEvent, OpenThread, Opening, Received};
use everturn_contracts::limits;
use everturn_sdk::{
    Attempt, Backoff, Blob, Effects, Failure, Plan, Processor, Recorded, Recovery, Reducer, Settled, Skip,
    Terms,
};
use serde::{Deserialize, Serialize};

/// A delivery is in memory as its bytes, as what is parsed from them, and as the files that are taken from that.
const CONTENT_COPIES: u64 = 3;

/// A router uses these terms for `hook::Received`. Everything that it writes has an idempotency key, so an
/// attempt is safe to repeat.
pub const ROUTING_TERMS: Terms = Terms {
    expires_in: limits::DELIVERY_LIFE,
    recovery: Recovery::Repeat,
    backoff: Backoff { first: Duration::from_millis(500), longest: Duration::from_secs(5 * 60) },
    max_failures: u32::MAX,
    max_failures_with_output: u32::MAX,
};

const ATTEMPTS_TO_FIND: u32 = 10;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct PendingDeliveries {
    /// This maps each open request's offset to its thread and its content. A request that opens a thread has
    /// none yet.
    open: BTreeMap<u64, (Option<String>, Blob)>,
    /// This holds the offset of the last settlement, and the content of the request that it settled.
    routed: Option<(u64, Blob)>,
}

impl Reducer for PendingDeliveries {
    type Consumes = HookEvent;

    fn reduce(&mut self, recorded: &Recorded<HookEvent>) -> Result<(), Skip> {
        self.apply(recorded.offset, &recorded.event);
        Ok(())
    }
}

impl PendingDeliveries {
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

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    /// Holds each delivery until the earlier ones in its thread are settled.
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

/// Reads a delivery's content, as the webhook check produced it.
pub async fn read_delivery<P: Processor>(attempt: &Attempt<P, Received>) -> Result<Bytes, Failure> {
    read_content(attempt, &attempt.request.content).await
}

/// Reads the text of a new thread. Post the thread's first message to the vendor, and then call
/// [`Conversation::open`](crate::Conversation::open).
pub async fn read_opening<P: Processor>(attempt: &Attempt<P, OpenThread>) -> Result<Opening, Failure> {
    match &attempt.request {
        OpenThread::Stated { opening } => Ok(opening.clone()),
        OpenThread::Held { content } => serde_json::from_slice(&read_content(attempt, content).await?)
            .map_err(|_| Failure::permanent("content_unreadable", "the stored content is not an opening")),
    }
}

async fn read_content<P: Processor, O>(attempt: &Attempt<P, O>, content: &Blob) -> Result<Bytes, Failure> {
    attempt.reserve_memory(content.bytes * CONTENT_COPIES).await;
    let content = attempt.blob(content).await?;
    content.map(everturn_descriptor::hooks::content_of).ok_or_else(|| content_missing(attempt))
}

/// A replica that is behind lacks a blob for a moment. A backup lacks a delivery's for good if it was routed while the
/// backup ran.
pub(crate) fn content_missing<P: Processor, O>(attempt: &Attempt<P, O>) -> Failure {
    let failure = if attempt.number < ATTEMPTS_TO_FIND { Failure::transient } else { Failure::permanent };
    failure("content_missing", "the stored content was not found")
}
