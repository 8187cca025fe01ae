//! A conversation that begins as a copy of another's past.

use everturn_base::event;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::ModelName;

/// This conversation is a fork. All events before this one were copied from another conversation, and cause no work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Forked {
    pub conversation: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub channel: Option<String>,
    /// The last turn that was copied.
    pub turn: u64,
    /// The model that replaces the model and the fallbacks of the agent that was being addressed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<ModelName>,
    /// The instructions that replace those of the agent that was being addressed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instructions: Option<String>,
    /// The fork was asked to use recorded tools. The recording comes just before this event.
    #[serde(default, skip_serializing_if = "crate::is_false")]
    pub has_recorded_tools: bool,
}
event!(Forked = "conversation/forked");

/// Takes the place of an event that was not copied to a fork, so that the other events keep their offsets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LeftOut {
    pub r#type: String,
}
event!(LeftOut = "conversation/event-left-out");
