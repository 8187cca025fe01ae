//! Turns, as a fold of a conversation. The agent and the gateway share this one reading.

use std::collections::BTreeMap;

use everturn_base::{
    Recorded, Reducer, Skip, Timestamp,
    obligation::{Fault, Outcome},
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    conversation::{ConversationEvent, Policy, Reply, TOO_LARGE},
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
    /// The reply: whole when the turn has succeeded, else as far as it got.
    pub text: String,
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
    pub attempts: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finish: Option<Finish>,
    /// Of the whole model call, which turns that were answered together share.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    /// How many of the oldest messages did not fit the model's window.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub omitted_messages: Option<usize>,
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpenTurn {
    pub turn: Turn,
    /// The offset of the model call that is answering it.
    pub call: Option<u64>,
    /// Whether attempt number `turn.attempts` of that call is under way.
    pub is_streaming: bool,
    /// It shares that call, so if the call is too large it is queued again, to be answered alone.
    may_go_alone: bool,
}

/// The turns that have not ended, by their message's offset.
///
/// A turn depends on nothing before its message, so a fold may begin at any offset.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct OpenTurns(pub BTreeMap<u64, OpenTurn>);

impl Reducer for OpenTurns {
    type Consumes = ConversationEvent;

    fn reduce(&mut self, event: &Recorded<ConversationEvent>) -> Result<(), Skip> {
        self.advance(event).map(drop)
    }
}

impl OpenTurns {
    /// Folds an event, and returns the turns that it ended.
    pub fn advance(&mut self, recorded: &Recorded<ConversationEvent>) -> Result<Vec<(u64, Turn)>, Skip> {
        match &recorded.event {
            ConversationEvent::Message(message) => {
                message.check().map_err(|invalid| Skip::because(invalid.to_string()))?;
                let status =
                    if message.policy == Policy::Context { Status::Succeeded } else { Status::Queued };
                let turn = Turn::new(recorded.offset, recorded.time, status);
                self.0.insert(
                    recorded.offset,
                    OpenTurn { turn, call: None, is_streaming: false, may_go_alone: false },
                );
            }
            ConversationEvent::CancelRequested(cancel) => {
                self.queued(&[cancel.turn]).for_each(|open| open.turn.status = Status::Cancelled);
                self.0.entry(cancel.turn).and_modify(|open| open.may_go_alone = false);
            }
            ConversationEvent::Refused(refusal) => {
                self.queued(&refusal.turns).for_each(|open| open.turn.fail((&refusal.error).into()));
            }
            ConversationEvent::Requested(call) => self.queued(&call.turns).for_each(|open| {
                open.call = Some(recorded.offset);
                open.may_go_alone = call.turns.len() > 1;
                open.turn.status = Status::Running;
                open.turn.agent = Some(call.agent.clone());
                open.turn.revision = Some(call.revision);
                open.turn.model = call.models.first().map(ToString::to_string);
            }),
            ConversationEvent::Started(started) => self.answered_by(started.request).for_each(|open| {
                open.is_streaming = true;
                open.turn.attempts = started.attempt;
            }),
            ConversationEvent::AttemptFailed(failed) => self.answered_by(failed.request).for_each(|open| {
                open.is_streaming = false;
                open.turn.last_error = Some((&failed.error).into());
            }),
            ConversationEvent::Settled(settled) => {
                let is_too_large =
                    matches!(&settled.outcome, Outcome::Failed(fault) if fault.code == TOO_LARGE);
                for open in self.answered_by(settled.request) {
                    if is_too_large && open.may_go_alone {
                        (open.turn.status, open.call, open.is_streaming) = (Status::Queued, None, false);
                    } else {
                        open.turn.settle(&settled.outcome);
                    }
                }
            }
        }
        let ended = self.0.extract_if(.., |_, open| !open.turn.status.is_open());
        Ok(ended
            .map(|(id, open)| (id, Turn { ended_at: Some(recorded.time), last_error: None, ..open.turn }))
            .collect())
    }

    fn queued<'a>(&'a mut self, turns: &'a [u64]) -> impl Iterator<Item = &'a mut OpenTurn> {
        self.0.iter_mut().filter(|(id, open)| open.call.is_none() && turns.contains(id)).map(|(_, open)| open)
    }

    fn answered_by(&mut self, call: u64) -> impl Iterator<Item = &mut OpenTurn> {
        self.0.values_mut().filter(move |open| open.call == Some(call))
    }
}

impl Turn {
    fn new(offset: u64, created_at: Timestamp, status: Status) -> Self {
        Self {
            id: offset.to_string(),
            status,
            text: String::new(),
            error: None,
            last_error: None,
            agent: None,
            revision: None,
            model: None,
            attempts: 0,
            finish: None,
            usage: None,
            omitted_messages: None,
            created_at,
            ended_at: None,
        }
    }

    fn fail(&mut self, error: TurnError) {
        self.status = Status::Failed;
        self.error = Some(error);
    }

    fn settle(&mut self, outcome: &Outcome<Reply>) {
        match outcome {
            Outcome::Succeeded(reply) => {
                self.status = Status::Succeeded;
                self.text.clone_from(&reply.text);
                self.model = Some(reply.model.to_string());
                self.finish = Some(reply.finish);
                self.usage = reply.usage;
                self.omitted_messages = reply.omitted_messages;
            }
            Outcome::Cancelled { output } => {
                self.status = Status::Cancelled;
                self.text.clone_from(output);
            }
            Outcome::Failed(fault) | Outcome::Uncertain(fault) => self.fail(fault.into()),
            Outcome::Expired { last_error } => {
                let cause =
                    last_error.as_ref().map(|fault| format!("; the last attempt failed: {}", fault.message));
                let message = format!("the turn's deadline passed{}", cause.unwrap_or_default());
                self.fail(TurnError { code: "deadline_exceeded".to_owned(), message });
            }
        }
    }
}
