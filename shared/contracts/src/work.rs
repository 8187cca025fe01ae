//! Work that users' own workers do: the turns of an agent that is written as code, and the calls to a worker's tools.
//!
//! A *run* is the answering of some turns by code, and its id is the offset of its [`RunBegun`]. A piece of *work* is a
//! run or a tool call. A *lease* is one worker's hold on it, and its epoch is the offset of its [`Claimed`].

use everturn_base::{
    Payload, Timestamp, event, events,
    obligation::{Fault, Outcome},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{conversation::Principal, guard::Guard, is_false, sources::Sources};

/// The domain that offers work to users' workers.
pub const DOMAIN: &str = "workers";
/// The built-in tool through which an agent's code takes the messages that steer its turn. Its result is a JSON list of
/// objects with `turn` and `text`.
pub const TAKE_MESSAGES: &str = "take_messages";
/// The attempt number under which a step's live text is published. The offset of its [`StepBegun`] serves as the request.
pub const ATTEMPT: u32 = 1;

/// These turns are for an agent that a user's worker runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RunBegun {
    /// The turns that it answers together.
    pub turns: Vec<u64>,
    pub agent: String,
    pub revision: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub principal: Option<Principal>,
    /// The tools with an uncertain call in the conversation that handed this one its task.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub doubted: Vec<String>,
    /// The failed turns that these turns retry.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub retry_of: Vec<u64>,
    #[serde(default, skip_serializing_if = "Sources::is_empty")]
    pub sources: Sources,
    /// The agent's guards. Those on calls judge the steps of the kind `tool` too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub guards: Vec<Guard>,
    /// The code is given these texts in place of the messages at these offsets, which guards have rewritten.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rewritten: Vec<(u64, String)>,
}
event!(RunBegun = "work/run-begun");

/// No worker has taken a run or a call for some seconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Unclaimed {
    /// The offset of the run or the call.
    pub work: u64,
    /// The agent or the tool.
    pub name: String,
}
event!(Unclaimed = "work/unclaimed");

/// A worker has taken a run or a call. This event's offset is the epoch of its lease.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Claimed {
    /// The offset of the run or the call.
    pub work: u64,
    pub worker: String,
    pub build: String,
    /// A random part of the lease's id. It tells the lease from one at the same offset after a restore.
    pub nonce: String,
}
event!(Claimed = "work/claimed");

/// A lease has ended before its work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Released {
    /// The offset of the run or the call.
    pub work: u64,
    pub reason: Release,
}
event!(Released = "work/released");

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Release {
    /// The worker was not heard from in time.
    Lapsed,
    /// The worker gave the work back, because it is shutting down.
    Drained,
    /// The work is offered again once one of these steps can go on. A call has no steps, and waits for its approval.
    Parked { steps: Vec<u64> },
    /// The worker's code no longer fits the recorded steps, so only another build is offered the run.
    Held { error: Fault },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum StepKind {
    /// A function that the code runs. A tool call follows this event.
    Step,
    /// A function that a model chose. A tool call follows this event.
    Tool,
    /// A model call, or other repeatable work that gives text for the reader.
    Model,
    /// A timer.
    Sleep,
    /// A wait for a signal.
    Signal,
    /// A call to one of the project's tools, which the agent domain requests.
    Call,
    /// A task for another agent, which the agent domain requests.
    Agent,
}

/// A run has reached a step. A `model` step whose lease ended begins again under the same key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StepBegun {
    pub run: u64,
    pub key: String,
    pub kind: StepKind,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// The arguments of a `call` or an `agent` step. Those of a function are in its tool call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Payload>,
    /// When a sleep ends, or a wait for a signal gives up.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
}
event!(StepBegun = "work/step-begun");

/// A step has its outcome. For a step with a tool call, this event is present only if the call's own result is not
/// what a replay needs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StepFinished {
    /// The offset at which the step began.
    pub step: u64,
    pub outcome: Outcome<Payload>,
    /// What a `model` step adds to its turn's text. If it was cancelled, that is the outcome's output instead.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub text: String,
    /// The offset of the event that holds its result, if that is the signal which it took, or is in a turn that this
    /// one retries.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<u64>,
}
event!(StepFinished = "work/step-finished");

/// A run has ended, and with it its lease and any of its turns that are still open.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RunEnded {
    pub run: u64,
    /// What it adds to the turns' text. It is empty if the last `model` step has said the reply already.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub text: String,
    /// The reply as JSON.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<Payload>,
    /// Why the turns failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Fault>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub history: Option<SavedHistory>,
}
event!(RunEnded = "work/run-ended");

/// What one run adds to a conversation's history, in its framework's own form.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, ToSchema)]
pub struct SavedHistory {
    /// The name of that form, such as `pydantic-ai`.
    pub format: String,
    #[schema(value_type = Vec<Value>)]
    pub items: Vec<Payload>,
    /// The items stand for the earlier turns too, which are dropped.
    #[serde(default, skip_serializing_if = "is_false")]
    pub replaces: bool,
}

/// Something has happened for which an agent's code may wait. Each signal ends one wait for its name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, ToSchema)]
pub struct Signal {
    pub name: String,
    /// What the wait returns.
    #[serde(default)]
    #[schema(value_type = Option<Value>)]
    pub data: Payload,
}
event!(Signal = "work/signal");

events! {
    pub enum WorkEvent {
        RunBegun(RunBegun),
        Unclaimed(Unclaimed),
        Claimed(Claimed),
        Released(Released),
        StepBegun(StepBegun),
        StepFinished(StepFinished),
        RunEnded(RunEnded),
        Signal(Signal),
    }
}
