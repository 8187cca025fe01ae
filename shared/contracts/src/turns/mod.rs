//! Turns, as a fold of a conversation. The agent and the gateway share this one reading.

mod external;
mod open;

use everturn_base::{
    Payload, Timestamp,
    obligation::{Fault, Outcome},
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::{
    external::External,
    open::{OpenTurn, OpenTurns, STEP_SEPARATOR},
};
use crate::{
    conversation::PauseReason,
    model::{Finish, Usage},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Queued,
    Running,
    /// For a person.
    Waiting,
    Succeeded,
    Failed,
    Cancelled,
}

impl Status {
    pub fn is_open(self) -> bool {
        matches!(self, Self::Queued | Self::Running | Self::Waiting)
    }
}

/// One message and what became of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Turn {
    pub id: String,
    pub status: Status,
    /// All that the model has said, with a blank line between its steps.
    pub text: String,
    /// The last step's text, if it was held to a response schema.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Value>)]
    pub output: Option<Payload>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waiting_for: Vec<Wait>,
    /// Why it failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<TurnError>,
    /// Why the last attempt of a running turn failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_error: Option<TurnError>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// Of all its model calls.
    pub attempts: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finish: Option<Finish>,
    /// Of all its model calls and tasks, which turns that were answered together share.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub ended_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct TurnError {
    pub code: String,
    pub message: String,
}

impl From<&Fault> for TurnError {
    fn from(fault: &Fault) -> Self {
        Self { code: fault.code.clone(), message: fault.message.clone() }
    }
}

impl TurnError {
    pub fn of<T>(outcome: &Outcome<T>) -> Option<Self> {
        match outcome {
            Outcome::Succeeded(_) | Outcome::Cancelled { .. } => None,
            Outcome::Failed(fault) | Outcome::Uncertain(fault) => Some(fault.into()),
            Outcome::Expired { last_error } => {
                let cause =
                    last_error.as_ref().map(|fault| format!("; the last attempt failed: {}", fault.message));
                let message = format!("the deadline passed{}", cause.unwrap_or_default());
                Some(Self { code: "deadline_exceeded".to_owned(), message })
            }
        }
    }
}

/// What a turn needs from a person.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[schema(as = WaitingFor)]
pub enum Wait {
    Approval { id: String },
    Resume { reason: PauseReason },
}
