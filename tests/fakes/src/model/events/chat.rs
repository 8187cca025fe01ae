//! OpenAI's Chat Completions, and the ways in which compatible servers differ from it.

use serde_json::{Value, json};

use super::{Context, Events, halves, sign};
use crate::model::{Call, Format, Hosted, Quirk, Stop, refusal::Refusal};

pub(super) struct Chat {
    pub context: Context,
    /// Usage is reported only when asked for.
    pub wants_usage: bool,
}

impl Chat {
    fn choice(&self, delta: Value, finish_reason: Option<&str>) -> String {
        self.chunk(json!([{ "index": 0, "delta": delta, "finish_reason": finish_reason }]), Value::Null)
    }

    fn chunk(&self, choices: Value, usage: Value) -> String {
        let data = json!({
            "id": "chatcmpl-fake", "object": "chat.completion.chunk", "created": 0,
            "model": self.context.model, "choices": choices, "usage": usage,
        });
        format!("data: {data}\n\n")
    }

    /// Returns the `function` of each delta.
    fn pieces(&self, call: &Call) -> Vec<Value> {
        if let Some(arguments) = self.context.whole_arguments(call) {
            return vec![json!({ "name": call.name, "arguments": arguments })];
        }
        let is_repeated = self.context.has(Quirk::RepeatedName);
        let is_split = self.context.has(Quirk::SplitName) && !is_repeated;
        let names = if is_split { halves(&call.name).to_vec() } else { vec![call.name.as_str()] };
        let names = names.into_iter().map(|name| json!({ "name": name, "arguments": "" }));
        let name = is_repeated.then_some(&call.name);
        names.chain(halves(&call.arguments).map(|half| json!({ "name": name, "arguments": half }))).collect()
    }
}

impl Events for Chat {
    fn start(&mut self) -> String {
        self.choice(json!({ "role": "assistant", "content": "" }), None)
    }

    fn delta(&mut self, text: &str) -> String {
        self.choice(json!({ "content": text }), None)
    }

    fn thought(&mut self, text: &str, _is_signed: bool) -> String {
        self.choice(json!({ "content": null, "reasoning_content": text }), None)
    }

    fn call(&mut self, call: &Call) -> String {
        let index = if self.context.has(Quirk::SameIndex) { 0 } else { self.context.calls };
        let mut id = self.context.call_id("call", call);
        let mut events = String::new();
        for function in self.pieces(call) {
            let mut delta = json!({ "type": "function", "function": function });
            if !self.context.has(Quirk::NoIndex) {
                delta["index"] = index.into();
            }
            if let Some(id) = id.take() {
                delta["id"] = id.into();
            }
            if events.is_empty() && self.context.has(Quirk::SignedCalls) {
                let signature = sign(&self.context.model, "");
                delta["extra_content"] = json!({ "google": { "thought_signature": signature } });
            }
            events += &self.choice(json!({ "tool_calls": [delta] }), None);
        }
        events
    }

    fn begin(&mut self, _: &Hosted) -> String {
        panic!("Chat Completions has no hosted tools")
    }

    fn end(&mut self, hosted: &Hosted, _: &Result<String, String>) -> String {
        self.begin(hosted)
    }

    fn error(&mut self, status: u16) -> String {
        format!("data: {}\n\n", Refusal::scripted(status).body(Format::OpenAi))
    }

    fn finish(&mut self, stop: Stop) -> String {
        let reason = match stop {
            Stop::Done if self.context.stops_for_calls() => "tool_calls",
            Stop::Done | Stop::Paused => "stop",
            Stop::Length => "length",
            Stop::Refusal => "content_filter",
        };
        let mut events = self.choice(json!({}), Some(reason));
        if self.wants_usage {
            events += &self.chunk(json!([]), self.context.tokens.in_chat(&self.context.model));
        }
        events + "data: [DONE]\n\n"
    }
}
