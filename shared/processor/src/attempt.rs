//! Defines what a performer knows and may do during one attempt.

use std::sync::Arc;

use bytes::Bytes;
use everturn_base::{
    Blob, Definition, Era, Event, EventSet, Incarnation, Includes, Lineage, Obligation, StreamId, Timestamp,
    obligation::{Outcome, Settled},
};
use everturn_journal::{Append, Epoch, Fence, NewEvent, Revision, Stream, Tap};
use everturn_telemetry::current_trace;

use crate::{Failure, Processor, Store, StreamHandle, key, own_event, own_settlement, slot::Slot};

/// One try at carrying out a request. [`Performs::perform`](crate::Performs::perform) is given it.
///
/// Its reads and writes wait for as long as the broker is away. Any other error of theirs is a
/// [`Failure::Unknown`], so `?` never claims that your effect did not happen.
pub struct Attempt<P: Processor, O> {
    /// The event that asks for the work.
    pub request: O,
    /// The processor's state when the attempt started.
    pub state: Arc<P::State>,
    /// The request's offset, which identifies the work within its stream.
    pub id: u64,
    /// The era in which the request was written. A restore begins another, in which its offset may be used again.
    pub era: u64,
    /// Which attempt this is, counted from 1.
    pub number: u32,
    /// How many earlier attempts failed after they had begun to stream output.
    pub failures_with_output: u32,
    /// When the request was stored. It is the same for every attempt.
    pub requested_at: Timestamp,
    /// When the runner aborts the attempt, if it is still running.
    pub expires_at: Timestamp,
    /// Text that you push here reaches readers at once, and is kept if the request is cancelled.
    pub output: Tap,
    pub(crate) own: StreamHandle,
    pub(crate) fence: Fence,
    pub(crate) predates_restore: bool,
    pub(crate) is_leaving: Box<dyn Fn() -> bool + Send + Sync>,
    pub(crate) epilogue: Epilogue,
    pub(crate) slot: Slot,
    pub(crate) held: parking_lot::Mutex<Option<Box<dyn Send>>>,
}

type LastFacts = Box<dyn FnOnce(bool) -> Vec<NewEvent> + Send>;

/// What an attempt has asked the runner to append with its ending.
#[derive(Clone, Default)]
pub(crate) struct Epilogue(Arc<parking_lot::Mutex<LastWords>>);

#[derive(Default)]
struct LastWords {
    facts: Option<LastFacts>,
    on_removal: Option<Box<dyn FnOnce() + Send>>,
}

impl Epilogue {
    pub fn take(&self, has_succeeded: bool) -> Vec<NewEvent> {
        let facts = self.0.lock().facts.take();
        facts.map(|facts| facts(has_succeeded)).unwrap_or_default()
    }

    /// Tells the attempt that its ending will never be appended, because its stream was removed or has no room for it.
    pub fn note_removal(&self) {
        let on_removal = self.0.lock().on_removal.take();
        if let Some(on_removal) = on_removal {
            on_removal();
        }
    }
}

/// Opens the stream for an attempt of the request at offset `id`.
pub(crate) fn open_for_attempt(
    stream: &Stream,
    incarnation: Incarnation,
    fence: &Fence,
    id: u64,
    lineage: Option<Lineage>,
) -> StreamHandle {
    let layout = stream.journal().layout();
    let (address, era) = (layout.first_address(stream.id()), lineage.map_or(layout.era, Lineage::written_in));
    let key = if era == Era::FIRST { format!("{address}.{id}") } else { format!("{address}.{id}.{era}") };
    let store = Store::fenced(stream, fence, key, lineage.map(Lineage::caused_in));
    store.open_incarnation(stream.id(), incarnation.get())
}

impl<P: Processor, O> Attempt<P, O> {
    /// Returns the name of the stream that holds the request.
    pub fn stream(&self) -> &StreamId {
        self.own.id()
    }

    /// Returns a handle for the stream that holds the request.
    pub fn own_stream(&self) -> &StreamHandle {
        &self.own
    }

    /// Returns the store, which reads and writes other streams.
    pub fn store(&self) -> &Store {
        self.own.store()
    }

    /// Returns a key that is the same for every attempt of this request, and for no other request.
    /// It is printable ASCII, so you can send it to a vendor in a header.
    pub fn idempotency_key(&self) -> String {
        self.store().key_prefix().to_owned()
    }

    /// Returns this worker's fencing token. A later owner's is higher, so a receiver can refuse a former one.
    pub fn epoch(&self) -> Epoch {
        self.fence.epoch
    }

    /// Returns the [incarnation](StreamHandle::incarnation) of the stream that holds the request.
    pub fn incarnation(&self) -> u64 {
        self.own.incarnation()
    }

    /// Waits until this worker may act. Call it before each request to a vendor that follows an await.
    pub async fn may_act(&self) {
        self.fence.lease.held().await;
    }

    /// Waits for something scarce, such as a slot of a [`FairPool`](everturn_base::FairPool). Meanwhile the attempt
    /// and its stream do not count against the worker's limits, so a long queue holds up no other work.
    ///
    /// Call it only before the attempt has had any effect. If the request expires or is cancelled during the wait, or
    /// the worker drains, the runner records that the attempt never began, so its outcome is not uncertain.
    pub async fn queue_for<T>(&self, wait: impl Future<Output = T>) -> T {
        self.slot.release_during(wait).await
    }

    /// Waits until the worker's budget of memory has room for `bytes`, and holds them until the attempt ends. Call it
    /// before you load something large, and like [`Attempt::queue_for`], only before the attempt has had any effect.
    ///
    /// A later call first gives back what an earlier one took, so attempts never wait for each other.
    pub async fn reserve_memory(&self, bytes: u64) {
        self.hold(());
        let reserving = self.store().host().budget().reserve(self.stream().project(), bytes);
        self.hold(self.queue_for(reserving).await);
    }

    /// Keeps a claim on memory until the attempt ends, in place of any earlier one.
    pub fn hold(&self, memory: impl Send + 'static) {
        *self.held.lock() = Some(Box::new(memory));
    }

    /// Returns whether the stream is being handed over, as in a drain. Work of many steps may stop between two.
    pub fn is_leaving(&self) -> bool {
        (self.is_leaving)()
    }

    /// Returns whether the request follows from an input that a restore brought back. Such work may have
    /// been done already, in the time that the restore lost.
    pub fn predates_restore(&self) -> bool {
        self.predates_restore
    }

    /// Returns whether `target` was removed after this request was stored. A removal forgets the stream's
    /// keys, so an append could then bring back what an earlier attempt wrote and somebody erased.
    pub async fn predates_removal_of(&self, target: &StreamHandle) -> Result<bool, Failure> {
        target.was_removed_after(&self.own, self.id).await
    }

    /// Returns the time by the worker's clock, which the testkit controls.
    pub fn now(&self) -> Timestamp {
        self.store().host().now()
    }

    /// Returns a revision that the request refers to, from this stream's project.
    pub async fn definition<D: Definition>(&self, name: &str, revision: u64) -> Result<Revision<D>, Failure> {
        self.store().definition(self.stream().project(), name, revision).await
    }

    /// Returns the revision that is in force now, in this stream's project.
    pub async fn latest<D: Definition>(&self, name: &str) -> Result<Option<Revision<D>>, Failure> {
        self.store().latest(self.stream().project(), name).await
    }

    /// Returns an earlier event of this stream, if it is an `E`.
    pub async fn event<E: EventSet>(&self, offset: u64) -> Result<Option<E>, Failure> {
        self.own.event(offset).await
    }

    /// Returns the content of one of this stream's blobs.
    pub async fn blob(&self, blob: &Blob) -> Result<Option<Bytes>, Failure> {
        self.own.blob(blob).await
    }

    /// Stores a value that is too large for an event, and returns the reference to put in one.
    pub async fn put_blob(&self, bytes: &Bytes) -> Result<Blob, Failure> {
        self.own.put_blob(bytes).await
    }

    /// Appends a fact that must be known even if this attempt is cut off, and returns its offset.
    /// `name` tells it from the attempt's other facts.
    pub async fn record<E: Event>(&self, name: &str, event: E) -> Result<u64, Failure>
    where
        P::Emits: Includes<E>,
    {
        let key = key(P::NAME, &format!("{}/{}/{name}", E::TYPE, self.number), None, self.id);
        self.append(own_event::<P, E>(&event)?.with_key(key)).await
    }

    /// Has facts appended in the same commit as this attempt's ending, even if it is cancelled or expires.
    /// `facts` is called then, and is told whether the attempt succeeded. It must not panic. A later
    /// call replaces an earlier one.
    pub fn record_at_end<E: Event>(&self, facts: impl FnOnce(bool) -> Vec<E> + Send + 'static)
    where
        P::Emits: Includes<E>,
    {
        let (request, attempt) = (self.id, self.number);
        let keyed = move |(index, fact): (usize, E)| {
            let key = key(P::NAME, &format!("{}/{attempt}/end-{index}", E::TYPE), None, request);
            Some(own_event::<P, E>(&fact).ok()?.with_key(key))
        };
        self.epilogue.0.lock().facts = Some(Box::new(move |has_succeeded| {
            facts(has_succeeded).into_iter().enumerate().filter_map(keyed).collect()
        }));
    }

    /// Has `call` called if the stream is removed before this attempt's ending is in it, or if a repeatable attempt's
    /// result is given up because the storage is full. What [`Attempt::record_at_end`] would have recorded can then go
    /// elsewhere. It must not panic. A later call replaces an earlier one.
    pub fn on_removal(&self, call: impl FnOnce() + Send + 'static) {
        self.epilogue.0.lock().on_removal = Some(Box::new(call));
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
        self.append(own_settlement::<P, R>(request, 0, outcome)?).await.map(drop)
    }

    async fn append(&self, event: NewEvent) -> Result<u64, Failure> {
        match self.own.send(Append { trace: current_trace(), ..Append::of([event]) }).await?.offset() {
            Some(offset) => Ok(offset),
            // The stream is gone, and the runner is about to drop this attempt.
            None => std::future::pending().await,
        }
    }
}
