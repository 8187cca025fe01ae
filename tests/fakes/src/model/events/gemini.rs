//! Gemini's `streamGenerateContent`.

use serde_json::{Value, json};

use super::{Context, Events, sign};
use crate::model::{Call, Format, Hosted, HostedTool, Stop, refusal::Refusal};

pub(super) struct Gemini(pub Context);

fn event(data: Value) -> String {
    format!("data: {data}\r\n\r\n")
}

fn candidate(part: Value) -> Value {
    json!({ "index": 0, "content": { "role": "model", "parts": [part] } })
}

fn part(part: Value) -> String {
    event(json!({ "candidates": [candidate(part)], "responseId": "response-1", "modelVersion": "fake" }))
}

impl Gemini {
    fn search(&self, hosted: &Hosted, field: &str, value: Value) -> Value {
        let id = format!("search_{}_{}", self.0.serial, hosted.number);
        json!({ "toolType": "GOOGLE_SEARCH_WEB", "id": id, field: value })
    }
}

impl Events for Gemini {
    fn start(&mut self) -> String {
        String::new()
    }

    fn delta(&mut self, text: &str) -> String {
        part(json!({ "text": text }))
    }

    fn thought(&mut self, text: &str, is_signed: bool) -> String {
        let mut thought = json!({ "text": text, "thought": true });
        if is_signed {
            thought["thoughtSignature"] = sign(&self.0.model, text).into();
        }
        part(thought)
    }

    fn call(&mut self, call: &Call) -> String {
        // Calls come whole, so one that is cut short shows as text that is not an object.
        let args = serde_json::from_str(&call.arguments).unwrap_or_else(|_| json!(call.arguments));
        let mut whole = json!({ "functionCall": { "name": call.name, "args": args } });
        if let Some(id) = self.0.call_id("call", call) {
            whole["functionCall"]["id"] = id.into();
        }
        // Of parallel calls, only the first is signed.
        if self.0.calls == 1 {
            whole["thoughtSignature"] = sign(&self.0.model, "").into();
        }
        part(whole)
    }

    fn begin(&mut self, hosted: &Hosted) -> String {
        part(match hosted.tool {
            HostedTool::WebSearch => {
                json!({ "toolCall": self.search(hosted, "args", json!({ "queries": [hosted.input] })) })
            }
            HostedTool::CodeExecution => {
                json!({ "executableCode": { "language": "PYTHON", "code": hosted.input } })
            }
        })
    }

    fn end(&mut self, hosted: &Hosted, result: &Result<String, String>) -> String {
        let (outcome, field, text) = match result {
            Ok(text) => ("OUTCOME_OK", "search_suggestions", text),
            Err(text) => ("OUTCOME_FAILED", "error", text),
        };
        part(match hosted.tool {
            HostedTool::WebSearch => {
                json!({ "toolResponse": self.search(hosted, "response", json!({ field: text })) })
            }
            HostedTool::CodeExecution => {
                json!({ "codeExecutionResult": { "outcome": outcome, "output": text } })
            }
        })
    }

    fn error(&mut self, status: u16) -> String {
        event(Refusal::scripted(status).body(Format::Gemini))
    }

    fn finish(&mut self, stop: Stop) -> String {
        let mut last = candidate(json!({ "text": "" }));
        last["finishReason"] = json!(match stop {
            Stop::Done | Stop::Paused => "STOP",
            Stop::Length => "MAX_TOKENS",
            Stop::Refusal => "SAFETY",
        });
        let usage = self.0.tokens.in_gemini();
        event(json!({ "candidates": [last], "usageMetadata": usage }))
    }
}
