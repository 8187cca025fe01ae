//! What a client of the OpenAI-compatible API sends with its message: its own history, functions and settings.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    conversation::File,
    is_false,
    model::{AskedCall, Effort},
    mounts::Function,
};

/// The client's additions to a message. A message that has them is never answered together with other messages.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Client {
    /// The results of the calls that the last reply left to the client, in their order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub results: Vec<String>,
    /// What was said before the message, and is not in the conversation yet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<Earlier>,
    #[serde(default)]
    pub options: Options,
    /// The gateway's own record of the request. No agent reads it.
    #[serde(default, skip_serializing_if = "serde_json::Value::is_null")]
    pub record: serde_json::Value,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Earlier {
    User { text: String, files: Vec<File> },
    Assistant { text: String, calls: Vec<Answered> },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Answered {
    pub call: AskedCall,
    pub result: String,
}

/// The client's settings, which apply to one turn.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Options {
    /// Instructions that follow the agent's own. They also apply to later turns that have options, until new ones
    /// replace them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub standing_instructions: Option<String>,
    /// Instructions for this turn only. They follow the standing instructions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instructions: Option<String>,
    /// The functions that the client runs itself. A reply that calls only these ends the turn.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub functions: Vec<Function>,
    /// The turn must end with a reply that calls the client's functions.
    #[serde(default, skip_serializing_if = "is_false")]
    pub must_call: bool,
    /// If a reply calls several of the client's functions, only the first call counts.
    #[serde(default, skip_serializing_if = "is_false")]
    pub single_call: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub temperature: Option<f64>,
    /// The output limit for each model call, in tokens. The agent's own limit also applies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_output_tokens: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub thinking_tokens: Option<u32>,
    /// It takes the place of the agent's `effort` and `thinking_tokens`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub effort: Option<Effort>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub top_p: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seed: Option<i64>,
    /// The reply ends before the first of these texts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stop: Vec<String>,
}

impl Client {
    /// Returns whether the model has something to answer even if the message is blank.
    pub fn has_content(&self) -> bool {
        !self.results.is_empty() || !self.earlier.is_empty()
    }
}

impl Options {
    pub fn function(&self, name: &str) -> Option<&Function> {
        self.functions.iter().find(|function| function.name == name)
    }
}
