//! A task that one agent hands to another. It is a conversation of its own.

use everturn_base::{Invalid, StreamId, event, events, obligation::Outcome, system::ReferentRemoved};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{conversation, model::Usage};

/// The conversation in which the task of a call is worked on.
pub fn stream(parent: &StreamId, call: u64) -> Result<StreamId, Invalid> {
    let digest = Sha256::digest(parent.path());
    conversation::stream(parent.project(), &format!("task-{}-{call}", hex::encode(&digest[..12])))
}

/// The call whose task a conversation is, going by its name.
pub fn call_of(task: &StreamId) -> Option<u64> {
    task.name().strip_prefix("task-")?.rsplit_once('-')?.1.parse().ok()
}

/// The arguments of an `agent` tool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Arguments {
    pub task: String,
}

/// On the task's stream: the next message is the task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Assigned {
    pub parent: StreamId,
    pub call: u64,
    /// 1 for a task from a conversation that is not one itself.
    pub depth: u32,
    /// How many model calls it may make.
    pub steps: u32,
    /// The tools that the parent doubts. Calling one needs a person here too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub doubted: Vec<String>,
}
event!(Assigned = "task/assigned");

/// On the task's stream: nobody waits for it any more.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Withdrawn {}
event!(Withdrawn = "task/withdrawn");

/// On the parent's stream: the approvals that the task now waits for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Waiting {
    pub call: u64,
    pub approvals: Vec<String>,
}
event!(Waiting = "task/waiting");

/// On the parent's stream.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finished {
    pub call: u64,
    pub outcome: Outcome<String>,
    pub steps: u32,
    pub usage: Usage,
    /// The tools whose calls it left in doubt.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub doubted: Vec<String>,
}
event!(Finished = "task/finished");

events! {
    pub enum TaskEvent { Assigned(Assigned), Withdrawn(Withdrawn), Waiting(Waiting), Finished(Finished), Removed(ReferentRemoved) }
}
