//! The events of a conversation's stream.

use crate::limits;
use everturn_base::{
    Blob, Invalid, Payload, StreamId, check_id, event, events, obligation,
    obligation::{AttemptFailed, Fault, Settled, Started},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    approval::Decider,
    calls::{CallEvent, ToolResult},
    client::Client,
    context::ContextEvent,
    external::ExternalEvent,
    feedback::Feedback,
    fork::Forked,
    guard::TextJudged,
    handoff::{HandedOff, Replied},
    model::{AskedCall, Finish, ModelName, Provenance, Usage},
    mounts::MountEvent,
    question::Question,
    recording::{CheckDue, Recording},
    sources::Sources,
    task::TaskEvent,
    tool::ToolRef,
    trusted::TrustedContext,
    usage::{Attribution, Spent},
    work::WorkEvent,
};

pub const KIND: &str = "conversations";
/// The code of a model call whose messages do not fit even with no history.
pub const TOO_LARGE: &str = "context_window_exceeded";
const STAND_IN_PREFIX: &str = "token/";

/// Returns the stream of a conversation that was started through the API.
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
        Spent(Spent),
        Hosted(HostedCall),
        HostedSettled(Settled<HostedCall>),
        Titled(Titled),
        Trusted(TrustedContext),
        PrincipalSet(PrincipalSet),
        Shared(Shared),
        Direct(Direct),
        Paused(Paused),
        Resumed(Resumed),
        TurnsPaused(TurnsPaused),
        Joined(TurnsJoined),
        HandedOff(HandedOff),
        Replied(Replied),
        Judged(TextJudged),
        Feedback(Feedback),
        Recording(Recording),
        CheckDue(CheckDue),
        Call(CallEvent),
        Mount(MountEvent),
        Context(ContextEvent),
        Task(TaskEvent),
        External(ExternalEvent),
        Forked(Forked),
        Work(WorkEvent),
    }
}

/// The conversation was created.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Created {}
event!(Created = "conversation/created");

/// A message to the agent. Its offset is the id of its turn.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, ToSchema)]
pub struct Message {
    pub text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(ignore)]
    pub files: Vec<File>,
    /// The agent that answers from here on. At first it is `default`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// Pins `agent` to this revision, until a later message names an agent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<u64>,
    #[serde(default)]
    pub policy: Policy,
    /// Who is speaking, if the conversation has no principal. Messages of different principals are never answered
    /// together.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub principal: Option<Principal>,
    /// How long to wait for further messages, so as to answer a burst together. The default is 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub debounce_ms: Option<u32>,
    /// A JSON Schema for this turn's reply, in place of the agent's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub response_schema: Option<serde_json::Value>,
    /// The id of the failed turn that this message retries. `agent` then applies only to this message.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_of: Option<u64>,
    /// The id of the question that this message answers. It is refused if that question is closed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answers: Option<String>,
    /// The agent domain sets this on the message that brings a background call's result. It is the call's id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(ignore)]
    pub result_of: Option<u64>,
    /// The gateway sets this for a request to its OpenAI-compatible API.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(ignore)]
    pub client: Option<Box<Client>>,
}
event!(Message = "conversation/message-received", public);

/// An image or another file that came with a message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct File {
    pub name: String,
    pub media_type: String,
    pub blob: Blob,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Policy {
    /// Answer it after the running turn.
    #[default]
    Queue,
    /// Join the running turn before its next model call. If there is no such call, answer it afterwards.
    Steer,
    /// Cancel the running turn, then answer.
    Interrupt,
    /// Let the model see it later, and do not answer.
    Context,
    /// The app that sends it answers it, and no agent does.
    External,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ToSchema)]
pub struct Principal {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    pub user: String,
}

impl Principal {
    /// Returns the principal of the conversations that a tenant's token creates without naming a user.
    pub fn stand_in(tenant: &str, token: &str) -> Self {
        Self { tenant: Some(tenant.to_owned()), user: format!("{STAND_IN_PREFIX}{token}") }
    }

    /// Returns whom evaluations are charged to. They must not use up the budget of a tenant whose turns they repeat.
    pub fn of_evaluations() -> Self {
        Self { tenant: None, user: "(evaluations)".to_owned() }
    }

    /// Returns whether this stands for a token, and so for any number of people.
    pub fn is_stand_in(&self) -> bool {
        self.user.starts_with(STAND_IN_PREFIX)
    }

    pub fn check(&self) -> Result<(), Invalid> {
        check_id("principal.user", &self.user)?;
        self.tenant.as_ref().map_or(Ok(()), |tenant| check_id("principal.tenant", tenant))
    }
}

impl Message {
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub fn is_blank(&self) -> bool {
        self.text.trim().is_empty() && self.files.is_empty()
    }

    pub fn check(&self) -> Result<(), Invalid> {
        if self.is_blank() && !self.client.as_ref().is_some_and(|client| client.has_content()) {
            return Err(Invalid::new("text", "must not be blank"));
        }
        if self.files.len() > limits::ATTACHMENTS {
            return Err(Invalid::new("attachments", format!("may be {} at most", limits::ATTACHMENTS)));
        }
        self.agent.as_ref().map_or(Ok(()), |agent| check_id("agent", agent))?;
        self.principal.as_ref().map_or(Ok(()), Principal::check)?;
        if self.revision.is_some() && self.agent.is_none() {
            return Err(Invalid::new("revision", "needs `agent` beside it"));
        }
        let for_an_agent = [
            ("agent", self.agent.is_some()),
            ("debounce_ms", self.debounce_ms.is_some()),
            ("response_schema", self.response_schema.is_some()),
        ];
        if self.policy == Policy::External
            && let Some((field, _)) = for_an_agent.into_iter().find(|(_, is_set)| *is_set)
        {
            return Err(Invalid::new(field, "means nothing with the policy `external`"));
        }
        if self.answers.is_some() && !matches!(self.policy, Policy::Queue | Policy::Steer) {
            return Err(Invalid::new("answers", "needs the policy `queue` or `steer`"));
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

/// Asks to cancel a turn and those that are answered with it. They end at once, or when the running model call has
/// stopped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CancelRequested {
    pub turn: u64,
}
event!(CancelRequested = "conversation/cancel-requested", public);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Titled {
    pub title: String,
}
event!(Titled = "conversation/titled");

/// Binds the conversation to a principal, whom all later messages are from. Only the first such event counts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PrincipalSet {
    pub principal: Principal,
}
event!(PrincipalSet = "conversation/principal-set");

/// Several people write here, so no message binds the conversation to its principal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Shared {}
event!(Shared = "conversation/shared");

/// The conversation is a direct message in a channel, which only its sender can read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Direct {}
event!(Direct = "conversation/direct");

/// The agent starts no model call and requests no tool call until [`Resumed`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Paused {
    pub by: Decider,
}
event!(Paused = "conversation/paused");

/// Resumes a conversation that a person paused, or that reached the step limit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Resumed {
    pub by: Decider,
}
event!(Resumed = "conversation/resumed");

/// These turns wait for [`Resumed`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TurnsPaused {
    pub turns: Vec<u64>,
    pub reason: PauseReason,
}
event!(TurnsPaused = "agent/turns-paused");

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum PauseReason {
    /// A person paused the conversation.
    Paused,
    /// The turn made as many model calls as it may without a person.
    StepLimit,
}

/// Queued turns have joined those that are being answered, with no model call between: to answer a question, or to
/// steer an agent's code. It repeats what they need of the past, because a turn depends on nothing before its message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TurnsJoined {
    /// All the turns that are now answered together.
    pub turns: Vec<u64>,
    pub agent: String,
    /// The run, if an agent's code answers them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<u64>,
    #[serde(default, skip_serializing_if = "crate::is_false")]
    pub guarded: bool,
    /// The questions that are still open, each with its call.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub questions: Vec<(u64, Question)>,
}
event!(TurnsJoined = "agent/turns-joined");

/// These turns fail with no further model call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TurnsRefused {
    pub turns: Vec<u64>,
    pub error: Fault,
}
event!(TurnsRefused = "agent/turns-refused");

/// One request to a model. The prompt is not stored: it follows from the stream and the revisions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ModelCall {
    /// The turns that it answers together. Those that the previous call lacked have joined to steer it.
    pub turns: Vec<u64>,
    pub agent: String,
    /// The agent's revision. It is 0 for the agent `default` until that is declared.
    pub revision: u64,
    /// The model to call, followed by its fallbacks.
    pub models: Vec<ModelName>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<ToolRef>,
    #[serde(default, skip_serializing_if = "Sources::is_empty")]
    pub sources: Sources,
    /// The agent's context window in tokens, if the agent states one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context_window: Option<u32>,
    /// An estimate of the tokens that the instructions and the tools take. No compaction can reduce it.
    #[serde(default)]
    pub fixed_tokens: u64,
    pub deadline_seconds: u64,
    /// Problems with the agent's tools. The call is made without the affected tools.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Fault>,
    /// The offsets of earlier messages whose turns failed before a model took them. They come first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unanswered: Vec<u64>,
    /// What the runtime tells the model. Each note joins the history.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// No user is shown its text until guards have judged it.
    #[serde(default, skip_serializing_if = "crate::is_false")]
    pub guarded: bool,
}
obligation!(ModelCall = "agent/model-call" => Reply);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Reply {
    pub text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<AskedCall>,
    /// The reply in its provider's format, if it holds more than text and calls: signed thinking, or
    /// the work of hosted tools. It goes back to the same model only.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub native: Vec<serde_json::Value>,
    /// The model that answered.
    pub model: ModelName,
    pub finish: Finish,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    #[serde(default, skip_serializing_if = "Attribution::is_unknown")]
    pub attribution: Attribution,
    /// The text has passed a response schema.
    #[serde(default, skip_serializing_if = "crate::is_false")]
    pub is_json: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provenance: Option<Provenance>,
    /// The window of the model that answered, if the model table has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub context_window: Option<u32>,
    /// The offsets of the hosted calls that the provider will run when this reply is sent back to it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deferred: Vec<u64>,
    /// Problems that did not stop the reply, such as a model that a fallback replaced, or a file that could not be
    /// read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Fault>,
}

impl Reply {
    pub fn ends_turn(&self) -> bool {
        self.finish == Finish::Calls || (self.calls.is_empty() && self.finish != Finish::Paused)
    }
}

/// The provider has begun to run one of its own tools. Everturn never runs it: an attempt only asks
/// the provider what became of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HostedCall {
    pub turns: Vec<u64>,
    pub model: ModelName,
    /// The provider's id for the call.
    pub id: String,
    /// The provider's id for the response, if that can be read back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub response: Option<String>,
    pub tool: String,
    pub input: Payload,
}
obligation!(HostedCall = "agent/hosted-call" => ToolResult);
