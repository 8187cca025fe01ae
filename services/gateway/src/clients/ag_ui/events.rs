//! A turn as the events of one run.

use std::collections::BTreeSet;

use everturn_contracts::{
    calls::{ApprovalStatus, Call, CallStatus},
    question::Question,
    turns::{Status, Turn},
};
use serde_json::{Value, json};

use super::{
    input::interrupt_id,
    snapshot::{self, Followed, call_message, result_message, text_message},
};
use crate::{
    clients::{
        chat::{Chat, Need, Waits, failure_of, files_of, input_of, is_only_a_question, question_text},
        follow::Piece,
    },
    http::problem::Result,
};

const PROTOCOL_VERSION: &str = "1.0";

/// How much of the turn the page has. A turn is always read from its start, and what the page has is not sent again.
#[derive(PartialEq, Eq)]
pub(super) enum Known {
    Nothing,
    /// It has all that came before the first verdict on one of these calls.
    UntilVerdictOn(BTreeSet<String>),
    /// It gets a snapshot of all that is stored, in place of the events.
    Unsure,
}

pub(super) fn started(ids: &Value) -> Value {
    json!({"type": "RUN_STARTED", "threadId": ids["threadId"], "runId": ids["runId"], "protocolVersion": PROTOCOL_VERSION})
}

pub(super) fn finished(ids: &Value, outcome: Value) -> Value {
    json!({"type": "RUN_FINISHED", "threadId": ids["threadId"], "runId": ids["runId"], "outcome": outcome})
}

pub(super) fn snapshot(messages: Vec<Value>) -> Value {
    json!({"type": "MESSAGES_SNAPSHOT", "messages": messages})
}

pub(super) struct Writer<'a> {
    chat: &'a Chat,
    /// The run's `threadId` and `runId`.
    ids: Value,
    followed: Followed,
    known: Known,
    events: Vec<Value>,
    pub is_done: bool,
    waits: Waits,
    /// The turn's messages that are whole, for snapshots.
    messages: Vec<Value>,
    open_text: Option<String>,
}

impl<'a> Writer<'a> {
    pub fn new(chat: &'a Chat, ids: Value, followed: Followed, known: Known) -> Self {
        let (events, waits, messages) = Default::default();
        Self { chat, ids, followed, known, events, is_done: false, waits, messages, open_text: None }
    }

    /// Returns the events that a piece gives.
    pub async fn write(&mut self, piece: Piece) -> Result<Vec<Value>> {
        if matches!(piece, Piece::CaughtUp(_) | Piece::Ended(_)) && self.known != Known::Nothing {
            // Verdicts that never showed in this turn say nothing about what the page has.
            self.known = Known::Nothing;
            self.send_snapshot().await?;
        }
        match piece {
            Piece::Text(delta) => self.add_text(&delta),
            Piece::Kept => self.end_text(),
            Piece::Dropped => self.take_text_back().await?,
            Piece::Cut(text) => {
                if self.open_text.as_ref() != Some(&text) {
                    self.take_text_back().await?;
                    self.add_text(&text);
                }
                self.end_text();
            }
            Piece::Tool(offset, call) => self.follow_call(offset, &self.chat.caller.shown_call(*call)),
            Piece::TakenUp(offset) => self.followed.since = offset,
            Piece::Asked(turn) => self.waits.question = turn.question().cloned(),
            Piece::Answered => self.waits.question = None,
            Piece::CaughtUp(_) => self.interrupt(),
            Piece::Ended(ending) => self.end(self.chat.caller.shown(ending.turn)),
        }
        Ok(std::mem::take(&mut self.events))
    }

    fn emit(&mut self, kind: &str, mut event: Value) {
        event["type"] = kind.into();
        self.events.extend((self.known == Known::Nothing).then_some(event));
    }

    /// Returns the id of the open text, or of the next one. Texts that were taken back do not count, because a later
    /// reader never sees them.
    fn text_id(&self) -> String {
        let texts = self.messages.iter().filter(|it| it["role"] == "assistant" && it["content"].is_string());
        format!("text-{}-{}", self.followed.turn, texts.count())
    }

    fn add_text(&mut self, delta: &str) {
        if delta.is_empty() {
            return;
        }
        if self.open_text.is_none() {
            self.emit("TEXT_MESSAGE_START", json!({"messageId": self.text_id(), "role": "assistant"}));
        }
        self.open_text.get_or_insert_default().push_str(delta);
        self.emit("TEXT_MESSAGE_CONTENT", json!({"messageId": self.text_id(), "delta": delta}));
    }

    fn end_text(&mut self) {
        if let Some(text) = self.open_text.take() {
            let id = self.text_id();
            self.emit("TEXT_MESSAGE_END", json!({"messageId": id}));
            self.messages.push(text_message(&id, &text));
        }
    }

    /// Withdraws the open text. The protocol has no event for that, so a snapshot replaces all the messages.
    async fn take_text_back(&mut self) -> Result<()> {
        if self.open_text.take().is_some() && self.known == Known::Nothing {
            self.emit("TEXT_MESSAGE_END", json!({"messageId": self.text_id()}));
            self.send_snapshot().await?;
        }
        Ok(())
    }

    async fn send_snapshot(&mut self) -> Result<()> {
        let mut messages = snapshot::messages(self.chat, Some(self.followed)).await?;
        messages.extend(self.messages.iter().cloned());
        self.events.push(snapshot(messages));
        Ok(())
    }

    fn follow_call(&mut self, offset: u64, call: &Call) {
        let (id, is_decided) =
            (&call.id, call.approval.as_ref().is_some_and(|it| it.status != ApprovalStatus::Pending));
        if matches!(&self.known, Known::UntilVerdictOn(calls) if is_decided && calls.contains(id)) {
            self.known = Known::Nothing;
        }
        if is_only_a_question(call) {
            return;
        }
        let arguments = input_of(call).to_string();
        let message = call_message(id, &call.tool, &arguments);
        if !self.messages.iter().any(|known| known["id"] == message["id"]) {
            self.emit(
                "TOOL_CALL_START",
                json!({"toolCallId": id, "toolCallName": call.tool, "parentMessageId": message["id"]}),
            );
            self.emit("TOOL_CALL_ARGS", json!({"toolCallId": id, "delta": arguments}));
            self.emit("TOOL_CALL_END", json!({"toolCallId": id}));
            self.messages.push(message);
        }
        if self.waits.follow(call) {
            if let Some(progress) = &call.progress {
                let mut content = json!(progress);
                content["toolCallId"] = id.as_str().into();
                let activity = json!({"messageId": format!("progress-{id}"), "activityType": "progress", "content": content});
                self.emit("ACTIVITY_SNAPSHOT", activity);
            }
            if let Some(account) = &call.account {
                self.emit("CUSTOM", json!({"name": "account", "value": account}));
            }
            return;
        }
        let result = call.result.as_deref().unwrap_or_default();
        self.add_result(id, if call.status == CallStatus::Succeeded { result } else { failure_of(call) });
        for file in files_of(self.chat.stream.id(), offset, call) {
            self.emit("CUSTOM", json!({"name": "file", "value": file}));
        }
    }

    /// Adds a call's result, unless it has one. An uncertain call changes again when a person resolves it.
    fn add_result(&mut self, call: &str, content: &str) {
        let message = result_message(call, content);
        if !self.messages.iter().any(|known| known["id"] == message["id"]) {
            let event =
                json!({"messageId": message["id"], "toolCallId": call, "content": content, "role": "tool"});
            self.emit("TOOL_CALL_RESULT", event);
            self.messages.push(message);
        }
    }

    /// Ends the run if the turn needs something of the user.
    fn interrupt(&mut self) {
        let interrupts = match self.waits.need(&self.chat.caller).filter(|_| self.open_text.is_none()) {
            Some(Need::Verdicts(verdicts)) => {
                verdicts.iter().map(|(id, call)| self.approval(id, call)).collect()
            }
            Some(Need::Answer(question)) => {
                self.add_text(&question_text(&question));
                self.end_text();
                vec![self.question(question)]
            }
            None => return,
        };
        self.finish(finished(&self.ids, json!({"type": "interrupt", "interrupts": interrupts})));
    }

    fn approval(&self, id: &str, call: &Call) -> Value {
        let mut fields = json!({"approved": {"type": "boolean"}, "reason": {"type": "string"}});
        if self.chat.caller.pin().is_none() {
            fields["editedArgs"] = json!({"type": "object"});
        }
        json!({
            "id": interrupt_id(self.followed.turn, id),
            "reason": "tool_call",
            "message": format!("Approve {} {}?", call.tool, input_of(call)),
            "toolCallId": call.id,
            "responseSchema": {"type": "object", "properties": fields, "required": ["approved"]},
            "expiresAt": call.approval.as_ref().map(|approval| approval.expires_at),
        })
    }

    fn question(&self, question: Question) -> Value {
        json!({
            "id": interrupt_id(self.followed.turn, &question.id),
            "reason": "input_required",
            "message": question.question,
            "responseSchema": question.schema.filter(Value::is_object).unwrap_or(json!({"type": "string"})),
            "expiresAt": question.expires_at,
            "metadata": {"choices": question.choices},
        })
    }

    fn end(&mut self, turn: Turn) {
        // A call without a result would be taken for one that the page must run.
        for (id, call) in std::mem::take(&mut self.waits.calls) {
            let is_going_on = call.background && turn.status != Status::Cancelled;
            self.add_result(
                &id,
                if is_going_on {
                    "the call goes on in the background"
                } else {
                    "the turn ended before the call did"
                },
            );
        }
        let mut last = match (turn.status, turn.error) {
            (Status::Cancelled, _) => finished(&self.ids, json!({"type": "cancelled"})),
            (_, Some(error)) => json!({"type": "RUN_ERROR", "code": error.code, "message": error.message}),
            _ => finished(&self.ids, json!({"type": "success"})),
        };
        if let Some(output) = turn.output.and_then(|output| output.decode().ok()) {
            last["result"] = output;
        }
        self.finish(last);
    }

    fn finish(&mut self, last: Value) {
        self.events.push(last);
        self.is_done = true;
    }
}
