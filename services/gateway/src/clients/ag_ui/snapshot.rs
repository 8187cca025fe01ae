//! The transcript as AG-UI's messages.

use everturn_contracts::limits;
use everturn_conversation::transcript::{self, Item, Paging, Role};
use serde_json::{Value, json};

use crate::{
    clients::{
        chat::{Chat, question_text},
        transcript::shown,
    },
    http::problem::Result,
};

/// The turn that a run follows. The run itself knows what the agent has said in it.
#[derive(Clone, Copy)]
pub(super) struct Followed {
    pub turn: u64,
    /// The offset at which the agent took it up. Until the run has read that far, it is the first offset after the run's
    /// start, because the transcript may be ahead of the run.
    pub since: u64,
}

impl Followed {
    fn has(self, item: &Item) -> bool {
        let is_since = item.id.parse::<u64>().is_ok_and(|offset| offset >= self.since);
        let is_own = item.turn.as_ref().is_some_and(|turn| turn.parse() == Ok(self.turn));
        item.role == Role::Assistant && (is_own || (is_since && item.person.is_none()))
    }
}

/// Returns the latest page of the transcript, without what the agent has said in the followed turn.
pub(super) async fn messages(chat: &Chat, followed: Option<Followed>) -> Result<Vec<Value>> {
    let reading = async {
        let paging =
            Paging { cursor: None, limit: limits::PAGE_ITEMS, is_backward: true, has_context: false };
        let mut items = transcript::page(&chat.stream, paging).await?.items;
        items.retain(|item| !followed.is_some_and(|followed| followed.has(item)));
        let mut messages = Vec::new();
        for item in items {
            let Item { id, role, text, question, call, person, .. } = shown(&chat.caller, item, false);
            if let Some(call) = call {
                messages.push(call_message(&call.id, &call.tool, "{}"));
                messages.push(result_message(&call.id, call.result.as_deref().unwrap_or_default()));
            } else if let (Role::User, Ok(offset)) = (role, id.parse()) {
                // The page keeps its own id, so that sending the message again is known for a repeat.
                let id = chat.id_of_message(offset).await?.unwrap_or(id);
                messages.push(json!({"id": id, "role": "user", "content": text}));
            } else if !text.is_empty() {
                let mut message = text_message(&id, &question.as_ref().map_or(text, question_text));
                if let Some(name) = person.and_then(|person| person.name) {
                    message["name"] = name.into();
                }
                messages.push(message);
            }
        }
        Ok(messages)
    };
    chat.store.with_deadline(Box::pin(reading)).await
}

pub(super) fn text_message(id: &str, text: &str) -> Value {
    json!({"id": id, "role": "assistant", "content": text})
}

pub(super) fn call_message(call: &str, tool: &str, arguments: &str) -> Value {
    let function = json!({"name": tool, "arguments": arguments});
    json!({"id": format!("call-{call}"), "role": "assistant", "toolCalls": [{"id": call, "type": "function", "function": function}]})
}

pub(super) fn result_message(call: &str, content: &str) -> Value {
    json!({"id": format!("result-{call}"), "role": "tool", "toolCallId": call, "content": content})
}
