//! A task that one agent hands to another. It is a conversation of its own.

use everturn_base::{Invalid, StreamId, event, events, obligation::Outcome, system::ReferentRemoved};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{account, conversation, model::Usage};

/// Returns the conversation in which the task of a call is worked on.
pub fn stream(parent: &StreamId, call: u64) -> Result<StreamId, Invalid> {
    let digest = Sha256::digest(parent.path());
    conversation::stream(parent.project(), &format!("task-{}-{call}", hex::encode(&digest[..12])))
}

/// Returns the id of the call that created a task, which it reads from the name of the task's stream.
pub fn call_of(task: &StreamId) -> Option<u64> {
    call_in(task.name())
}

pub(crate) fn call_in(conversation: &str) -> Option<u64> {
    conversation.strip_prefix("task-")?.rsplit_once('-')?.1.parse().ok()
}

/// The arguments of an `agent` tool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Arguments {
    pub task: String,
}

/// Marks a conversation as a task. It is stored on the task's stream, and the next message says what to do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Assigned {
    pub parent: StreamId,
    pub call: u64,
    /// How deeply the task is nested. It is 1 if the parent is not itself a task.
    pub depth: u32,
    /// How many model calls it may make.
    pub steps: u32,
    /// These tools have an uncertain call in the parent, so calling one needs approval here too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub doubted: Vec<String>,
    /// The folders that the parent's turn may search. The task may search them too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub knowledge: Vec<String>,
    /// The parent is one person's conversation, so the task may use that person's memory.
    #[serde(default, skip_serializing_if = "crate::is_false")]
    pub is_private: bool,
}
event!(Assigned = "task/assigned");

/// Nobody waits for the task any more. This event is stored on the task's stream.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Withdrawn {}
event!(Withdrawn = "task/withdrawn");

/// Lists the approvals, the accounts and the workers that a task now waits for. This event is stored on the parent's stream.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Waiting {
    pub call: u64,
    pub approvals: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub accounts: Vec<account::Request>,
    /// The agents and the tools that no worker has taken.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub workers: Vec<String>,
}
event!(Waiting = "task/waiting");

/// A task has ended. This event is stored on the parent's stream.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Finished {
    pub call: u64,
    pub outcome: Outcome<String>,
    pub steps: u32,
    pub usage: Usage,
    /// The task left a call to each of these tools uncertain.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub doubted: Vec<String>,
}
event!(Finished = "task/finished");

events! {
    pub enum TaskEvent { Assigned(Assigned), Withdrawn(Withdrawn), Waiting(Waiting), Finished(Finished), Removed(ReferentRemoved) }
}
