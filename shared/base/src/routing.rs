//! Routing decides which domains the broker sends a commit to.
//!
//! Most events go to every domain that follows their stream. A frequent event that few domains need can have a
//! [`Route`], which gives it a smaller [`Audience`]. A processor that consumes a routed type is still sent all
//! of it, unless it asks to be sent only what is addressed to its domain.
//!
//! A processor that consumes no routed type does not listen for routed commits. So a type must have its route
//! from its first release: giving one to an existing type is a change of the storage format.

use std::{collections::HashMap, sync::LazyLock};

use crate::{Event, Payload};

/// The domains that are sent a commit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Audience {
    /// Every domain that follows the stream is sent it.
    Everyone,
    /// Only the observers are sent it. Those are the domains that want every event of a routed type.
    Observers,
    /// The observers and the named domain are sent it.
    Domain(String),
}

impl Audience {
    /// Returns the smallest audience that includes both.
    #[must_use]
    pub fn union(self, other: Self) -> Self {
        match (self, other) {
            (Self::Observers, other) | (other, Self::Observers) => other,
            (one, other) if one == other => one,
            _ => Self::Everyone,
        }
    }
}

/// What a route says about one event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    /// The event goes to this audience.
    To(Audience),
    /// The event goes where the earlier event at this offset went, or to everyone if any other domain has been
    /// sent something since.
    SameAs(u64),
}

/// The rule that gives the events of one type their audience. Register one with `inventory::submit!`.
pub struct Route {
    event_type: &'static str,
    destination: fn(&Payload) -> serde_json::Result<Destination>,
}

inventory::collect!(Route);

static ROUTES: LazyLock<HashMap<&str, &Route>> =
    LazyLock::new(|| inventory::iter::<Route>.into_iter().map(|route| (route.event_type, route)).collect());

impl Route {
    /// Routes the events of type `E` by their payloads.
    pub const fn of<E: Event>(destination: fn(&Payload) -> serde_json::Result<Destination>) -> Self {
        Self { event_type: E::TYPE, destination }
    }

    /// Routes every event of type `E` to the observers alone.
    pub const fn to_observers<E: Event>() -> Self {
        Self::of::<E>(|_| Ok(Destination::To(Audience::Observers)))
    }
}

/// Returns where an event goes. One that has no route, or that its route cannot read, goes to everyone.
pub fn destination(event_type: &str, payload: &Payload) -> Destination {
    let routed = ROUTES.get(event_type).and_then(|route| (route.destination)(payload).ok());
    routed.unwrap_or(Destination::To(Audience::Everyone))
}

/// Returns whether some writer may route this type. A program that links no routes cannot rule that out.
pub fn may_be_routed(event_type: &str) -> bool {
    ROUTES.is_empty() || ROUTES.contains_key(event_type)
}

/// Returns the routed types that this program links, in alphabetical order.
pub fn routed_types() -> Vec<&'static str> {
    let mut types = Vec::from_iter(ROUTES.keys().copied());
    types.sort_unstable();
    types
}
