//! Tool calls: obligations on a conversation's stream, which an agent or a script requests.

mod open;
mod view;

use everturn_base::{
    Blob, Payload, event, events, limits, obligation,
    obligation::{AttemptFailed, Deferred, Fault, Settled, Started},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::{
    open::{Gate, HostEvent, OpenCall, OpenCalls},
    view::{Approval, ApprovalStatus, Call, CallStatus},
};
use crate::{
    approval::{Asked, Decided, Decider, Needed},
    conversation::Principal,
    is_false,
    tool::ToolRef,
};

/// The code of a call that a person refused.
pub const REJECTED: &str = "rejected";
/// The code of a call that nobody approved in time.
pub const APPROVAL_EXPIRED: &str = "approval_expired";

/// Its arguments have passed the tool's schema.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ToolCall {
    pub turns: Vec<u64>,
    pub origin: Origin,
    /// The name that it was called by.
    pub tool: String,
    /// Canonical JSON, so that what is checked, shown and sent can be read in only one way.
    pub arguments: Payload,
    pub target: Target,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub principal: Option<Principal>,
    #[serde(default, skip_serializing_if = "is_false")]
    pub repeatable: bool,
    pub timeout_seconds: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<Needed>,
    /// For a script or a task: the tools that its caller doubts, and that it must doubt too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub doubted: Vec<String>,
}
obligation!(ToolCall = "tool/call" => ToolResult);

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
    /// The call belongs to no turn. `firing` is the offset of the event that called for it.
    Schedule {
        firing: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Http(ToolRef),
    Mcp {
        server: ToolRef,
        function: String,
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
}

impl Target {
    pub fn tool(&self) -> Option<&ToolRef> {
        match self {
            Self::Http(tool) | Self::Fetch(tool) | Self::Script(tool) | Self::Mcp { server: tool, .. } => {
                Some(tool)
            }
            Self::Function { tool, .. } | Self::Agent { tool, .. } => Some(tool),
            Self::ReadResult => None,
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

/// The arguments of the built-in tool that reads on in a large result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReadResult {
    /// The offset of the call's settlement.
    pub result: u64,
    /// In bytes.
    pub from: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ToolResult {
    /// The whole result, or with `whole` its beginning.
    pub text: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub whole: Option<Blob>,
}

impl ToolResult {
    /// `put` stores a text that is too large for the journal.
    pub async fn new<E, F>(text: String, put: impl FnOnce(Vec<u8>) -> F) -> Result<Self, E>
    where
        F: Future<Output = Result<Blob, E>>,
    {
        if text.len() <= limits::EXCERPT_BYTES {
            return Ok(Self { text, whole: None });
        }
        let excerpt = text[..text.floor_char_boundary(limits::EXCERPT_BYTES)].to_owned();
        Ok(Self { text: excerpt, whole: Some(put(text.into_bytes()).await?) })
    }
}

/// A call that was never made: no such tool, bad arguments, or an address that is denied.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Refused {
    pub turns: Vec<u64>,
    pub origin: Origin,
    pub tool: String,
    pub error: Fault,
}
event!(Refused = "tool/call-refused");

/// The call's host is late. It gets a last moment, since it may be holding a result that it could not append.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Overdue {
    pub call: u64,
}
event!(Overdue = "tool/call-overdue");

/// What really became of an uncertain call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Resolved {
    pub call: u64,
    pub happened: bool,
    /// Its result, or whatever else the model should know.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<String>,
    pub by: Decider,
}
event!(Resolved = "tool/call-resolved");

events! {
    pub enum CallEvent {
        Requested(ToolCall),
        Refused(Refused),
        Asked(Asked),
        Decided(Decided),
        Started(Started<ToolCall>),
        AttemptFailed(AttemptFailed<ToolCall>),
        Deferred(Deferred<ToolCall>),
        Overdue(Overdue),
        Settled(Settled<ToolCall>),
        Resolved(Resolved),
    }
}

impl CallEvent {
    /// The id of the call that this event, at `offset`, is about.
    pub fn call(&self, offset: u64) -> u64 {
        match self {
            Self::Requested(_) | Self::Refused(_) => offset,
            Self::Overdue(Overdue { call })
            | Self::Asked(Asked { call, .. })
            | Self::Decided(Decided { call, .. })
            | Self::Resolved(Resolved { call, .. }) => *call,
            Self::Started(Started { request, .. })
            | Self::AttemptFailed(AttemptFailed { request, .. })
            | Self::Deferred(Deferred { request, .. })
            | Self::Settled(Settled { request, .. }) => *request,
        }
    }
}
