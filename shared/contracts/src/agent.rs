//! An agent's definition.

use std::time::Duration;

use crate::limits;
use everturn_base::{Definition, Event, Invalid, event};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    guard::{self, Guard, Subject},
    handoff, is_false,
    model::{Effort, HostedTool, ModelName},
    sources::check_folders,
    tool::check_names,
};

const DEFAULT_DEADLINE: Duration = Duration::from_secs(10 * 60);
/// A model may reason for minutes, or write a long argument, before it sends a byte of either.
const DEFAULT_STALL_TIMEOUT: Duration = Duration::from_secs(5 * 60);

/// One revision of an agent. Until it is first declared, the agent `default` has nothing set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, ToSchema)]
pub struct Agent {
    /// Your worker runs this agent's code. The settings of a model call cannot be set beside it.
    #[serde(default, skip_serializing_if = "is_false")]
    pub worker: bool,
    /// The system prompt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instructions: Option<String>,
    /// `PROVIDER/NAME`, or `demo`. The default is `EVERTURN_MODEL`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub model: Option<ModelName>,
    /// These models are tried in order when `model` cannot be used, or fails in a way that may be temporary.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<String>)]
    pub fallback_models: Vec<ModelName>,
    /// The names of the project's tools that it may call.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosted_tools: Vec<HostedTool>,
    /// The agents that it may hand the conversation to. Each is offered as the tool `transfer_to_NAME`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub handoffs: Vec<String>,
    /// The tools that judge its messages, calls and replies, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub guards: Vec<Guard>,
    /// The folders that it can search. They are mounted read-only for it and for its tasks.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub knowledge: Vec<String>,
    /// The folders that hold its skills. A skill is a directory with a `SKILL.md`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skills: Vec<String>,
    /// Lets it remember each user from one conversation to the next.
    #[serde(default, skip_serializing_if = "is_false")]
    pub memory: bool,
    /// Lets its model shorten a user's memory in the background, once that outgrows the prompt.
    #[serde(default, skip_serializing_if = "is_false")]
    pub consolidate_memory: bool,
    /// A JSON Schema that every reply must pass.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub response_schema: Option<serde_json::Value>,
    /// Lets the model end a turn with no reply.
    #[serde(default, skip_serializing_if = "is_false")]
    pub may_stay_silent: bool,
    /// No model call starts once a turn has used this many tokens.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turn_token_budget: Option<u64>,
    /// No model call starts once the whole conversation has used this many tokens.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conversation_token_budget: Option<u64>,
    /// How hard the model thinks. The default is the provider's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effort: Option<Effort>,
    /// Lets the model think first, for about this many tokens.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub thinking_tokens: Option<u32>,
    /// The size of the model's context window, in tokens. Older messages are summarised once half of it is used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context_window: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_output_tokens: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub temperature: Option<f64>,
    /// How long each model call may take, retries included. The default is 600.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deadline_seconds: Option<u32>,
    /// How long the model may send nothing before the attempt fails. The default is 300.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stall_timeout_seconds: Option<u32>,
}
event!(Agent = "agent/revised");

impl Definition for Agent {
    const KIND: &'static str = "agents";
    const DRAFT_TYPE: Option<&'static str> = Some(Drafted::TYPE);
}

/// A revision of an agent that is not in force. It answers only a message that names it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Drafted(pub Agent);
event!(Drafted = "agent/drafted");

impl Agent {
    /// Checks every field except `response_schema`, because checking that needs a schema compiler.
    pub fn check(&self) -> Result<(), Invalid> {
        self.check_worker()?;
        let longest = limits::TURN_DEADLINE.as_secs() as u32;
        for (field, value, most) in [
            ("context_window", self.context_window, u32::MAX),
            ("max_output_tokens", self.max_output_tokens, u32::MAX),
            ("thinking_tokens", self.thinking_tokens, u32::MAX),
            ("deadline_seconds", self.deadline_seconds, longest),
            ("stall_timeout_seconds", self.stall_timeout_seconds, longest),
        ] {
            if value.is_some_and(|value| !(1..=most).contains(&value)) {
                return Err(Invalid::new(field, format!("must be from 1 to {most}")));
            }
        }
        if self.temperature.is_some_and(|temperature| !(0.0..=2.0).contains(&temperature)) {
            return Err(Invalid::new("temperature", "must be from 0 to 2"));
        }
        if self.effort.is_some() && self.thinking_tokens.is_some() {
            return Err(Invalid::new(
                "effort",
                "cannot be set beside `thinking_tokens`, which says the same",
            ));
        }
        if self.fallback_models.len() > limits::FALLBACK_MODELS {
            return Err(Invalid::new(
                "fallback_models",
                format!("may name {} models at most", limits::FALLBACK_MODELS),
            ));
        }
        for (field, budget) in [
            ("turn_token_budget", self.turn_token_budget),
            ("conversation_token_budget", self.conversation_token_budget),
        ] {
            if budget == Some(0) {
                return Err(Invalid::new(field, "must be 1 or more"));
            }
        }
        if self.consolidate_memory && !self.memory {
            return Err(Invalid::new("consolidate_memory", "needs `memory` beside it"));
        }
        check_folders("knowledge", &self.knowledge)?;
        check_folders("skills", &self.skills)?;
        handoff::check_agents(&self.handoffs)?;
        guard::check(&self.guards)?;
        check_names("tools", &self.tools)
    }

    pub fn guards_on(&self, subject: Subject) -> impl Iterator<Item = &Guard> {
        self.guards.iter().filter(move |guard| guard.on == subject)
    }

    /// Returns whether its replies are held back until guards have judged them.
    pub fn is_guarded(&self) -> bool {
        self.guards_on(Subject::Reply).next().is_some()
    }

    /// Refuses the settings of a model call on an agent whose code makes its own, since they would do nothing.
    fn check_worker(&self) -> Result<(), Invalid> {
        let settings = [
            ("instructions", self.instructions.is_some()),
            ("model", self.model.is_some()),
            ("fallback_models", !self.fallback_models.is_empty()),
            ("hosted_tools", !self.hosted_tools.is_empty()),
            ("response_schema", self.response_schema.is_some()),
            ("may_stay_silent", self.may_stay_silent),
            ("effort", self.effort.is_some()),
            ("thinking_tokens", self.thinking_tokens.is_some()),
            ("context_window", self.context_window.is_some()),
            ("max_output_tokens", self.max_output_tokens.is_some()),
            ("temperature", self.temperature.is_some()),
            ("deadline_seconds", self.deadline_seconds.is_some()),
            ("stall_timeout_seconds", self.stall_timeout_seconds.is_some()),
        ];
        match settings.into_iter().find(|(_, is_set)| self.worker && *is_set) {
            Some((field, _)) => Err(Invalid::new(field, "does not apply to an agent that a worker runs")),
            None => Ok(()),
        }
    }

    pub fn deadline(&self) -> Duration {
        self.deadline_seconds.map_or(DEFAULT_DEADLINE, |seconds| Duration::from_secs(seconds.into()))
    }

    pub fn stall_timeout(&self) -> Duration {
        self.stall_timeout_seconds
            .map_or(DEFAULT_STALL_TIMEOUT, |seconds| Duration::from_secs(seconds.into()))
    }
}
