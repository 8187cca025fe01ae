//! The model and the instructions that a fork puts in place of its agent's.

use std::borrow::Cow;

use everturn_contracts::{agent::Agent, fork::Forked, model::ModelName};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Variant {
    agent: String,
    model: Option<ModelName>,
    instructions: Option<String>,
}

impl Variant {
    /// Applies a fork's changes. A fork of a fork keeps what it does not change.
    pub fn fork(&mut self, agent: &str, forked: &Forked) {
        if self.agent != agent {
            *self = Self { agent: agent.to_owned(), ..Self::default() };
        }
        self.model = forked.model.clone().or(self.model.take());
        self.instructions = forked.instructions.clone().or(self.instructions.take());
    }

    pub fn of<'a>(&self, name: &str, mut agent: Cow<'a, Agent>) -> Cow<'a, Agent> {
        if self.agent == name && self.model.is_some() {
            agent.to_mut().model.clone_from(&self.model);
            agent.to_mut().fallback_models.clear();
        }
        if self.agent == name && self.instructions.is_some() {
            agent.to_mut().instructions.clone_from(&self.instructions);
        }
        agent
    }
}
