//! Checks a client's events against the types and schemas that the stream's processors have registered.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    sync::Arc,
};

use everturn_base::{Invalid, Payload};
use everturn_fleet::{Contract, KnownEvent};
use everturn_tool_calls::schema::Typed;

pub(super) struct Registered<'a> {
    contracts: &'a [Arc<Contract>],
    /// The compiled schemas, by event type and by the processor's index in `contracts`.
    compiled: BTreeMap<(&'a str, usize), Typed>,
}

impl<'a> Registered<'a> {
    pub fn new(contracts: &'a [Arc<Contract>]) -> Self {
        Self { contracts, compiled: BTreeMap::new() }
    }

    /// Returns whether clients may append this type, or `None` if no processor knows it.
    pub fn is_public(&self, event_type: &str) -> Option<bool> {
        let known = self.contracts.iter().filter_map(|contract| contract.events.get(event_type));
        known.map(|known| *known != KnownEvent::Private).reduce(|one, other| one && other)
    }

    /// Returns whether processors know this type, and none of them serves the project.
    pub fn is_withheld(&self, event_type: &str, project: &str) -> bool {
        let mut knowing = self.contracts.iter().filter(|contract| contract.events.contains_key(event_type));
        knowing.clone().next().is_some() && !knowing.any(|contract| contract.projects.include(project))
    }

    pub fn check(&mut self, event_type: &str, payload: &Payload) -> Result<(), Invalid> {
        for (index, contract) in self.contracts.iter().enumerate() {
            let Some((name, KnownEvent::Public(schema))) = contract.events.get_key_value(event_type) else {
                continue;
            };
            let refusal =
                |reason| Invalid::new("payload", format!("is not what {} takes: {reason}", contract.id()));
            let schema = match self.compiled.entry((name, index)) {
                Entry::Occupied(compiled) => compiled.into_mut(),
                Entry::Vacant(place) => place.insert(Typed::new(schema).map_err(refusal)?),
            };
            let value = payload.decode().map_err(|error| refusal(error.to_string()))?;
            schema.validate(&value).map_err(refusal)?;
        }
        Ok(())
    }
}
