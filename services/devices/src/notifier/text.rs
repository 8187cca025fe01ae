//! This module writes the text of notifications. The text may show on a locked screen, so it never quotes
//! another tool's arguments, or a question.

use std::time::Duration;

use everturn_contracts::{
    approval,
    calls::{Gate, OpenCall, Origin, ToolCall},
    guard,
};
use everturn_devices_contract::limits;
use everturn_devices_contract::notification::{Kind, Raised};
use everturn_sdk::{Invalid, StreamId, Timestamp, check_id};
use serde::Deserialize;

/// The arguments of `notify`.
#[derive(Deserialize)]
pub(super) struct Message {
    title: String,
    #[serde(default)]
    body: String,
    expires_in_seconds: Option<u32>,
}

impl Message {
    pub fn of(call: &ToolCall) -> Result<Self, Invalid> {
        let message: Self =
            call.arguments.decode().map_err(|error| Invalid::new("arguments", error.to_string()))?;
        check_id("title", message.title.trim())?;
        if message.body.len() > limits::NOTIFICATION_BYTES {
            let (length, limit) = (message.body.len(), limits::NOTIFICATION_BYTES);
            return Err(Invalid::new("body", format!("is {length} bytes long, and the limit is {limit}")));
        }
        Ok(message)
    }

    fn life(&self) -> Duration {
        let given = self.expires_in_seconds.map(|seconds| Duration::from_secs(seconds.into()));
        given.unwrap_or(limits::NOTIFICATION_LIFE).min(limits::TOOL_WAIT)
    }
}

/// Builds the notification, and names its stream. `time` is the time of the event that raised it.
pub(super) fn raised(
    kind: Kind,
    conversation: &StreamId,
    id: u64,
    OpenCall { request: call, gate, .. }: &OpenCall,
    time: Timestamp,
) -> Option<(StreamId, Raised)> {
    let (is_guards, mut question) = (matches!(call.origin, Origin::Guard { .. }), None);
    let (tool, name) = (&call.tool, conversation.name());
    let (title, body, expires_at) = match kind {
        Kind::Approval if call.tool == guard::REVIEW && is_guards => (
            "Review a text?".to_owned(),
            format!("A guard holds back a message or a reply in the conversation {name}."),
            call.approval.as_ref()?.expires_at,
        ),
        Kind::Approval => (
            format!("Approve {tool}?"),
            format!("A call in the conversation {name} waits for a person."),
            call.approval.as_ref()?.expires_at,
        ),
        Kind::Uncertain => (
            format!("Did {tool} happen?"),
            format!("Nobody knows whether a call in the conversation {name} took effect."),
            time + limits::NOTIFICATION_LIFE,
        ),
        Kind::Question => {
            let Gate::Asking { id, asked } = gate else { return None };
            question = Some(*id);
            let body = format!("The conversation {name} waits for its user's answer.");
            ("The agent has a question".to_owned(), body, asked.expires_at)
        }
        Kind::Message => {
            let message = Message::of(call).ok()?;
            let expires_at = time + message.life();
            (message.title.trim().to_owned(), message.body, expires_at)
        }
    };
    let stream = kind.stream(conversation, question.unwrap_or(id)).ok()?;
    let raised = Raised {
        id: stream.name().to_owned(),
        kind,
        title,
        body,
        conversation: name.to_owned(),
        channel: conversation.channel().map(str::to_owned),
        call: id.to_string(),
        approval: (kind == Kind::Approval).then(|| approval::id(conversation, id)),
        question: question.map(|question| question.to_string()),
        principal: call.principal.clone().filter(|_| !is_guards),
        expires_at,
    };
    Some((stream, raised))
}
