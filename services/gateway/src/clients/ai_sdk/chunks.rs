//! A turn as the chunks of one UI message.

use std::collections::BTreeSet;

use everturn_base::StreamId;
use everturn_contracts::{
    calls::{ApprovalStatus, Call, CallStatus},
    model::Finish,
    turns::{Status, Turn},
};
use serde_json::{Value, json};

use crate::{
    clients::{
        chat::{Need, Waits, failure_of, files_of, input_of, is_only_a_question, question_text},
        follow::Piece,
    },
    http::caller::Caller,
};

pub(super) struct Writer {
    caller: Caller,
    conversation: StreamId,
    chunks: Vec<Value>,
    pub is_done: bool,
    /// The calls that the client's message already has, with all the text before them. Each is removed when the replay
    /// passes it.
    ahead: BTreeSet<String>,
    announced: BTreeSet<String>,
    /// The open calls that were announced as run by the provider.
    provided: BTreeSet<String>,
    waits: Waits,
    is_in_step: bool,
    /// The current step already has its text or its calls, so more text begins another step.
    is_step_whole: bool,
    /// The number of text parts so far. `open_text` holds the last one's text while it is open.
    texts: u32,
    open_text: Option<String>,
}

impl Writer {
    /// Begins a UI message. If the client is continuing a message, `known` holds the calls that it already has.
    pub fn new(caller: Caller, conversation: StreamId, turn: u64, known: BTreeSet<String>) -> Self {
        Self {
            caller,
            conversation,
            chunks: vec![json!({"type": "start", "messageId": turn.to_string()})],
            is_done: false,
            ahead: known.clone(),
            announced: known,
            provided: BTreeSet::new(),
            waits: Waits::default(),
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
            Piece::Tool(offset, call) => self.follow_call(offset, &self.caller.shown_call(*call)),
            Piece::Asked(turn) => self.waits.question = turn.question().cloned(),
            Piece::Answered => self.waits.question = None,
            Piece::TakenUp(_) => {}
            Piece::CaughtUp(_) => {
                self.ahead.clear();
                self.ask();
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
            self.announced.retain(|id| !self.waits.calls.contains_key(id));
        }
    }

    fn follow_call(&mut self, offset: u64, call: &Call) {
        let id = call.id.as_str();
        self.ahead.remove(id);
        if is_only_a_question(call) {
            return;
        }
        // A user's worker may ask for approval only after its call was announced, which must then be corrected.
        let is_corrected = call.approval.is_some() && self.provided.remove(id);
        if self.announced.insert(id.to_owned()) || is_corrected {
            if !self.is_in_step {
                self.begin_step();
            }
            self.is_step_whole = self.open_text.is_none();
            // `providerExecuted` keeps the client's `onToolCall` from running. But a client may not send verdicts for a
            // call that is marked with it.
            let is_provided = call.approval.is_none();
            self.provided.extend(is_provided.then(|| id.to_owned()));
            let chunk = json!({"toolCallId": id, "toolName": call.tool, "input": input_of(call), "providerExecuted": is_provided});
            self.emit("tool-input-available", chunk);
        }
        if self.waits.follow(call) {
            return self.follow_open_call(call);
        }
        self.provided.remove(id);
        if call.approval.as_ref().is_some_and(|approval| approval.status == ApprovalStatus::Rejected) {
            self.emit("tool-output-denied", json!({"toolCallId": id}));
        } else if call.status == CallStatus::Succeeded {
            let output =
                call.result.as_deref().map(|text| serde_json::from_str(text).unwrap_or(Value::from(text)));
            self.emit("tool-output-available", json!({"toolCallId": id, "output": output}));
            for (index, file) in files_of(&self.conversation, offset, call).into_iter().enumerate() {
                self.emit("data-file", json!({"id": format!("{id}-{index}"), "data": file}));
            }
        } else {
            self.emit("tool-output-error", json!({"toolCallId": id, "errorText": failure_of(call)}));
        }
    }

    fn follow_open_call(&mut self, call: &Call) {
        if let Some(account) = &call.account {
            self.emit("data-account", json!({"id": call.id, "data": account, "transient": true}));
        }
        if let Some(progress) = &call.progress {
            self.emit("data-progress", json!({"id": call.id, "data": progress}));
        } else if call.background && call.status == CallStatus::Running {
            // The message may end before the call does, and a client sends no verdicts while any call lacks an output.
            self.emit(
                "tool-output-available",
                json!({"toolCallId": call.id, "output": {"background": true}}),
            );
        }
    }

    /// Ends the stream if the turn needs verdicts or an answer.
    fn ask(&mut self) {
        match self.waits.need(&self.caller).filter(|_| self.open_text.is_none()) {
            Some(Need::Verdicts(verdicts)) => {
                for (approval, call) in verdicts {
                    self.emit(
                        "tool-approval-request",
                        json!({"approvalId": approval, "toolCallId": call.id}),
                    );
                }
                self.finish("finish", json!({"finishReason": "tool-calls"}));
            }
            Some(Need::Answer(question)) => {
                self.add_text(&question_text(&question));
                self.end_text();
                self.emit("data-question", json!({"id": question.id, "data": question}));
                self.finish("finish", json!({"finishReason": "stop"}));
            }
            None => {}
        }
    }

    fn end(&mut self, turn: Turn) {
        for (id, call) in std::mem::take(&mut self.waits.calls) {
            if self.announced.contains(&id) && (!call.background || turn.status == Status::Cancelled) {
                self.emit(
                    "tool-output-error",
                    json!({"toolCallId": id, "errorText": "the turn ended before the call did"}),
                );
            }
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
