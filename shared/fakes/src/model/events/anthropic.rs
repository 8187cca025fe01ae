//! Anthropic's Messages.

use serde_json::{Value, json};

use super::{Context, Events, halves, named, sign};
use crate::model::{Call, Format, Hosted, HostedTool, Stop, refusal::Refusal};

pub(super) struct Anthropic {
    context: Context,
    /// That of the block which is open, or of the next.
    index: usize,
    in_text: bool,
}

impl Anthropic {
    pub fn new(context: Context) -> Self {
        Self { context, index: 0, in_text: false }
    }

    fn open(&mut self, block: Value) -> String {
        self.close_text()
            + &named(json!({ "type": "content_block_start", "index": self.index, "content_block": block }))
    }

    fn add(&self, delta: Value) -> String {
        named(json!({ "type": "content_block_delta", "index": self.index, "delta": delta }))
    }

    fn close(&mut self) -> String {
        self.index += 1;
        named(json!({ "type": "content_block_stop", "index": self.index - 1 }))
    }

    fn close_text(&mut self) -> String {
        if std::mem::take(&mut self.in_text) { self.close() } else { String::new() }
    }

    fn block(&mut self, block: Value, deltas: impl IntoIterator<Item = Value>) -> String {
        let mut events = self.open(block);
        events.extend(deltas.into_iter().map(|delta| self.add(delta)));
        events + &self.close()
    }

    fn hosted_id(&self, hosted: &Hosted) -> String {
        format!("srvtoolu_{}_{}", self.context.serial, hosted.number)
    }
}

fn input_deltas(input: &str) -> [Value; 2] {
    halves(input).map(|half| json!({ "type": "input_json_delta", "partial_json": half }))
}

impl Events for Anthropic {
    fn start(&mut self) -> String {
        let message = json!({
            "id": "msg_fake", "type": "message", "role": "assistant", "model": self.context.model,
            "content": [], "usage": { "input_tokens": self.context.input_tokens, "output_tokens": 0 },
        });
        named(json!({ "type": "message_start", "message": message })) + &named(json!({ "type": "ping" }))
    }

    fn delta(&mut self, text: &str) -> String {
        let start =
            if self.in_text { String::new() } else { self.open(json!({ "type": "text", "text": "" })) };
        self.in_text = true;
        start + &self.add(json!({ "type": "text_delta", "text": text }))
    }

    fn thought(&mut self, text: &str, is_signed: bool) -> String {
        let mut deltas =
            halves(text).map(|half| json!({ "type": "thinking_delta", "thinking": half })).to_vec();
        if is_signed {
            deltas.push(json!({ "type": "signature_delta", "signature": sign(&self.context.model, text) }));
        }
        self.block(json!({ "type": "thinking", "thinking": "", "signature": "" }), deltas)
    }

    fn call(&mut self, call: &Call) -> String {
        let id = self.context.call_id("toolu", call);
        let mut block = json!({ "type": "tool_use", "id": id, "name": call.name, "input": {} });
        let whole = self.context.whole_arguments(call).and(serde_json::from_str(&call.arguments).ok());
        match whole {
            Some(input) => {
                block["input"] = input;
                self.block(block, [])
            }
            None => self.block(block, input_deltas(&call.arguments)),
        }
    }

    fn begin(&mut self, hosted: &Hosted) -> String {
        let (name, input) = match hosted.tool {
            HostedTool::WebSearch => ("web_search", json!({ "query": hosted.input })),
            HostedTool::CodeExecution => ("bash_code_execution", json!({ "command": hosted.input })),
        };
        let block =
            json!({ "type": "server_tool_use", "id": self.hosted_id(hosted), "name": name, "input": {} });
        self.block(block, input_deltas(&input.to_string()))
    }

    fn end(&mut self, hosted: &Hosted, result: &Result<String, String>) -> String {
        let kind = match hosted.tool {
            HostedTool::WebSearch => "web_search_tool_result",
            HostedTool::CodeExecution => "bash_code_execution_tool_result",
        };
        let content = match (hosted.tool, result) {
            (_, Err(code)) => json!({ "type": format!("{kind}_error"), "error_code": code }),
            (HostedTool::WebSearch, Ok(url)) => {
                json!([{ "type": "web_search_result", "url": url, "title": "A page", "encrypted_content": "opaque" }])
            }
            (HostedTool::CodeExecution, Ok(output)) => {
                json!({ "type": "bash_code_execution_result", "stdout": output, "stderr": "", "return_code": 0 })
            }
        };
        self.block(json!({ "type": kind, "tool_use_id": self.hosted_id(hosted), "content": content }), [])
    }

    fn error(&mut self, status: u16) -> String {
        named(Refusal::scripted(status).body(Format::Anthropic))
    }

    fn finish(&mut self, stop: Stop) -> String {
        let reason = match stop {
            Stop::Done if self.context.stops_for_calls() => "tool_use",
            Stop::Done => "end_turn",
            Stop::Length => "max_tokens",
            Stop::Refusal => "refusal",
            Stop::Paused => "pause_turn",
        };
        let usage = json!({ "output_tokens": self.context.output_tokens });
        self.close_text()
            + &named(json!({ "type": "message_delta", "delta": { "stop_reason": reason }, "usage": usage }))
            + &named(json!({ "type": "message_stop" }))
    }
}
