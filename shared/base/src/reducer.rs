use std::borrow::Cow;

use serde::{Serialize, de::DeserializeOwned};

use crate::{EventSet, Hop, StoredEvent, Timestamp};

/// State that is a pure fold of one stream. It should hold open work, not all history.
pub trait Reducer: Default + Clone + Serialize + DeserializeOwned + Send + Sync + 'static {
    /// Raise it when `reduce` or the state's shape changes: streams are then folded again, with no effects.
    const VERSION: u32 = 1;

    /// The events that it folds: one type, or a set made by [`events!`](crate::events!).
    type Consumes: EventSet;

    /// Folds one event into the state. Return [`Skip`], before changing anything, for an event that makes no
    /// sense.
    fn reduce(&mut self, event: &Recorded<Self::Consumes>) -> Result<(), Skip>;
}

/// A typed event, with its place in its stream.
#[derive(Clone, Debug, PartialEq)]
pub struct Recorded<E> {
    /// Its position in the stream, counted from 1.
    pub offset: u64,
    /// When it was stored.
    pub time: Timestamp,
    /// Where it was cross-posted from.
    pub source: Option<Hop>,
    /// The event itself.
    pub event: E,
}

impl<E: EventSet> Recorded<E> {
    /// Decodes a stored event. Returns `None` when the event is not in the set.
    pub fn decode(stored: &StoredEvent) -> Option<Result<Self, Skip>> {
        let source = || stored.chain.last().filter(|_| stored.author == crate::Author::CrossPost).cloned();
        Some(E::decode(stored)?.map(|event| Self {
            offset: stored.offset,
            time: stored.time,
            source: source(),
            event,
        }))
    }
}

/// Why an event was left out of a fold.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Skip(Cow<'static, str>);

impl Skip {
    /// Gives the reason, which is logged.
    pub fn because(reason: impl Into<Cow<'static, str>>) -> Self {
        Self(reason.into())
    }
}
