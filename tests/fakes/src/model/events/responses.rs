//! OpenAI's Responses.

use serde_json::{Value, json};

use super::{Context, Events, container_id, halves, named, sign};
use crate::model::{Call, Hosted, HostedTool, Quirk, Stop, StreamBuilder, refusal::Refusal, reply::Step};

pub(super) struct Responses {
    context: Context,
    output: Vec<Value>,
    /// The text of the message that is open, which is the last item.
    text: Option<String>,
    sent: usize,
}

impl Responses {
    pub fn new(context: Context) -> Self {
        Self { context, output: Vec::new(), text: None, sent: 0 }
    }

    fn next_id(&self, prefix: &str) -> String {
        format!("{prefix}_{}_{}", self.context.serial, self.output.len())
    }

    fn event(&mut self, kind: &str, mut data: Value) -> String {
        data["type"] = format!("response.{kind}").into();
        data["sequence_number"] = self.sent.into();
        self.sent += 1;
        named(data)
    }

    fn about(&mut self, index: usize, kind: &str, mut data: Value) -> String {
        if !self.context.has(Quirk::NoIndex) {
            data["output_index"] = index.into();
        }
        self.event(kind, data)
    }

    fn added(&mut self, item: Value) -> String {
        self.output.push(item.clone());
        self.about(self.output.len() - 1, "output_item.added", json!({ "item": item }))
    }

    /// Writes an event about a part of the last item.
    fn more(&mut self, kind: &str, mut data: Value) -> String {
        let index = self.output.len() - 1;
        data["item_id"] = self.output[index]["id"].clone();
        self.about(index, kind, data)
    }

    fn done(&mut self, item: Value) -> String {
        let index = self.output.iter().rposition(|added| added["id"] == item["id"]).expect("it was added");
        self.output[index] = item.clone();
        self.about(index, "output_item.done", json!({ "item": item }))
    }

    fn close_text(&mut self) -> String {
        let Some(text) = self.text.take() else { return String::new() };
        let mut item = self.output[self.output.len() - 1].clone();
        item["content"] = json!([text_part(&text)]);
        item["status"] = "completed".into();
        self.more("output_text.done", json!({ "content_index": 0, "text": text, "logprobs": [] }))
            + &self.more("content_part.done", json!({ "content_index": 0, "part": text_part(&text) }))
            + &self.done(item)
    }

    fn whole(&mut self, kind: &str, status: &str, fields: &[(&str, Value)]) -> String {
        let mut response = response(&self.context.model, self.context.serial, status, &self.output);
        for (name, value) in fields {
            response[name] = value.clone();
        }
        self.event(kind, json!({ "response": response }))
    }
}

fn response(model: &str, serial: usize, status: &str, output: &[Value]) -> Value {
    json!({
        "id": format!("resp_{serial}"), "object": "response", "created_at": 0, "model": model, "status": status,
        "error": null, "output": output, "parallel_tool_calls": true, "tool_choice": "auto", "tools": [],
    })
}

fn text_part(text: &str) -> Value {
    json!({ "type": "output_text", "text": text, "annotations": [] })
}

fn hosted_item(serial: usize, hosted: &Hosted, result: Option<&Result<String, String>>) -> Value {
    let (status, text) = match result {
        None => ("in_progress", None),
        Some(Ok(text)) => ("completed", Some(text)),
        Some(Err(text)) => ("failed", Some(text)),
    };
    let id = format!("hosted_{serial}_{}", hosted.number);
    match hosted.tool {
        HostedTool::WebSearch => {
            let sources = Vec::from_iter(text.map(|url| json!({ "type": "url", "url": url })));
            let action = json!({ "type": "search", "query": hosted.input, "sources": sources });
            json!({ "type": "web_search_call", "id": id, "status": status, "action": action })
        }
        HostedTool::CodeExecution => {
            let outputs = Vec::from_iter(text.map(|logs| json!({ "type": "logs", "logs": logs })));
            json!({
                "type": "code_interpreter_call", "id": id, "status": status,
                "container_id": container_id(serial), "code": hosted.input, "outputs": outputs,
            })
        }
    }
}

/// Returns a background response as it is read back. It runs for ever if one of its hosted calls never ends.
pub(in crate::model) fn stored(model: &str, serial: usize, script: &StreamBuilder) -> Value {
    let mut output = Vec::new();
    for step in &script.steps {
        match step {
            Step::Begin(hosted) => output.push(hosted_item(serial, hosted, None)),
            Step::End { hosted, result, .. } => {
                output[hosted.number] = hosted_item(serial, hosted, Some(result))
            }
            _ => {}
        }
    }
    let is_running = output.iter().any(|item| item["status"] == "in_progress");
    let status = if is_running { "in_progress" } else { "completed" };
    response(model, serial, status, &output)
}

impl Events for Responses {
    fn start(&mut self) -> String {
        self.whole("created", "in_progress", &[])
    }

    fn delta(&mut self, text: &str) -> String {
        let mut events = String::new();
        if self.text.is_none() {
            let id = self.next_id("msg");
            let item = json!({ "type": "message", "id": id, "role": "assistant", "status": "in_progress", "content": [] });
            events = self.added(item)
                + &self.more("content_part.added", json!({ "content_index": 0, "part": text_part("") }));
        }
        self.text.get_or_insert_default().push_str(text);
        events + &self.more("output_text.delta", json!({ "content_index": 0, "delta": text, "logprobs": [] }))
    }

    fn thought(&mut self, text: &str, is_signed: bool) -> String {
        let mut item = json!({ "type": "reasoning", "id": self.next_id("rs"), "summary": [] });
        let events = self.close_text() + &self.added(item.clone());
        item["summary"] = json!([{ "type": "summary_text", "text": text }]);
        item["encrypted_content"] = is_signed.then(|| sign(&self.context.model, text)).into();
        events
            + &self.more("reasoning_summary_text.delta", json!({ "summary_index": 0, "delta": text }))
            + &self.done(item)
    }

    fn call(&mut self, call: &Call) -> String {
        let (id, call_id) = (self.next_id("fc"), self.context.call_id("call", call));
        let mut item = json!({ "type": "function_call", "id": id, "call_id": call_id, "name": call.name, "arguments": "" });
        let mut events = self.close_text() + &self.added(item.clone());
        let whole = self.context.whole_arguments(call);
        if whole.is_none() {
            events.extend(
                halves(&call.arguments)
                    .map(|half| self.more("function_call_arguments.delta", json!({ "delta": half }))),
            );
        }
        item["arguments"] = whole.unwrap_or_else(|| json!(call.arguments));
        events + &self.done(item)
    }

    fn begin(&mut self, hosted: &Hosted) -> String {
        self.close_text() + &self.added(hosted_item(self.context.serial, hosted, None))
    }

    fn end(&mut self, hosted: &Hosted, result: &Result<String, String>) -> String {
        self.close_text() + &self.done(hosted_item(self.context.serial, hosted, Some(result)))
    }

    fn error(&mut self, status: u16) -> String {
        // A failed response has codes of its own, and no status.
        let code = match status {
            429 => "rate_limit_exceeded",
            500.. => "server_error",
            _ => "invalid_prompt",
        };
        let error = json!({ "code": code, "message": Refusal::scripted(status).message });
        self.whole("failed", "failed", &[("error", error)])
    }

    fn finish(&mut self, stop: Stop) -> String {
        let usage = self.context.tokens.in_responses();
        let (status, details) = match stop {
            Stop::Done | Stop::Paused => ("completed", Value::Null),
            Stop::Length => ("incomplete", json!({ "reason": "max_output_tokens" })),
            Stop::Refusal => ("incomplete", json!({ "reason": "content_filter" })),
        };
        self.close_text() + &self.whole(status, status, &[("usage", usage), ("incomplete_details", details)])
    }
}
