//! Computes turns from a conversation's events. The agent and the gateway both use this reducer.

mod code;
mod external;
mod held;
mod open;
mod waits;

use everturn_base::{
    Payload, Timestamp,
    obligation::{Fault, Outcome},
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::{
    code::CodeRun,
    external::External,
    held::HeldReply,
    open::{OpenTurn, OpenTurns},
};
use crate::{
    account,
    conversation::PauseReason,
    model::{Finish, Usage},
    question::Question,
    work::{StepBegun, StepKind},
};

pub const STEP_SEPARATOR: &str = "\n\n";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Queued,
    Running,
    /// The turn is waiting for a person, a worker, a timer or a signal.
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
    /// The last step's text as JSON, if it had to pass a response schema.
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
    /// Problems that did not stop the turn, such as a tool that could not be offered.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<TurnError>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The number of attempts, summed over all the turn's model calls.
    pub attempts: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finish: Option<Finish>,
    /// The usage of every attempt of the turn's model calls, and of its tasks. Turns that were answered together share
    /// it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub ended_at: Option<Timestamp>,
}

impl Turn {
    pub fn add_step(&mut self, text: &str) {
        add_step(&mut self.text, text);
    }

    /// Returns the question that the turn waits for its user to answer.
    pub fn question(&self) -> Option<&Question> {
        self.waiting_for
            .iter()
            .find_map(|wait| if let Wait::Question(question) = wait { Some(question) } else { None })
    }
}

fn add_step(so_far: &mut String, text: &str) {
    if !so_far.is_empty() && !text.is_empty() {
        so_far.push_str(STEP_SEPARATOR);
    }
    so_far.push_str(text);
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

/// What a turn is waiting for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[schema(as = WaitingFor)]
pub enum Wait {
    Approval {
        id: String,
    },
    /// A guard has asked a person to look at a message or a reply. `id` is that of an approval, whose arguments the
    /// conversation's user must not be shown.
    Review {
        id: String,
    },
    Question(Question),
    Account(account::Request),
    Resume {
        reason: PauseReason,
    },
    /// No worker has taken the agent or the tool with this name.
    Worker {
        name: String,
        /// Why the worker that had the turn could not go on with it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        error: Option<TurnError>,
    },
    Sleep {
        #[schema(value_type = String, format = DateTime)]
        until: Timestamp,
    },
    Signal {
        name: String,
    },
}

impl Wait {
    /// Returns what a step of an agent's code waits for, if it is a sleep or a wait for a signal.
    pub fn of_step(step: &StepBegun) -> Option<Self> {
        match step.kind {
            StepKind::Sleep => Some(Self::Sleep { until: step.until? }),
            StepKind::Signal => Some(Self::Signal { name: step.name.clone() }),
            _ => None,
        }
    }

    /// Returns whether somebody has to be asked. The other waits may end with nobody in the conversation doing anything.
    pub fn needs_person(&self) -> bool {
        matches!(
            self,
            Self::Approval { .. }
                | Self::Review { .. }
                | Self::Question(_)
                | Self::Account(_)
                | Self::Resume { .. }
        )
    }
}
