//! Passing a conversation to another agent, or to a person.

use everturn_base::{Invalid, check_id, event};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{approval::Decider, conversation::File, limits};

/// The name of each tool that hands a conversation over begins with this.
pub const TOOL_PREFIX: &str = "transfer_to_";

/// Another agent answers from here on, also when a message names the agent that the conversation began with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HandedOff {
    pub agent: String,
    /// The turns that the new agent takes over. There are none if a person handed the conversation over.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub turns: Vec<u64>,
    /// The revision that takes those turns over.
    #[serde(default)]
    pub revision: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<Decider>,
}
event!(HandedOff = "conversation/handed-off");

/// A person has answered in the agent's place. Each queued turn ends with this text. If the conversation is paused,
/// the agent also gives up the turn that it was working on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Replied {
    pub text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<File>,
    /// The name under which the user and the model are shown the reply.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub by: Decider,
}
event!(Replied = "conversation/replied");

/// Checks the agents that an agent may hand a conversation to.
pub(crate) fn check_agents(agents: &[String]) -> Result<(), Invalid> {
    if agents.len() > limits::HANDOFFS {
        return Err(Invalid::new("handoffs", format!("may name {} agents at most", limits::HANDOFFS)));
    }
    agents.iter().enumerate().try_for_each(|(index, agent)| check_id(&format!("handoffs[{index}]"), agent))
}
