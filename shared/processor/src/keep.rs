//! Jobs that run for as long as the state calls for them, on the stream's one owner.

use std::{any::Any, sync::Arc};

use everturn_base::{Event, Incarnation, Includes};
use everturn_journal::{Append, Fence, Stream};
use futures::future::BoxFuture;

use crate::{Failure, Processor, Store, StreamHandle, key, own_event};

/// Work with no outcome, such as holding a socket open or showing a reply as it grows. Ask for it with
/// [`Plan::keep`](crate::Plan::keep).
///
/// A job is dropped at once when the plan stops asking for it, the partition moves, the worker drains or
/// its lease lapses; whoever owns the stream next starts it afresh. While a renewal of the lease is merely late, the
/// job stands still.
pub trait Keeps<J>: Processor {
    /// Runs the job. `Ok` means that it is done. After an error or a panic it runs again, with growing pauses.
    fn keep(&self, keeper: &Keeper<Self>, job: &J) -> impl Future<Output = Result<(), Failure>> + Send;
}

/// What a kept job knows and may do.
pub struct Keeper<P> {
    processor: Arc<P>,
    pub(crate) stream: StreamHandle,
    pub(crate) fence: Fence,
}

impl<P: Processor> Keeper<P> {
    pub(crate) fn new(processor: Arc<P>, stream: &Stream, incarnation: Incarnation, fence: Fence) -> Self {
        let store = Store::fenced(stream, &fence, format!("{}@{}", P::NAME, stream.id()), None);
        Self { processor, stream: store.open_incarnation(stream.id(), incarnation.get()), fence }
    }

    /// Returns a handle for the stream whose state calls for the job.
    pub fn stream(&self) -> &StreamHandle {
        &self.stream
    }

    /// Returns the store, which reads and writes other streams.
    pub fn store(&self) -> &Store {
        self.stream.store()
    }

    /// Appends a fact to this stream, unless one of its type has been recorded under `id` before.
    pub async fn record<E: Event>(&self, id: u64, event: E) -> Result<(), Failure>
    where
        P::Emits: Includes<E>,
    {
        let event = own_event::<P, E>(&event)?.with_key(key(P::NAME, E::TYPE, None, id));
        self.stream.send(Append::of([event])).await.map(drop)
    }
}

/// A job, as the runner sees it.
pub(crate) trait Job<P>: Send + Sync {
    fn value(&self) -> &dyn Any;
    fn equals(&self, other: &dyn Job<P>) -> bool;
    fn run<'a>(&'a self, keeper: &'a Keeper<P>) -> BoxFuture<'a, Result<(), Failure>>;
}

pub(crate) struct Typed<J>(pub J);

impl<P: Keeps<J>, J: PartialEq + Send + Sync + 'static> Job<P> for Typed<J> {
    fn value(&self) -> &dyn Any {
        &self.0
    }

    fn equals(&self, other: &dyn Job<P>) -> bool {
        other.value().downcast_ref() == Some(&self.0)
    }

    fn run<'a>(&'a self, keeper: &'a Keeper<P>) -> BoxFuture<'a, Result<(), Failure>> {
        Box::pin(keeper.processor.keep(keeper, &self.0))
    }
}
