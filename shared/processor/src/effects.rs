//! Defines what the per-event hook may ask for.

use std::{any::TypeId, sync::Arc};

use everturn_base::{
    Author, Blob, Event, Hop, Includes, StoredEvent, StreamId, limits,
    system::{CrossPostRefused, DependentAdded, ReferrerAdded},
};
use everturn_journal::{NewEvent, Result};
use futures::future::BoxFuture;

use crate::{Processor, key, own_event};

/// Cosmetic work, such as a typing indicator. It may be dropped, so it has no result.
pub trait Background<J>: Processor {
    /// Runs one job for a stream.
    fn run(&self, stream: &StreamId, job: J) -> impl Future<Output = ()> + Send;
}

#[derive(Clone)]
pub(crate) enum Blocking {
    Emit(NewEvent),
    Post { target: StreamId, event: NewEvent },
    Discard(Blob),
    Purge,
    PurgeLeftovers,
}

pub(crate) type Job<P> = Box<dyn FnOnce(Arc<P>, StreamId) -> BoxFuture<'static, ()> + Send + Sync>;

/// The effects of one event.
///
/// Appends take the *blocking lane*: they happen in order, before the next event's hook. Each is keyed
/// by the event that caused it, so it is stored once however often the hook runs.
pub struct Effects<'a, P> {
    stream: &'a StreamId,
    cause: &'a StoredEvent,
    pub(crate) blocking: Vec<Result<Blocking>>,
    pub(crate) background: Vec<(TypeId, Job<P>)>,
    pub(crate) traced_under: Option<u64>,
    made: Vec<(Option<StreamId>, &'static str)>,
}

impl<'a, P: Processor> Effects<'a, P> {
    pub(crate) fn new(stream: &'a StreamId, cause: &'a StoredEvent) -> Self {
        Self {
            stream,
            cause,
            blocking: Vec::new(),
            background: Vec::new(),
            traced_under: None,
            made: Vec::new(),
        }
    }

    /// Returns the stream that holds the event.
    pub fn stream(&self) -> &'a StreamId {
        self.stream
    }

    /// Appends an event to this stream. Only an event in the processor's `Emits` compiles:
    ///
    /// ```
    /// # use everturn_processor::{Effects, Processor, system::{Paused, Resumed}};
    /// fn hook<P: Processor<Emits = Resumed>>(effects: &mut Effects<P>) {
    ///     effects.emit(Resumed {});
    /// }
    /// ```
    ///
    /// ```compile_fail,E0308
    /// # use everturn_processor::{Effects, Processor, system::{Paused, Resumed}};
    /// fn hook<P: Processor<Emits = Paused>>(effects: &mut Effects<P>) {
    ///     effects.emit(Resumed {});
    /// }
    /// ```
    pub fn emit<E: Event>(&mut self, event: E)
    where
        P::Emits: Includes<E>,
    {
        self.emit_any(&event);
    }

    /// Appends an event to another stream, with a record of where it came from.
    ///
    /// A post that would close a cycle or make too long a chain is refused, and
    /// [`CrossPostRefused`] is appended here instead.
    pub fn post<E: Event>(&mut self, target: &StreamId, event: E)
    where
        P::Emits: Includes<E>,
    {
        let key = self.next_key::<E>(Some(target));
        self.cross_post(target, NewEvent::new(Author::CrossPost, &event).map(|event| event.with_key(key)));
    }

    /// Works like [`Effects::post`], for an event of the target's birth: it is stored only the first time.
    pub fn post_birth<E: Event>(&mut self, target: &StreamId, event: E)
    where
        P::Emits: Includes<E>,
    {
        self.cross_post(target, NewEvent::birth(Author::CrossPost, &event));
    }

    /// Puts this event's effects in the trace of the earlier event at `offset`.
    #[doc(hidden)]
    pub fn trace_under(&mut self, offset: u64) {
        self.traced_under = Some(offset);
    }

    /// Deletes a blob of this stream whose content was only passing through.
    pub fn discard(&mut self, blob: Blob) {
        self.blocking.push(Ok(Blocking::Discard(blob)));
    }

    /// Has `stream` removed whenever this one is. Call it before the first post there.
    pub fn add_dependent(&mut self, stream: &StreamId) {
        self.tie(&DependentAdded { stream: stream.clone() }, stream);
    }

    /// Has `stream` told, with [`ReferentRemoved`](crate::system::ReferentRemoved), when this one is removed.
    pub fn add_referrer(&mut self, stream: &StreamId) {
        self.tie(&ReferrerAdded { stream: stream.clone() }, stream);
    }

    /// Appends a tie to another stream. It is keyed by that stream, so it is stored once however many events ask
    /// for it.
    fn tie<E: Event>(&mut self, event: &E, other: &StreamId) {
        let key = key(P::NAME, E::TYPE, Some(other), 0);
        self.blocking.push(own_event::<P, E>(event).map(|event| Blocking::Emit(event.with_key(key))));
    }

    /// Uses the *background lane*, which never holds the stream. One job of a type runs at a time and
    /// the latest waits. Jobs for an event older than 30 seconds are dropped.
    pub fn background<J: Send + Sync + 'static>(&mut self, job: J)
    where
        P: Background<J>,
    {
        let job: Job<P> =
            Box::new(|processor, stream| Box::pin(async move { processor.run(&stream, job).await }));
        self.background.push((TypeId::of::<J>(), job));
    }

    fn emit_any<E: Event>(&mut self, event: &E) {
        let (key, chain) = (self.next_key::<E>(None), self.cause.chain.clone());
        self.blocking.push(
            own_event::<P, E>(event).map(|event| Blocking::Emit(NewEvent { chain, ..event.with_key(key) })),
        );
    }

    fn cross_post(&mut self, target: &StreamId, event: Result<NewEvent>) {
        let mut chain = self.cause.chain.clone();
        let refusal =
            if chain.iter().any(|hop| hop.processor == P::NAME && hop.stream == *self.stream) {
                "it would close a cycle".to_owned()
            } else if chain.len() >= limits::CROSS_POST_HOPS {
                format!("its chain would have more than {} hops", limits::CROSS_POST_HOPS)
            } else {
                chain.push(Hop {
                    processor: P::NAME.to_owned(),
                    stream: self.stream.clone(),
                    offset: self.cause.offset,
                });
                self.blocking.push(event.map(|event| Blocking::Post {
                    target: target.clone(),
                    event: NewEvent { chain, ..event },
                }));
                return;
            };
        // A hook that answers each refusal with another post must not be answered in turn.
        if self.cause.event_type != CrossPostRefused::TYPE {
            self.emit_any(&CrossPostRefused {
                cause: self.cause.offset,
                target: target.to_string(),
                reason: refusal,
            });
        }
    }

    /// Returns the key of the next effect. Effects are counted by target and type, so that a later build may add
    /// effects without moving the others' keys.
    fn next_key<E: Event>(&mut self, target: Option<&StreamId>) -> String {
        let made = (target.cloned(), E::TYPE);
        let earlier = self.made.iter().filter(|other| **other == made).count();
        self.made.push(made);
        key(P::NAME, &format!("{}/{earlier}", E::TYPE), target.map(|_| self.stream), self.cause.offset)
    }
}
