//! One model call with a schema, which any domain may ask of the agent domain, on any stream.

use everturn_base::{Blob, obligation};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    model::{ModelName, Usage},
    usage::Attribution,
};

/// Asks a model one question. The call is tried once, and the answer is the only text that is stored in an event.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Judgement {
    /// The offset of the event that the question is about. Only the domain that asked uses it.
    pub about: u64,
    /// The agent whose model answers. The model is also told what that agent is for.
    pub agent: String,
    /// A blob that holds the `Question`. The domain that asked must discard it.
    pub question: Blob,
    pub deadline_seconds: u64,
}
obligation!(Judgement = "agent/judgement" => Judged);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Question {
    pub instructions: String,
    pub input: String,
    pub schema: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Judged {
    /// The model's answer, which has passed the question's schema.
    pub answer: Value,
    pub usage: Usage,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<ModelName>,
    #[serde(default, skip_serializing_if = "Attribution::is_unknown")]
    pub attribution: Attribution,
}
