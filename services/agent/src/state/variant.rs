//! What a fork or a recording changes in its agent.

use std::borrow::Cow;

use everturn_contracts::{agent::Agent, fork::Forked, model::ModelName, recording::Recording};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Variant {
    agent: String,
    model: Option<ModelName>,
    instructions: Option<String>,
    /// No provider may run a tool of its own, because the conversation's tools are recorded.
    has_no_hosted_tools: bool,
    most_tokens: Option<u64>,
}

impl Variant {
    /// Applies a fork's changes. A fork of a fork keeps what it does not change.
    pub fn fork(&mut self, agent: &str, forked: &Forked) {
        if self.agent != agent {
            (self.agent, self.model, self.instructions) = (agent.to_owned(), None, None);
        }
        self.model = forked.model.clone().or(self.model.take());
        self.instructions = forked.instructions.clone().or(self.instructions.take());
    }

    /// Applies what a recording forbids to every agent. A trial tries its agent as it is declared, even if its case is from a fork.
    pub fn restrict(&mut self, recording: &Recording) {
        self.has_no_hosted_tools = !recording.run_read_only;
        if let Some(trial) = &recording.trial {
            (self.model, self.instructions, self.most_tokens) = (None, None, Some(trial.most_tokens));
        }
    }

    pub fn of<'a>(&self, name: &str, mut agent: Cow<'a, Agent>) -> Cow<'a, Agent> {
        if self.agent == name && self.model.is_some() {
            agent.to_mut().model.clone_from(&self.model);
            agent.to_mut().fallback_models.clear();
        }
        if self.agent == name && self.instructions.is_some() {
            agent.to_mut().instructions.clone_from(&self.instructions);
        }
        if self.has_no_hosted_tools && !agent.hosted_tools.is_empty() {
            agent.to_mut().hosted_tools.clear();
        }
        if let Some(most) = self.most_tokens {
            let agent = agent.to_mut();
            agent.turn_token_budget = Some(agent.turn_token_budget.map_or(most, |own| own.min(most)));
            // The tokens of the case's past were not spent here.
            agent.conversation_token_budget = None;
        }
        agent
    }
}
