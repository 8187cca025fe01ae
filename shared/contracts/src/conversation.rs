//! The events of a conversation's stream.

use everturn_base::{
    Invalid, StreamId, check_id, event, events, limits, obligation,
    obligation::{AttemptFailed, Fault, Settled, Started},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::{Finish, ModelName, Usage};

pub const KIND: &str = "conversations";
/// The code of a model call whose messages do not fit even with no history.
pub const TOO_LARGE: &str = "context_window_exceeded";

/// The stream of a conversation that was started through the API.
pub fn stream(project: &str, id: &str) -> Result<StreamId, Invalid> {
    check_id("id", id)?;
    StreamId::new(project, [KIND, id])
}

events! {
    pub enum ConversationEvent {
        Message(Message),
        CancelRequested(CancelRequested),
        Refused(TurnsRefused),
        Requested(ModelCall),
        Started(Started<ModelCall>),
        AttemptFailed(AttemptFailed<ModelCall>),
        Settled(Settled<ModelCall>),
    }
}

/// A conversation's birth.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Created {}
event!(Created = "conversation/created");

/// Something said to the agent. Its offset is its turn's id.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, ToSchema)]
pub struct Message {
    pub text: String,
    /// The agent that answers from here on. At first it is `default`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// Pins `agent` to this revision, until a later message names an agent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<u64>,
    #[serde(default)]
    pub policy: Policy,
    /// Who speaks. Messages of different principals are never answered together.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub principal: Option<Principal>,
    /// How long to wait for further messages, so as to answer a burst together. The default is 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub debounce_ms: Option<u32>,
    /// Set by a retry, to the failed turn. `agent` then answers this message alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_of: Option<u64>,
}
event!(Message = "conversation/message-received", public);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Policy {
    /// Answer it after the running turn.
    #[default]
    Queue,
    /// Cancel the running turn, then answer.
    Interrupt,
    /// Let the model see it later, and do not answer.
    Context,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ToSchema)]
pub struct Principal {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    pub user: String,
}

impl Message {
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub fn check(&self) -> Result<(), Invalid> {
        if self.text.trim().is_empty() {
            return Err(Invalid::new("text", "must not be blank"));
        }
        let principal = self.principal.as_ref();
        for (field, id) in [
            ("agent", self.agent.as_ref()),
            ("principal.user", principal.map(|principal| &principal.user)),
            ("principal.tenant", principal.and_then(|principal| principal.tenant.as_ref())),
        ] {
            id.map_or(Ok(()), |id| check_id(field, id))?;
        }
        if self.revision.is_some() && self.agent.is_none() {
            return Err(Invalid::new("revision", "needs `agent` beside it"));
        }
        if u128::from(self.debounce_ms.unwrap_or(0)) > limits::DEBOUNCE.as_millis() {
            return Err(Invalid::new(
                "debounce_ms",
                format!("must be {} at most", limits::DEBOUNCE.as_millis()),
            ));
        }
        Ok(())
    }
}

/// Ends a queued turn at once, and asks the agent to stop a running one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CancelRequested {
    pub turn: u64,
}
event!(CancelRequested = "conversation/cancel-requested", public);

/// These turns fail with no model call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TurnsRefused {
    pub turns: Vec<u64>,
    pub error: Fault,
}
event!(TurnsRefused = "agent/turns-refused");

/// One request to a model. The prompt is not stored: it follows from the stream and the revision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ModelCall {
    /// The turns that it answers together.
    pub turns: Vec<u64>,
    pub agent: String,
    /// 0 for the agent `default` before it is declared.
    pub revision: u64,
    /// The model, then its fallbacks.
    pub models: Vec<ModelName>,
    pub deadline_seconds: u64,
}
obligation!(ModelCall = "agent/model-call" => Reply);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reply {
    pub text: String,
    /// The model that answered.
    pub model: ModelName,
    pub finish: Finish,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    /// How many of the oldest messages were left out, to fit the model's window.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub omitted_messages: Option<usize>,
}
