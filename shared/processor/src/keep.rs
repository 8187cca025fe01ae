//! Jobs that run for as long as the state calls for them, on the stream's one owner.

use std::{any::Any, sync::Arc};

use everturn_base::{Event, Includes};
use everturn_journal::{Append, Fence, Journal, Stream};
use futures::future::BoxFuture;

use crate::{Failure, Processor, key, own_event, patiently};

/// Work with no outcome, such as holding a socket open or showing a reply as it grows. Ask for it with
/// [`Plan::keep`](crate::Plan::keep).
///
/// A job is dropped at once when the plan stops asking for it, the partition moves, the worker drains or
/// its lease lapses; whoever owns the stream next starts it afresh. It writes nothing to the journal.
pub trait Keeps<J>: Processor {
    /// `Ok` means that the job is done. After an error or a panic it runs again, with growing pauses.
    fn keep(&self, keeper: &Keeper<Self>, job: &J) -> impl Future<Output = Result<(), Failure>> + Send;
}

/// What a kept job knows and may do.
pub struct Keeper<P> {
    pub(crate) processor: Arc<P>,
    pub(crate) stream: Stream,
    pub(crate) incarnation: u64,
    pub(crate) fence: Fence,
}

impl<P: Processor> Keeper<P> {
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// For work on other streams. What it writes is not fenced, so make that safe to repeat.
    pub fn journal(&self) -> &Journal {
        self.stream.journal()
    }

    /// Appends a fact to this stream, unless one of its type has been recorded under `id` before.
    pub async fn record<E: Event>(&self, id: u64, event: E) -> Result<(), Failure>
    where
        P::Emits: Includes<E>,
    {
        let appending = async || {
            let event = own_event::<P, E>(&event)?.with_key(key(P::NAME, E::TYPE, None, id));
            let (fence, incarnation) = (Some(self.fence.clone()), Some(self.incarnation));
            self.stream.append(Append { fence, incarnation, ..Append::of([event]) }).await
        };
        patiently(appending).await.map(drop)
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
