//! Describes event types as values, so that code can list and check them.

#[doc(hidden)]
pub use inventory::submit;
use schemars::{JsonSchema, Schema, SchemaGenerator};

use crate::{Event, Obligation};

/// Returns a schema, and adds the schemas that it refers to to the generator.
pub type SchemaOf = fn(&mut SchemaGenerator) -> Schema;

/// An event's type, as a value.
#[derive(Clone, Copy)]
pub struct EventType {
    /// The name under which it is stored.
    pub name: &'static str,
    /// Whether clients may append it.
    pub is_public: bool,
    /// Gives the JSON Schema of its payload.
    pub payload: SchemaOf,
}

impl EventType {
    /// Describes the event `E`.
    pub const fn of<E: Event>() -> Self {
        Self { name: E::TYPE, is_public: E::PUBLIC, payload: <E as JsonSchema>::json_schema }
    }
}

/// One use of [`event!`](crate::event!) or [`obligation!`](crate::obligation!).
pub struct Declaration {
    /// The event, or the obligation's request.
    pub event: EventType,
    /// Gives the JSON Schema of an obligation's result. An event has none.
    pub output: Option<SchemaOf>,
}

inventory::collect!(Declaration);

impl Declaration {
    /// Describes the event `E`.
    pub const fn event<E: Event>() -> Self {
        Self { event: EventType::of::<E>(), output: None }
    }

    /// Describes the obligation `O`.
    pub const fn obligation<O: Obligation>() -> Self {
        Self { event: EventType::of::<O>(), output: Some(SchemaGenerator::subschema_for::<O::Output>) }
    }

    /// Returns the declarations of every crate in this program, sorted by name.
    pub fn all() -> Vec<&'static Self> {
        let mut all: Vec<_> = inventory::iter::<Self>.into_iter().collect();
        all.sort_by_key(|declaration| declaration.event.name);
        all
    }
}
