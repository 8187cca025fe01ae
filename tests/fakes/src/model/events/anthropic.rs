//! Anthropic's Messages.

use serde_json::{Value, json};

use super::{Context, Events, container_id, halves, named};
use crate::model::{
    Call, Format, Hosted, HostedTool, Stop, binding::Prefix, hosted::deferred_calls, refusal::Refusal,
    request::string,
};

pub(super) struct Anthropic {
    context: Context,
    /// The index of the open block, or else of the next one.
    index: usize,
    /// The text so far, while a text block is open.
    text: Option<String>,
    prefix: Prefix,
    /// The tool and the id of each hosted call that an earlier reply left to this one.
    deferred: Vec<(HostedTool, String)>,
    ran_code: bool,
}

impl Anthropic {
    pub fn new(context: Context, request: &Value) -> Self {
        let deferred = deferred_calls(request).into_iter().map(|(_, call)| {
            let tool =
                if call["name"] == "web_search" { HostedTool::WebSearch } else { HostedTool::CodeExecution };
            (tool, string(&call["id"]).to_owned())
        });
        let prefix = Prefix::after_messages(&context.model, request);
        Self { context, index: 0, text: None, prefix, deferred: deferred.collect(), ran_code: false }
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
        let Some(text) = self.text.take() else { return String::new() };
        self.prefix.add("assistant", &json!({ "type": "text", "text": text }));
        self.close()
    }

    /// Sends a block that opens as `start`, and that its deltas make into `whole`.
    fn block(&mut self, start: Value, deltas: impl IntoIterator<Item = Value>, whole: &Value) -> String {
        let mut events = self.open(start);
        events.extend(deltas.into_iter().map(|delta| self.add(delta)));
        self.prefix.add("assistant", whole);
        events + &self.close()
    }

    fn tool_use(&mut self, start: Value, input: &str, is_whole: bool) -> String {
        let mut whole = start.clone();
        let Ok(parsed) = serde_json::from_str(input) else {
            return self.block(start, input_deltas(input), &whole);
        };
        whole["input"] = parsed;
        if is_whole {
            self.block(whole.clone(), [], &whole)
        } else {
            self.block(start, input_deltas(input), &whole)
        }
    }

    fn result(&mut self, tool: HostedTool, id: &str, result: &Result<String, String>) -> String {
        self.ran_code |= tool == HostedTool::CodeExecution;
        let kind = match tool {
            HostedTool::WebSearch => "web_search_tool_result",
            HostedTool::CodeExecution => "bash_code_execution_tool_result",
        };
        let content = match (tool, result) {
            (_, Err(code)) => json!({ "type": format!("{kind}_error"), "error_code": code }),
            (HostedTool::WebSearch, Ok(url)) => {
                json!([{ "type": "web_search_result", "url": url, "title": "A page", "encrypted_content": "opaque" }])
            }
            (HostedTool::CodeExecution, Ok(output)) => {
                json!({ "type": "bash_code_execution_result", "stdout": output, "stderr": "", "return_code": 0, "content": [] })
            }
        };
        let block = json!({ "type": kind, "tool_use_id": id, "content": content });
        self.block(block.clone(), [], &block)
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
            "content": [], "usage": self.context.tokens.at_anthropic_start(),
        });
        let mut events =
            named(json!({ "type": "message_start", "message": message })) + &named(json!({ "type": "ping" }));
        for (tool, id) in std::mem::take(&mut self.deferred) {
            events += &self.result(tool, &id, &Ok("deferred".to_owned()));
        }
        events
    }

    fn delta(&mut self, text: &str) -> String {
        let start = if self.text.is_some() {
            String::new()
        } else {
            self.open(json!({ "type": "text", "text": "" }))
        };
        self.text.get_or_insert_default().push_str(text);
        start + &self.add(json!({ "type": "text_delta", "text": text }))
    }

    fn thought(&mut self, text: &str, is_signed: bool) -> String {
        // The text before the block is part of what is signed.
        let events = self.close_text();
        let signature = self.prefix.sign(text);
        let mut deltas =
            halves(text).map(|half| json!({ "type": "thinking_delta", "thinking": half })).to_vec();
        if is_signed {
            deltas.push(json!({ "type": "signature_delta", "signature": signature }));
        }
        let whole = json!({ "type": "thinking", "thinking": text, "signature": signature });
        events + &self.block(json!({ "type": "thinking", "thinking": "", "signature": "" }), deltas, &whole)
    }

    fn call(&mut self, call: &Call) -> String {
        let id = self.context.call_id("toolu", call);
        let block = json!({ "type": "tool_use", "id": id, "name": call.name, "input": {} });
        self.tool_use(block, &call.arguments, self.context.whole_arguments(call).is_some())
    }

    fn begin(&mut self, hosted: &Hosted) -> String {
        let (name, input) = match hosted.tool {
            HostedTool::WebSearch => ("web_search", json!({ "query": hosted.input })),
            HostedTool::CodeExecution => ("bash_code_execution", json!({ "command": hosted.input })),
        };
        let block =
            json!({ "type": "server_tool_use", "id": self.hosted_id(hosted), "name": name, "input": {} });
        self.tool_use(block, &input.to_string(), false)
    }

    fn end(&mut self, hosted: &Hosted, result: &Result<String, String>) -> String {
        self.result(hosted.tool, &self.hosted_id(hosted), result)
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
        let mut delta = json!({ "stop_reason": reason });
        if self.ran_code {
            delta["container"] =
                json!({ "id": container_id(self.context.serial), "expires_at": "2099-01-01T00:00:00Z" });
        }
        let usage = self.context.tokens.at_anthropic_end();
        self.close_text()
            + &named(json!({ "type": "message_delta", "delta": delta, "usage": usage }))
            + &named(json!({ "type": "message_stop" }))
    }
}
