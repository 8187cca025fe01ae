//! Defines typed events, and the sets of them that a processor consumes and emits.

use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};

use crate::{Author, Skip, StoredEvent, declared::EventType};

/// A payload with a type name. Declare one with [`event!`](crate::event!).
///
/// Stored events stay for ever, so change a payload only by adding optional fields.
pub trait Event: Serialize + DeserializeOwned + JsonSchema + Clone + Send + Sync + 'static {
    /// The name under which it is stored, such as `shop/order-placed`. It must never change.
    const TYPE: &'static str;
    /// Whether clients may append it. Reducers never see a client's copy of any other event.
    const PUBLIC: bool = false;
}

/// An event that is one whole revision of something named, such as an agent.
///
/// The revisions of `NAME` are the stream `KIND/NAME`, and a revision's number is its offset.
pub trait Definition: Event {
    /// The first segment of its streams' paths, such as `agents`.
    const KIND: &'static str;
    /// The type under which its drafts are stored, if it has any. A draft has a revision's payload and number, but is never
    /// the revision in force.
    const DRAFT_TYPE: Option<&'static str> = None;
}

/// One event type, an enum made by [`events!`](crate::events!), or [`Nothing`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an event, or a set of events",
    note = "name a payload with `event!`, and make a set of several with `events!`; a tuple is not a set"
)]
pub trait EventSet: Sized + Send + Sync + 'static {
    /// Returns the types in the set.
    fn types() -> Vec<EventType>;

    /// Returns whether the set has an event of this name.
    fn contains(event_type: &str) -> bool;

    /// Decodes a stored event. Returns `None` when the event is of another type.
    fn decode(event: &StoredEvent) -> Option<Result<Self, Skip>>;
}

/// Says that a set of events holds `E`. [`events!`](crate::events!) implements it.
#[diagnostic::on_unimplemented(
    message = "`{E}` is not declared in `{Self}`",
    label = "an undeclared event",
    note = "a processor may emit only the events in its `Emits` type"
)]
pub trait Includes<E> {}

impl<E: Event> Includes<E> for E {}

impl<E: Event> EventSet for E {
    fn types() -> Vec<EventType> {
        vec![EventType::of::<E>()]
    }

    fn contains(event_type: &str) -> bool {
        event_type == E::TYPE
    }

    fn decode(event: &StoredEvent) -> Option<Result<Self, Skip>> {
        Self::contains(&event.event_type).then(|| {
            if event.author == Author::Client && !E::PUBLIC {
                return Err(Skip::because("a client appended it, and it is not public"));
            }
            event.payload.decode().map_err(|error| Skip::because(format!("it is malformed: {error}")))
        })
    }
}

/// The empty set of events.
#[derive(Clone, Debug)]
pub enum Nothing {}

impl EventSet for Nothing {
    fn types() -> Vec<EventType> {
        Vec::new()
    }

    fn contains(_: &str) -> bool {
        false
    }

    fn decode(_: &StoredEvent) -> Option<Result<Self, Skip>> {
        None
    }
}

/// Names an event: `event!(Placed = "shop/order-placed")`. Add `, public` if clients may append it.
#[macro_export]
macro_rules! event {
    ($event:ty = $name:literal) => {
        $crate::event!(@with $event, $name, false);
    };
    ($event:ty = $name:literal, public) => {
        $crate::event!(@with $event, $name, true);
    };
    (@with $event:ty, $name:literal, $public:literal) => {
        impl $crate::Event for $event {
            const TYPE: &'static str = $name;
            const PUBLIC: bool = $public;
        }

        $crate::declared::submit!($crate::declared::Declaration::event::<$event>());
    };
}

/// Declares a set of events as an enum with one variant for each.
#[macro_export]
macro_rules! events {
    ($(#[$meta:meta])* $vis:vis enum $set:ident { $($variant:ident($event:ty)),+ $(,)? }) => {
        $(#[$meta])*
        #[derive(Clone)]
        // A set that is only emitted is never read, and boxing would spoil patterns.
        #[allow(dead_code, clippy::large_enum_variant)]
        $vis enum $set { $(#[doc = concat!("Holds a `", stringify!($event), "`.")] $variant($event)),+ }

        impl $crate::EventSet for $set {
            fn types() -> ::std::vec::Vec<$crate::declared::EventType> {
                [$(<$event as $crate::EventSet>::types()),+].concat()
            }

            fn contains(event_type: &str) -> bool {
                $(<$event as $crate::EventSet>::contains(event_type))||+
            }

            fn decode(event: &$crate::StoredEvent) -> Option<::std::result::Result<Self, $crate::Skip>> {
                None$(.or_else(|| Some(<$event as $crate::EventSet>::decode(event)?.map(Self::$variant))))+
            }
        }

        $(impl $crate::Includes<$event> for $set {})+
    };
}
