//! An account with a vendor, through which people reach an agent.

use crate::limits;
use everturn_base::{Definition, Invalid, StreamId, check_id, event};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::conversation;

/// One revision of a connection.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Connection {
    /// The vendor, which is also the channel of its conversations.
    pub kind: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub api_url: Option<String>,
    /// A message that arrives while the agent works joins the running turn.
    #[serde(default, skip_serializing_if = "crate::is_false")]
    pub steer: bool,
    /// The fields that only its kind understands.
    pub settings: Map<String, Value>,
    /// The names of the credentials that it was given.
    pub credentials: Vec<String>,
    /// The id under which the credentials' sealed values are stored. It is random, so it reveals nothing about them.
    pub seal: String,
}
event!(Connection = "connection/revised");

impl Definition for Connection {
    const KIND: &'static str = "connections";
}

pub fn check_name(field: &str, name: &str) -> Result<(), Invalid> {
    check_id(field, name)?;
    if name.len() > limits::CONNECTION_NAME_BYTES || name.contains(':') {
        let reason = format!("must be {} bytes at most, with no colon", limits::CONNECTION_NAME_BYTES);
        return Err(Invalid::new(field, reason));
    }
    Ok(())
}

/// Returns the conversation of one of a connection's threads, `conversations/KIND/NAME:THREAD`.
pub fn conversation(project: &str, kind: &str, name: &str, thread: &str) -> Result<StreamId, Invalid> {
    StreamId::new(project, [conversation::KIND, kind, &format!("{name}:{thread}")])
}
