//! An account with a vendor, through which people reach an agent.

use std::collections::BTreeMap;

use crate::limits;
use everturn_base::{Definition, Invalid, StreamId, Timestamp, check_id, event};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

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

/// How well a connection works. The variants go from the least to the most alarming.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, ToSchema,
)]
#[serde(rename_all = "snake_case")]
#[schema(as = ConnectionStatus)]
pub enum Status {
    /// No worker has used this revision yet.
    #[default]
    Unknown,
    Ok,
    /// It works, but something needs an operator's attention.
    Warning,
    Failing,
}

/// Something that is wrong with a connection.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, ToSchema)]
#[schema(as = ConnectionProblem)]
pub struct Problem {
    /// This is `warning` or `failing`.
    pub status: Status,
    pub code: String,
    pub message: String,
    #[schema(value_type = String, format = DateTime)]
    pub since: Timestamp,
}

/// A connection's status has changed. Each event holds all of it, so only the last one is ever read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StatusChanged {
    /// The seal of the revision that it is about.
    pub seal: String,
    /// The problems, by the activity that has them, such as `receiving`.
    pub problems: BTreeMap<String, Problem>,
}
event!(StatusChanged = "connection/status-changed");

/// Returns the stream of a connection's status. It is apart from the revisions, which every webhook has to find.
pub fn status_stream(project: &str, name: &str) -> Result<StreamId, Invalid> {
    StreamId::new(project, ["connection-statuses", name])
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
