//! Lets a domain carry its state into a fork of a conversation.

use everturn_base::{StoredEvent, StreamId};
use everturn_journal::{NewEvent, Result, Stream};
pub use futures::future::BoxFuture;

/// By default, the events that a domain keeps on a conversation stay with the source, so that nothing is acted
/// on twice. A domain whose state belongs to the conversation's past has this rule.
pub struct ForkRule {
    /// The types of the events that a fork copies.
    pub copied_types: &'static [&'static str],
    /// Returns the state for one fork.
    pub begin: fn() -> Box<dyn ForkState>,
}

/// Follows the events that a fork copies, and may add one after them.
pub trait ForkState: Send + Sync {
    /// Takes the next event, as the fork will hold it.
    fn apply(&mut self, source: &StreamId, event: &StoredEvent);

    /// Returns the event to add. Only its type and payload are used.
    ///
    /// Whether there is one may depend only on the copied events, because a fork that was cut off is finished
    /// later with the same length.
    fn closing_event<'a>(&'a self, source: &'a Stream) -> BoxFuture<'a, Result<Option<NewEvent>>>;
}
