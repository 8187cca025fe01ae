//! Work that waits in a worker's memory for somebody to take it, while its stream may sleep.

use std::any::Any;

use everturn_base::StreamId;

use crate::Processor;

/// Work that a processor hands to others, such as the processes that it serves. Ask for it with
/// [`Plan::offer`](crate::Plan::offer).
///
/// Unlike a [kept job](crate::Keeps), an offer does not keep its stream in memory, so a backlog of them holds up no
/// other stream. Whoever owns the stream next makes the offer afresh.
pub trait Offers<J>: Processor {
    /// Dropping this withdraws the offer. That happens when the plan stops asking for it, the partition moves or the
    /// project is found to be suspended.
    type Guard: Send + 'static;

    /// Makes the offer. Neither this nor dropping the guard may block.
    fn offer(&self, stream: &StreamId, offer: &J) -> Self::Guard;
}

/// An offer, as the runner sees it.
pub(crate) trait AnyOffer<P>: Send + Sync {
    fn equals(&self, made: &MadeOffer) -> bool;
    fn make(self: Box<Self>, processor: &P, stream: &StreamId) -> MadeOffer;
}

pub(crate) struct MadeOffer {
    value: Box<dyn Any + Send>,
    _guard: Box<dyn Send>,
}

pub(crate) struct TypedOffer<J>(pub J);

impl<P: Offers<J>, J: PartialEq + Send + Sync + 'static> AnyOffer<P> for TypedOffer<J> {
    fn equals(&self, made: &MadeOffer) -> bool {
        made.value.downcast_ref::<J>() == Some(&self.0)
    }

    fn make(self: Box<Self>, processor: &P, stream: &StreamId) -> MadeOffer {
        let guard = processor.offer(stream, &self.0);
        MadeOffer { value: Box::new(self.0), _guard: Box::new(guard) }
    }
}
