//! What a performer knows and may do during one attempt.

use std::sync::Arc;

use bytes::Bytes;
use everturn_base::{
    Blob, Definition, Event, EventSet, Includes, Lineage, Obligation, StreamId, Timestamp,
    obligation::{Outcome, Settled},
    retry::Backoff,
};
use everturn_journal::{Append, Epoch, Error, Fence, Journal, NewEvent, Revision, Stream};
use everturn_output::Tap;
use everturn_telemetry::current_trace;

use crate::{Failure, Processor, key, own_event, own_settlement, plan::resolve};

/// Its calls to the journal wait through any absence of the broker.
pub struct Attempt<P: Processor, O> {
    pub request: O,
    /// The state when the attempt started.
    pub state: Arc<P::State>,
    /// The request's offset.
    pub id: u64,
    /// The era in which the request was written. A restore begins another, in which its offset may be used again.
    pub era: u64,
    /// Counts from 1.
    pub number: u32,
    /// How many earlier attempts failed after they had begun to stream output.
    pub failures_with_output: u32,
    pub expires_at: Timestamp,
    /// Text pushed here reaches readers at once, and is kept if the request is cancelled.
    pub output: Tap,
    pub(crate) stream: Stream,
    pub(crate) incarnation: u64,
    pub(crate) fence: Fence,
    pub(crate) is_leaving: Box<dyn Fn() -> bool + Send + Sync>,
}

impl<P: Processor, O> Attempt<P, O> {
    pub fn stream(&self) -> &StreamId {
        self.stream.id()
    }

    /// The same for every attempt of this request, and for no other request. It is printable ASCII.
    pub fn idempotency_key(&self) -> String {
        let key = format!("{}.{}", self.stream.journal().layout().address(self.stream()), self.id);
        if self.era == Lineage::FIRST_ERA { key } else { format!("{key}.{}", self.era) }
    }

    /// A later owner's is higher, so a receiver can refuse a former one.
    pub fn epoch(&self) -> Epoch {
        self.fence.epoch
    }

    /// With [`Attempt::incarnation`], for an append to this stream that [`Attempt::record`] cannot make.
    pub fn fence(&self) -> &Fence {
        &self.fence
    }

    pub fn incarnation(&self) -> u64 {
        self.incarnation
    }

    /// Waits until this worker may act. Call it before each request that follows an await.
    pub async fn may_act(&self) {
        self.fence.lease.held().await;
    }

    /// Whether the stream is being handed over, as in a drain. Work of many steps may stop between two.
    pub fn is_leaving(&self) -> bool {
        (self.is_leaving)()
    }

    pub fn now(&self) -> Timestamp {
        self.journal().host().now()
    }

    /// For work on other streams. What it writes is not fenced, so make that safe to repeat.
    pub fn journal(&self) -> &Journal {
        self.stream.journal()
    }

    /// A revision that the request refers to.
    pub async fn definition<D: Definition>(&self, name: &str, revision: u64) -> Result<Revision<D>, Failure> {
        let found =
            patiently(|| resolve(self.journal(), self.stream().project(), name, Some(revision))).await?;
        found.ok_or_else(|| {
            Failure::permanent("definition_unreadable", format!("{name} has no revision {revision}"))
        })
    }

    /// The revision that is in force now.
    pub async fn latest<D: Definition>(&self, name: &str) -> Result<Option<Revision<D>>, Failure> {
        patiently(|| resolve(self.journal(), self.stream().project(), name, None)).await
    }

    /// An earlier event of this stream, if it is an `E`.
    pub async fn event<E: EventSet>(&self, offset: u64) -> Result<Option<E>, Failure> {
        let event = patiently(|| self.stream.event_at(offset)).await?;
        Ok(event.and_then(|event| E::decode(&event)?.ok()))
    }

    pub async fn blob(&self, blob: &Blob) -> Result<Option<Bytes>, Failure> {
        patiently(|| self.stream.blob(blob)).await
    }

    pub async fn put_blob(&self, bytes: &Bytes) -> Result<Blob, Failure> {
        patiently(|| self.stream.put_blob(bytes)).await
    }

    /// Appends a fact that must be known even if this attempt is cut off, and returns its offset.
    /// `name` tells it from the attempt's other facts.
    pub async fn record<E: Event>(&self, name: &str, event: E) -> Result<u64, Failure>
    where
        P::Emits: Includes<E>,
    {
        let key = key(P::NAME, &format!("{}/{}/{name}", E::TYPE, self.number), None, self.id);
        self.append(own_event::<P, E>(&event).map(|event| event.with_key(key))).await
    }

    /// Settles a request that this attempt has recorded and seen through.
    pub async fn settle<R: Obligation>(
        &self,
        request: u64,
        outcome: Outcome<R::Output>,
    ) -> Result<(), Failure>
    where
        P::Emits: Includes<Settled<R>>,
    {
        self.append(own_settlement::<P, R>(request, 0, outcome)).await.map(drop)
    }

    async fn append(&self, event: everturn_journal::Result<NewEvent>) -> Result<u64, Failure> {
        use everturn_journal::Outcome::{Committed, Conflict, Duplicate};
        let append = Append {
            fence: Some(self.fence.clone()),
            incarnation: Some(self.incarnation),
            trace: current_trace(),
            ..Append::of([event.map_err(unusable)?])
        };
        self.may_act().await;
        match patiently(|| self.stream.append(append.clone())).await? {
            Committed(offsets) | Duplicate(offsets) => Ok(offsets[0]),
            Conflict { winner, .. } => Ok(winner.offset),
            // The stream has another owner or is gone, and the runner is about to drop this attempt.
            _ => std::future::pending().await,
        }
    }
}

/// Repeats a call to the journal for as long as the broker is away.
pub async fn patiently<T, F>(call: impl Fn() -> F) -> Result<T, Failure>
where
    F: Future<Output = everturn_journal::Result<T>>,
{
    let mut retries = Backoff::BROKER.start();
    loop {
        match call().await {
            Err(Error::Unavailable(_)) => retries.pause().await,
            done => return done.map_err(unusable),
        }
    }
}

fn unusable(error: Error) -> Failure {
    Failure::permanent(if error == Error::Full { "storage_full" } else { "journal_unusable" }, error)
}
