//! Writes prompts and replies in the JSON of the GenAI conventions, cut to fit a span.

use everturn_contracts::limits::SPAN_CONTENT_BYTES;
use everturn_contracts::{model::AskedCall, mounts::Function};
use serde_json::{Value, json};

use crate::{model::Message, text::head};

/// What a part costs besides its text.
const PART_BYTES: usize = 64;

/// The bytes that are left for one attribute.
struct Room(usize);

impl Room {
    fn take<'a>(&mut self, text: &'a str) -> &'a str {
        let kept = head(text, self.0);
        self.0 = self.0.saturating_sub(kept.len() + PART_BYTES);
        kept
    }

    fn text(&mut self, text: &str) -> Option<Value> {
        (!text.is_empty()).then(|| json!({"type": "text", "content": self.take(text)}))
    }

    fn reply<'a>(&mut self, text: &str, calls: impl Iterator<Item = &'a AskedCall>) -> Vec<Value> {
        let mut parts = Vec::from_iter(self.text(text));
        for call in calls {
            let arguments = self.take(&call.arguments);
            let arguments = serde_json::from_str(arguments).unwrap_or_else(|_| Value::from(arguments));
            parts
                .push(json!({"type": "tool_call", "id": call.id, "name": call.name, "arguments": arguments}));
        }
        parts
    }
}

/// Lists the tools by name and description. The conventions advise leaving out their schemas, which may be large.
pub(super) fn tools(functions: &[Function]) -> String {
    let mut room = Room(SPAN_CONTENT_BYTES);
    let describe = |function: &Function| json!({"type": "function", "name": function.name, "description": room.take(&function.description)});
    Value::from_iter(functions.iter().map(describe)).to_string()
}

pub(super) fn instructions(text: &str) -> String {
    Value::from_iter(Room(SPAN_CONTENT_BYTES).text(text)).to_string()
}

/// Returns the latest messages that fit. Files and thinking are left out.
pub(super) fn input(messages: &[Message]) -> String {
    let (mut room, mut latest_first) = (Room(SPAN_CONTENT_BYTES), Vec::new());
    for message in messages.iter().rev() {
        if room.0 == 0 {
            break;
        }
        match message {
            Message::User { text, .. } => {
                latest_first.push(json!({"role": "user", "parts": Vec::from_iter(room.text(text))}));
            }
            Message::Assistant(said) => {
                for exchange in said.exchanges.iter().rev() {
                    let (id, response) = (&exchange.call.id, room.take(&exchange.result));
                    let part = json!({"type": "tool_call_response", "id": id, "response": response});
                    latest_first.push(json!({"role": "tool", "parts": [part]}));
                }
                let parts = room.reply(&said.text, said.exchanges.iter().map(|exchange| &*exchange.call));
                latest_first.push(json!({"role": "assistant", "parts": parts}));
            }
        }
    }
    Value::from_iter(latest_first.into_iter().rev()).to_string()
}

pub(super) fn output(text: &str, calls: &[AskedCall], finish_reason: &str) -> String {
    let parts = Room(SPAN_CONTENT_BYTES).reply(text, calls.iter());
    json!([{"role": "assistant", "parts": parts, "finish_reason": finish_reason}]).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_history_is_cut_to_its_latest_messages_and_stays_json() {
        let said = |text: String| Message::User { text: text.into(), files: Vec::new(), time: None };
        let shown = input(&[said("first".into()), said("é".repeat(SPAN_CONTENT_BYTES)), said("last".into())]);
        assert!(shown.len() < SPAN_CONTENT_BYTES + 256 && !shown.contains("first"));
        assert_eq!(serde_json::from_str::<Value>(&shown).unwrap()[1]["parts"][0]["content"], "last");
    }
}
