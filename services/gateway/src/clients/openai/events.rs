//! Presents a turn as an OpenAI response and its events.
//!
//! An event has the same sequence number for every reader, though no number is stored. Text is cut into deltas by its
//! content, never by how it arrived. After an attempt whose text may be lost, the numbers jump to one that depends only
//! on where the attempt began.

use everturn_base::limits;
use everturn_contracts::{
    DEFAULT,
    client::Options,
    conversation::TOO_LARGE,
    model::{AskedCall, Finish},
    turns::{STEP_SEPARATOR, Status},
};
use serde_json::{Value, json};

use super::{asked::Asked, ids::TurnId, input_details, output_details, seconds};
use crate::clients::follow::{Ending, Piece};

/// The size of a jump in the sequence numbers. It is more than the number of events that one attempt can have.
const LEAP: u64 = 10_000_000;
const _: () = assert!(LEAP > 2 * limits::OUTPUT_BYTES as u64);
/// A delta ends with the first character that is no letter or digit, or else at this size.
const DELTA_BYTES: usize = 12;

pub(super) struct Narrator {
    id: TurnId,
    pub response: Value,
    /// The events that have not been taken yet, or `None` if only the response is wanted.
    events: Option<Vec<Value>>,
    next_number: u64,
    /// The index of the open output item, or of the next one. Items of dropped attempts count, though the response
    /// leaves them out.
    index: usize,
    open: Option<OpenMessage>,
    has_text: bool,
}

struct OpenMessage {
    first_number: u64,
    text: String,
    sent_bytes: usize,
}

fn text_part(text: &str) -> Value {
    json!({"type": "output_text", "text": text, "annotations": [], "logprobs": []})
}

fn blank_response(Asked { id, time, message, record, .. }: &Asked) -> Value {
    let none = Options::default();
    let options = message.client.as_ref().map_or(&none, |client| &client.options);
    let tools = options.functions.iter().map(|function| {
        let (name, description, parameters) = (&function.name, &function.description, &function.parameters);
        json!({"type": "function", "name": name, "description": description, "parameters": parameters, "strict": true})
    });
    let mut response = json!({
        "id": id.response(),
        "object": "response",
        "created_at": seconds(*time),
        "status": "in_progress",
        "model": message.agent.as_deref().unwrap_or(DEFAULT),
        "output": [],
        "error": null,
        "incomplete_details": null,
        "usage": null,
        "background": false,
        "store": !record.is_temporary,
        "previous_response_id": null,
        "instructions": options.instructions,
        "temperature": options.temperature,
        "top_p": options.top_p,
        "max_output_tokens": options.max_output_tokens,
        "tools": Value::from_iter(tools),
        "tool_choice": "auto",
        "parallel_tool_calls": !options.single_call,
        "text": {"format": {"type": "text"}},
        "metadata": {},
    });
    record.shown.iter().for_each(|(name, value)| response[name] = value.clone());
    response
}

impl Narrator {
    pub fn new(asked: &Asked, has_events: bool) -> Self {
        let (id, response, events) = (asked.id.clone(), blank_response(asked), has_events.then(Vec::new));
        let mut narrator =
            Self { id, response, events, next_number: 0, index: 0, open: None, has_text: false };
        narrator.announce("created");
        narrator.announce("in_progress");
        narrator
    }

    /// Returns the events that were made since the last call.
    pub fn take_events(&mut self) -> Vec<Value> {
        self.events.as_mut().map(std::mem::take).unwrap_or_default()
    }

    pub fn tell(&mut self, piece: &Piece) {
        match piece {
            Piece::Text(text) => self.add_text(text),
            Piece::Kept => {
                if let Some(open) = self.flush() {
                    self.close(Some(&open.text), "completed");
                }
            }
            Piece::Cut(text) => {
                let text = (!text.is_empty()).then(|| format!("{}{text}", self.separator()));
                self.leap();
                self.close(text.as_deref(), "incomplete");
            }
            Piece::Dropped => {
                self.leap();
                self.close(None, "incomplete");
            }
            Piece::Ended(ending) => self.end(ending),
            Piece::Tool(..) | Piece::TakenUp(_) | Piece::Asked(_) | Piece::Answered | Piece::CaughtUp(_) => {}
        }
    }

    /// Returns the text to put before a new item, because clients join the items' texts with nothing between them.
    fn separator(&self) -> &'static str {
        if self.has_text { STEP_SEPARATOR } else { "" }
    }

    fn emit(&mut self, kind: &str, mut event: Value) {
        if let Some(events) = &mut self.events {
            (event["type"], event["sequence_number"]) =
                (format!("response.{kind}").into(), self.next_number.into());
            events.push(event);
        }
        self.next_number += 1;
    }

    fn announce(&mut self, kind: &str) {
        self.emit(kind, json!({"response": self.response}));
    }

    fn emit_item(&mut self, kind: &str, item: &Value) {
        self.emit(kind, json!({"output_index": self.index, "item": item}));
    }

    fn emit_content(&mut self, kind: &str, mut event: Value) {
        event["item_id"] = self.id.item("msg_", self.index).into();
        (event["output_index"], event["content_index"]) = (self.index.into(), 0.into());
        self.emit(kind, event);
    }

    fn message(&self, text: Option<&str>, status: &str) -> Value {
        let (id, content) = (self.id.item("msg_", self.index), Vec::from_iter(text.map(text_part)));
        json!({"id": id, "type": "message", "role": "assistant", "status": status, "content": content})
    }

    fn take_or_open(&mut self) -> OpenMessage {
        self.open.take().unwrap_or_else(|| {
            let first_number = self.next_number;
            self.emit_item("output_item.added", &self.message(None, "in_progress"));
            self.emit_content("content_part.added", json!({"part": text_part("")}));
            OpenMessage { first_number, text: self.separator().to_owned(), sent_bytes: 0 }
        })
    }

    fn add_text(&mut self, text: &str) {
        let mut open = self.take_or_open();
        for character in text.chars() {
            open.text.push(character);
            if !character.is_alphanumeric() || open.text.len() - open.sent_bytes >= DELTA_BYTES {
                self.send(&mut open);
            }
        }
        self.open = Some(open);
    }

    fn send(&mut self, open: &mut OpenMessage) {
        if open.sent_bytes < open.text.len() && self.events.is_some() {
            self.emit_content(
                "output_text.delta",
                json!({"delta": open.text[open.sent_bytes..], "logprobs": []}),
            );
        }
        open.sent_bytes = open.text.len();
    }

    fn flush(&mut self) -> Option<OpenMessage> {
        let mut open = self.open.take()?;
        self.send(&mut open);
        Some(open)
    }

    /// Jumps past the sequence numbers of the current attempt. A reader that saw none of its text still gets its item,
    /// because other readers have counted that item.
    fn leap(&mut self) {
        self.next_number = self.take_or_open().first_number + LEAP;
    }

    /// Closes the open message item. If `text` is `None`, the item is left out of the response.
    fn close(&mut self, text: Option<&str>, status: &str) {
        let item = self.message(text, status);
        if let Some(text) = text {
            self.emit_content("output_text.done", json!({"text": text, "logprobs": []}));
            self.emit_content("content_part.done", json!({"part": text_part(text)}));
            self.has_text = true;
        }
        self.finish_item(item, text.is_some());
    }

    fn finish_item(&mut self, item: Value, is_kept: bool) {
        self.emit_item("output_item.done", &item);
        self.index += 1;
        if let Some(output) = self.response["output"].as_array_mut().filter(|_| is_kept) {
            output.push(item);
        }
    }

    fn call(&mut self, number: usize, AskedCall { name, arguments, .. }: &AskedCall) {
        let (id, index) = (self.id.item("fc_", number), self.index);
        let mut item = json!({
            "id": id, "type": "function_call", "call_id": self.id.call(number), "name": name, "arguments": "", "status": "in_progress",
        });
        self.emit_item("output_item.added", &item);
        self.emit(
            "function_call_arguments.delta",
            json!({"item_id": id, "output_index": index, "delta": arguments}),
        );
        let done = json!({"item_id": id, "output_index": index, "name": name, "arguments": arguments});
        self.emit("function_call_arguments.done", done);
        (item["arguments"], item["status"]) = (arguments.as_str().into(), "completed".into());
        self.finish_item(item, true);
    }

    fn end(&mut self, Ending { turn, calls }: &Ending) {
        calls.iter().enumerate().for_each(|(number, call)| self.call(number, call));
        let (status, reason) = match (turn.status, turn.finish) {
            (Status::Cancelled, _) => ("cancelled", None),
            (Status::Failed, _) => ("failed", None),
            (_, Some(Finish::Length)) => ("incomplete", Some("max_output_tokens")),
            (_, Some(Finish::Refusal)) => ("incomplete", Some("content_filter")),
            _ => ("completed", None),
        };
        // OpenAI's API allows only a fixed list of error codes, so Everturn's own code goes in the message.
        let error = turn.error.as_ref().map(|error| {
            let code = if error.code == TOO_LARGE { "invalid_prompt" } else { "server_error" };
            json!({"code": code, "message": format!("{}: {}", error.code, error.message)})
        });
        let response = &mut self.response;
        (response["status"], response["error"]) = (status.into(), json!(error));
        response["incomplete_details"] = json!(reason.map(|reason| json!({"reason": reason})));
        response["completed_at"] = json!(turn.ended_at.filter(|_| status == "completed").map(seconds));
        response["usage"] = json!(turn.usage.map(|usage| json!({
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "total_tokens": usage.total(),
            "input_tokens_details": input_details(usage),
            "output_tokens_details": output_details(usage),
        })));
        // The API has no event for a cancellation.
        self.announce(if status == "cancelled" { "incomplete" } else { status });
    }
}
