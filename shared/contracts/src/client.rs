//! What a client of a model's API says beside its message: its own history, functions and settings.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{conversation::File, is_false, model::AskedCall, mounts::Function};

/// A message that has this is answered alone.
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

/// They hold for one turn.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Options {
    /// They follow the agent's, and hold for later turns that have options, until others replace them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub standing_instructions: Option<String>,
    /// They follow those.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instructions: Option<String>,
    /// The client runs these. A reply that calls them, and nothing else, ends the turn.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub functions: Vec<Function>,
    /// The turn must end with such a reply.
    #[serde(default, skip_serializing_if = "is_false")]
    pub must_call: bool,
    /// Only the first call of that reply counts.
    #[serde(default, skip_serializing_if = "is_false")]
    pub single_call: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub temperature: Option<f64>,
    /// For each model call. The agent's own limit holds too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_output_tokens: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub thinking_tokens: Option<u32>,
}

impl Client {
    /// Whether the model has something to answer even if the message is blank.
    pub fn has_content(&self) -> bool {
        !self.results.is_empty() || !self.earlier.is_empty()
    }
}

impl Options {
    pub fn function(&self, name: &str) -> Option<&Function> {
        self.functions.iter().find(|function| function.name == name)
    }
}
