//! What a backend tells the agent about one conversation. End users can neither set it nor change it.

use everturn_base::event;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The conversation's instructions and time zone from here on. It replaces all that an earlier such event said.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TrustedContext {
    /// They follow the agent's own in the system prompt of every request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instructions: Option<String>,
    /// An IANA name, such as `Europe/Paris`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timezone: Option<String>,
}
event!(TrustedContext = "conversation/context-set");
