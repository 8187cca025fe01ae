//! A conversation that begins as a copy of another's past.

use everturn_base::event;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::ModelName;

/// All that precedes it was copied from another conversation, and causes nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Forked {
    pub conversation: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub channel: Option<String>,
    /// The last turn that was copied.
    pub turn: u64,
    /// In place of the model and the fallbacks of the agent that was being addressed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<ModelName>,
    /// In place of that agent's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instructions: Option<String>,
}
event!(Forked = "conversation/forked");

/// Stands in a fork for an event that is not copied, so that the others keep their offsets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LeftOut {
    pub r#type: String,
}
event!(LeftOut = "conversation/event-left-out");
