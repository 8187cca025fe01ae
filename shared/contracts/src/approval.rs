//! Asking a person about one tool call.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use everturn_base::{Payload, StreamId, Timestamp, event};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{conversation, is_false};

/// The part of a call's request which says that the call must not start until a person approves it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Needed {
    pub reason: Reason,
    pub expires_at: Timestamp,
    #[serde(default, skip_serializing_if = "is_false")]
    pub user_may_approve: bool,
    /// Why a guard asks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = ApprovalReason)]
pub enum Reason {
    /// The tool needs approval for every call, or for one with these arguments.
    Tool,
    /// An egress rule holds this request.
    EgressRule,
    /// Nobody knows whether an earlier call to this tool happened.
    EarlierCallUncertain,
    /// The turn has made this very call many times, and got the same result each time.
    RepeatedCall,
    /// A guard has asked for a person.
    Guard,
}

/// A user's worker has found that the arguments of a call need approval, although its request asked for none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Required {
    pub call: u64,
    pub needed: Needed,
}
event!(Required = "approval/required");

/// The call is in the project's inbox, and a person can answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Asked {
    pub call: u64,
    pub id: String,
}
event!(Asked = "approval/asked");

/// A person has approved or rejected a call. Only the first decision on a call counts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Decided {
    pub call: u64,
    pub verdict: Verdict,
    pub by: Decider,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
    /// The approver's own arguments, which take the place of the caller's. They have passed the tool's schema.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub arguments: Option<Payload>,
}
event!(Decided = "approval/decided");

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Approve,
    Reject,
}

/// Who made a decision.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ToSchema)]
pub struct Decider {
    /// The name of the token that was used; `admin` for `EVERTURN_TOKEN`.
    pub token: String,
    /// The person, if the token's holder or its conversation names one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
}

/// Names a call within its project, in characters that a URL or a shell leaves alone.
pub fn id(conversation: &StreamId, call: u64) -> String {
    let path = conversation.path();
    format!("{call}.{}", BASE64_URL_SAFE_NO_PAD.encode(path.split_once('/').unwrap_or_default().1))
}

pub fn parse_id(project: &str, id: &str) -> Option<(StreamId, u64)> {
    let (call, path) = id.split_once('.')?;
    let path = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(path).ok()?).ok()?;
    Some((StreamId::parse(project, &format!("{}/{path}", conversation::KIND)).ok()?, call.parse().ok()?))
}
