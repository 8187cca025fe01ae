//! A turn as the chunks of one UI message.

use std::collections::{BTreeMap, BTreeSet};

use everturn_contracts::{
    calls::{ApprovalStatus, Call, CallStatus},
    model::Finish,
    turns::{Status, Turn},
};
use serde_json::{Value, json};

use crate::{clients::follow::Piece, http::caller::Caller};

pub(super) struct Writer {
    caller: Caller,
    chunks: Vec<Value>,
    pub is_done: bool,
    /// The calls that the client's message already has, with all the text before them. Each is removed when the replay
    /// passes it.
    ahead: BTreeSet<String>,
    announced: BTreeSet<String>,
    /// The open calls that were announced as run by the provider.
    provided: BTreeSet<String>,
    open_calls: BTreeMap<String, Call>,
    is_in_step: bool,
    /// The current step already has its text or its calls, so more text begins another step.
    is_step_whole: bool,
    /// The number of text parts so far. `open_text` holds the last one's text while it is open.
    texts: u32,
    open_text: Option<String>,
}

impl Writer {
    /// Begins a UI message. If the client is continuing a message, `known` holds the calls that it already has.
    pub fn new(caller: Caller, turn: u64, known: BTreeSet<String>) -> Self {
        Self {
            caller,
            chunks: vec![json!({"type": "start", "messageId": turn.to_string()})],
            is_done: false,
            ahead: known.clone(),
            announced: known,
            provided: BTreeSet::new(),
            open_calls: BTreeMap::new(),
            is_in_step: false,
            is_step_whole: false,
            texts: 0,
            open_text: None,
        }
    }

    /// Returns the chunks that were written since the last call.
    pub fn take_chunks(&mut self) -> Vec<Value> {
        std::mem::take(&mut self.chunks)
    }

    pub fn write(&mut self, piece: Piece) {
        match piece {
            Piece::Tool(call) => self.follow_call(self.caller.shown_call(*call)),
            Piece::CaughtUp(_) => {
                self.ahead.clear();
                self.ask_for_approvals();
            }
            Piece::Ended(ending) => self.end(self.caller.shown(ending.turn)),
            _ if !self.ahead.is_empty() => {}
            Piece::Text(delta) => self.add_text(&delta),
            Piece::Kept => self.end_text(),
            Piece::Dropped => self.take_text_back(),
            Piece::Cut(text) => {
                if self.open_text.as_ref() != Some(&text) {
                    self.take_text_back();
                    self.add_text(&text);
                }
                self.end_text();
            }
        }
    }

    fn emit(&mut self, kind: &str, mut chunk: Value) {
        chunk["type"] = kind.into();
        self.chunks.push(chunk);
    }

    fn begin_step(&mut self) {
        self.end_step();
        self.emit("start-step", json!({}));
        (self.is_in_step, self.is_step_whole) = (true, false);
    }

    fn end_step(&mut self) {
        if std::mem::take(&mut self.is_in_step) {
            self.emit("finish-step", json!({}));
        }
    }

    fn add_text(&mut self, delta: &str) {
        if delta.is_empty() {
            return;
        }
        if self.open_text.is_none() {
            if !self.is_in_step || self.is_step_whole {
                self.begin_step();
            }
            self.texts += 1;
            self.emit("text-start", json!({"id": self.texts.to_string()}));
        }
        self.open_text.get_or_insert_default().push_str(delta);
        self.emit("text-delta", json!({"id": self.texts.to_string(), "delta": delta}));
    }

    fn end_text(&mut self) {
        if self.open_text.take().is_some() {
            self.emit("text-end", json!({"id": self.texts.to_string()}));
            self.is_step_whole = true;
        }
    }

    fn take_text_back(&mut self) {
        if self.open_text.take().is_some() {
            self.emit("reset-step", json!({}));
            // Resetting the step may have removed a provider-run call from the client, and an update for a call that it
            // lacks is an error. So open calls are announced again.
            self.announced.retain(|id| !self.open_calls.contains_key(id));
        }
    }

    fn follow_call(&mut self, call: Call) {
        let id = call.id.as_str();
        self.ahead.remove(id);
        // A user's worker may ask for approval only after its call was announced, which must then be corrected.
        let is_corrected = call.approval.is_some() && self.provided.remove(id);
        if self.announced.insert(id.to_owned()) || is_corrected {
            if !self.is_in_step {
                self.begin_step();
            }
            self.is_step_whole = self.open_text.is_none();
            let input =
                call.arguments.decode::<Value>().ok().filter(|input| !input.is_null()).unwrap_or(json!({}));
            // `providerExecuted` keeps the client's `onToolCall` from running. But a client may not send verdicts for a
            // call that is marked with it.
            let is_provided = call.approval.is_none();
            self.provided.extend(is_provided.then(|| id.to_owned()));
            let chunk = json!({"toolCallId": id, "toolName": call.tool, "input": input, "providerExecuted": is_provided});
            self.emit("tool-input-available", chunk);
        }
        let is_denied =
            call.approval.as_ref().is_some_and(|approval| approval.status == ApprovalStatus::Rejected);
        match call.status {
            CallStatus::Waiting | CallStatus::Running => {
                if let Some(account) = &call.account {
                    self.emit("data-account", json!({"id": id, "data": account, "transient": true}));
                }
                self.open_calls.insert(call.id.clone(), call);
                return;
            }
            _ if is_denied => self.emit("tool-output-denied", json!({"toolCallId": id})),
            CallStatus::Succeeded => {
                let output =
                    call.result.map(|text| serde_json::from_str(&text).unwrap_or(Value::String(text)));
                self.emit("tool-output-available", json!({"toolCallId": id, "output": output}));
            }
            status => {
                let usual = match status {
                    CallStatus::Uncertain => "nobody knows whether the call took effect",
                    CallStatus::Cancelled => "the call was cancelled",
                    _ => "the call failed",
                };
                let error = call.error.as_ref().map_or(usual, |error| &error.message);
                self.emit("tool-output-error", json!({"toolCallId": id, "errorText": error}));
            }
        }
        self.open_calls.remove(id);
        self.provided.remove(id);
    }

    /// Ends the stream with requests for approval, if every open call waits for one that this caller may give. A client
    /// sends its verdicts only once its stream has ended and no other call of the step is open.
    fn ask_for_approvals(&mut self) {
        let request = |call: &Call| {
            let approval =
                call.approval.as_ref().filter(|approval| approval.status == ApprovalStatus::Pending)?;
            let may_answer =
                !self.caller.only_runs() && (approval.user_may_approve || self.caller.pin().is_none());
            Some(json!({"approvalId": approval.id.as_ref().filter(|_| may_answer)?, "toolCallId": call.id}))
        };
        let requests: Option<Vec<_>> = self.open_calls.values().map(request).collect();
        if let Some(requests) = requests.filter(|requests| !requests.is_empty()) {
            requests.into_iter().for_each(|request| self.emit("tool-approval-request", request));
            self.finish("finish", json!({"finishReason": "tool-calls"}));
        }
    }

    fn end(&mut self, turn: Turn) {
        for id in std::mem::take(&mut self.open_calls)
            .into_keys()
            .filter(|id| self.announced.contains(id))
            .collect::<Vec<_>>()
        {
            self.emit(
                "tool-output-error",
                json!({"toolCallId": id, "errorText": "the turn ended before the call did"}),
            );
        }
        let reason = match turn.finish {
            Some(Finish::Length) => "length",
            Some(Finish::Refusal) => "content-filter",
            _ => "stop",
        };
        match (turn.status, turn.error) {
            (Status::Cancelled, _) => self.finish("abort", json!({})),
            (_, Some(error)) => {
                self.finish("error", json!({"errorText": format!("{}: {}", error.code, error.message)}))
            }
            _ => self.finish("finish", json!({"finishReason": reason})),
        }
    }

    fn finish(&mut self, kind: &str, chunk: Value) {
        self.end_step();
        self.emit(kind, chunk);
        self.is_done = true;
    }
}
