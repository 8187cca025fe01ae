//! Tool calls: obligations on a conversation's stream, which an agent or a script requests.

mod open;
mod view;

use crate::limits;
use everturn_base::{
    Blob, Invalid, Payload, event, events, obligation,
    obligation::{AttemptFailed, Deferred, Fault, Settled, Started},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::{
    open::{Answered, Gate, HostEvent, OpenCall, OpenCalls},
    view::{Approval, ApprovalStatus, Call, CallFile, CallStatus},
};
use crate::{
    account,
    approval::{Asked, Decided, Decider, Needed, Required},
    conversation::{File, Principal},
    guard::{CallPassed, Guard},
    is_false, question,
    tool::{Operation, ToolRef},
};

/// The code of a call that a person refused.
pub const REJECTED: &str = "rejected";
/// The code of a call that nobody approved in time.
pub const APPROVAL_EXPIRED: &str = "approval_expired";

/// A request to call a tool. Its arguments have already passed the tool's schema.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ToolCall {
    pub turns: Vec<u64>,
    pub origin: Origin,
    /// The name that it was called by.
    pub tool: String,
    /// The arguments keep the key order and the numbers that the caller wrote. No key occurs twice, so what is checked,
    /// shown and sent can be read in only one way.
    pub arguments: Payload,
    pub target: Target,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub principal: Option<Principal>,
    #[serde(default, skip_serializing_if = "is_false")]
    pub repeatable: bool,
    pub timeout_seconds: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<Needed>,
    /// For a script or a task, the tools that have an uncertain call in its caller. Calling one of them from the script
    /// or task needs approval too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub doubted: Vec<String>,
    #[serde(default, skip_serializing_if = "Handling::is_plain")]
    pub handling: Handling,
}
obligation!(ToolCall = "tool/call" => ToolResult);

/// What happens around a call, apart from its approval.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Handling {
    /// Its turn does not wait for it, and its result starts another.
    #[serde(default, skip_serializing_if = "is_false")]
    pub background: bool,
    /// The user is shown its result.
    #[serde(default, skip_serializing_if = "is_false")]
    pub show_result: bool,
    /// The tools that must judge it before it starts, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub guards: Vec<String>,
    /// For a script, the guards of the calls that it makes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inner_guards: Vec<Guard>,
}

impl Handling {
    fn is_plain(&self) -> bool {
        *self == Self::default()
    }
}

/// Who made a call, and its place among their calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Model {
        request: u64,
        index: usize,
    },
    Script {
        call: u64,
        index: usize,
    },
    /// A schedule made the call, so it belongs to no turn. `firing` is the offset of the event that asked for it.
    Schedule {
        firing: u64,
    },
    /// An agent's code made the call. `step` is the offset at which that step began.
    Code {
        step: u64,
    },
    /// The call judges the message, the call or the reply at the offset `subject`. Its arguments hold what no user may
    /// see yet.
    Guard {
        subject: u64,
        index: usize,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Http(ToolRef),
    /// An `http` tool with a method or templates, or an operation of an `openapi` tool. The operation is recorded, so a
    /// document that changes cannot change a call that was approved.
    Rest {
        tool: ToolRef,
        operation: Box<Operation>,
    },
    Mcp {
        server: ToolRef,
        function: String,
        /// The server says that the function changes nothing, so a failure never makes the call uncertain.
        #[serde(default, skip_serializing_if = "is_false")]
        read_only: bool,
    },
    Fetch(ToolRef),
    Script(ToolRef),
    Function {
        domain: String,
        tool: ToolRef,
    },
    /// `steps` is how many model calls the task may make.
    Agent {
        name: String,
        tool: ToolRef,
        steps: u32,
    },
    /// The arguments are [`ReadResult`].
    ReadResult,
    /// A function of an agent's code, which the worker that holds the turn runs.
    Step,
}

impl Target {
    pub fn tool(&self) -> Option<&ToolRef> {
        match self {
            Self::Http(tool) | Self::Fetch(tool) | Self::Script(tool) | Self::Mcp { server: tool, .. } => {
                Some(tool)
            }
            Self::Rest { tool, .. } | Self::Function { tool, .. } | Self::Agent { tool, .. } => Some(tool),
            Self::ReadResult | Self::Step => None,
        }
    }
}

/// The arguments of a `fetch` tool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fetch {
    pub url: String,
    pub method: Option<String>,
    #[serde(default)]
    pub headers: std::collections::BTreeMap<String, String>,
    pub body: Option<String>,
}

impl Fetch {
    pub fn method(&self) -> &str {
        self.method.as_deref().unwrap_or("GET")
    }
}

/// The arguments of the built-in tool that reads a further part of a large result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReadResult {
    /// The offset of the call's settlement.
    pub result: u64,
    /// The position in the result at which reading begins, in bytes.
    pub from: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ToolResult {
    /// The whole result, or only its beginning if `whole` is set.
    pub text: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub whole: Option<Blob>,
    /// Images and other files. The model is shown those that it can take, beside `text`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<File>,
    /// Where the result's data begins in the whole text, in bytes. A script is given only that part.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data_at: Option<u64>,
    /// The tool has marked this result as the user's to see.
    #[serde(default, skip_serializing_if = "is_false")]
    pub for_user: bool,
}

impl From<String> for ToolResult {
    fn from(text: String) -> Self {
        Self { text, ..Self::default() }
    }
}

impl ToolResult {
    /// Makes a result from a text. If the text is too large for an event, `put` stores it as a blob.
    pub async fn new<E, F>(text: String, put: impl FnOnce(Vec<u8>) -> F) -> Result<Self, E>
    where
        F: Future<Output = Result<Blob, E>>,
    {
        if text.len() <= limits::EXCERPT_BYTES {
            return Ok(text.into());
        }
        let excerpt = text[..text.floor_char_boundary(limits::EXCERPT_BYTES)].to_owned();
        Ok(Self { whole: Some(put(text.into_bytes()).await?), ..excerpt.into() })
    }
}

/// A call was refused before it was made, because the tool does not exist, the arguments are invalid, or the address is
/// denied.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Refused {
    pub turns: Vec<u64>,
    pub origin: Origin,
    pub tool: String,
    pub error: Fault,
}
event!(Refused = "tool/call-refused");

/// The domain that runs this call is late. It gets a short grace period, because it may be holding a result that it
/// could not append.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Overdue {
    pub call: u64,
}
event!(Overdue = "tool/call-overdue");

/// A running call has said how far it is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Progressed {
    pub call: u64,
    pub progress: Progress,
}
event!(Progressed = "tool/call-progressed");

/// How far a call is. The conversation's user is shown it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, ToSchema)]
#[schema(as = CallProgress)]
pub struct Progress {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The part that is done, from 0 to 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fraction: Option<f64>,
}

impl Progress {
    pub fn check(&self) -> Result<(), Invalid> {
        if self.message.as_ref().is_some_and(|message| message.len() > limits::PROGRESS_BYTES) {
            return Err(Invalid::new("message", format!("may be {} bytes at most", limits::PROGRESS_BYTES)));
        }
        if self.fraction.is_some_and(|fraction| !(0.0..=1.0).contains(&fraction)) {
            return Err(Invalid::new("fraction", "must be from 0 to 1"));
        }
        Ok(())
    }
}

/// Records what really happened to a call that was uncertain.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Resolved {
    pub call: u64,
    pub happened: bool,
    /// The call's result, or anything else that the model should know.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<String>,
    pub by: Decider,
}
event!(Resolved = "tool/call-resolved");

events! {
    pub enum CallEvent {
        Requested(ToolCall),
        Refused(Refused),
        Passed(CallPassed),
        Required(Required),
        Asked(Asked),
        Decided(Decided),
        AccountNeeded(account::Needed),
        AccountConnected(account::Connected),
        QuestionAsked(question::Asked),
        QuestionClosed(question::Closed),
        Progressed(Progressed),
        Started(Started<ToolCall>),
        AttemptFailed(AttemptFailed<ToolCall>),
        Deferred(Deferred<ToolCall>),
        Overdue(Overdue),
        Settled(Settled<ToolCall>),
        Resolved(Resolved),
    }
}

impl CallEvent {
    /// Returns the id of the call that this event is about. `offset` is the event's own offset.
    pub fn call(&self, offset: u64) -> u64 {
        match self {
            Self::Requested(_) | Self::Refused(_) => offset,
            Self::Overdue(Overdue { call })
            | Self::Passed(CallPassed { call, .. })
            | Self::QuestionAsked(question::Asked { call, .. })
            | Self::QuestionClosed(question::Closed { call, .. })
            | Self::Progressed(Progressed { call, .. })
            | Self::Required(Required { call, .. })
            | Self::Asked(Asked { call, .. })
            | Self::Decided(Decided { call, .. })
            | Self::AccountNeeded(account::Needed { call, .. })
            | Self::AccountConnected(account::Connected { call })
            | Self::Resolved(Resolved { call, .. }) => *call,
            Self::Started(Started { request, .. })
            | Self::AttemptFailed(AttemptFailed { request, .. })
            | Self::Deferred(Deferred { request, .. })
            | Self::Settled(Settled { request, .. }) => *request,
        }
    }
}
