//! Event types as values, for what lists and checks them.

#[doc(hidden)]
pub use inventory::submit;
use schemars::{JsonSchema, Schema, SchemaGenerator};

use crate::{Event, Obligation};

/// Gives a schema, and leaves what that refers to in the generator.
pub type SchemaOf = fn(&mut SchemaGenerator) -> Schema;

#[derive(Clone, Copy)]
pub struct EventType {
    pub name: &'static str,
    pub is_public: bool,
    pub payload: SchemaOf,
}

impl EventType {
    pub const fn of<E: Event>() -> Self {
        Self { name: E::TYPE, is_public: E::PUBLIC, payload: <E as JsonSchema>::json_schema }
    }
}

/// One use of [`event!`](crate::event!) or [`obligation!`](crate::obligation!).
pub struct Declaration {
    pub event: EventType,
    /// Set for an obligation.
    pub output: Option<SchemaOf>,
}

inventory::collect!(Declaration);

impl Declaration {
    pub const fn event<E: Event>() -> Self {
        Self { event: EventType::of::<E>(), output: None }
    }

    pub const fn obligation<O: Obligation>() -> Self {
        Self { event: EventType::of::<O>(), output: Some(SchemaGenerator::subschema_for::<O::Output>) }
    }

    /// Those of every crate in this program, by name.
    pub fn all() -> Vec<&'static Self> {
        let mut all: Vec<_> = inventory::iter::<Self>.into_iter().collect();
        all.sort_by_key(|declaration| declaration.event.name);
        all
    }
}
