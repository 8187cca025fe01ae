//! One model call with a schema, which any domain may ask of the agent domain, on any stream.

use everturn_base::{Blob, obligation};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::Usage;

/// It is tried once. No text but the answer enters the journal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Judgement {
    /// The offset of the event that it is about, for the asker's use.
    pub about: u64,
    /// Its model answers, and is told what the agent is for.
    pub agent: String,
    /// Holds a [`Question`]. The asker discards it.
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Judged {
    /// It has passed the schema.
    pub answer: Value,
    pub usage: Usage,
}
