//! Puts a server's requests for input, which MCP calls elicitation, to the conversation's user.

use std::{convert::Infallible, time::Duration};

use everturn_contracts::{
    calls::{Answered, Gate, OpenCall, Origin, ToolCall},
    overview::Overview,
    question::{Asked, Closed},
};
use everturn_sdk::{Appended, Batch, Failure, View};
use everturn_tool_calls::schema;
use everturn_tools_contract::limits;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use super::callers::Inquiry;
use crate::dispatch::Dispatch;

/// How often a call that holds its server waiting looks whether its worker is draining.
const DRAIN_CHECK: Duration = Duration::from_secs(30);

/// The response that says that the user was not asked, or did not answer.
pub(super) fn cancelled() -> Value {
    json!({"action": "cancel"})
}

/// Returns the response that a closed question gives the server.
pub(super) fn response_of(Answered { answer, .. }: &Answered) -> Value {
    let Some(answer) = answer else { return cancelled() };
    match answer.value.as_ref().and_then(|value| value.decode().ok()) {
        Some(content @ Value::Object(_)) => json!({"action": "accept", "content": content}),
        Some(Value::Bool(true)) => json!({"action": "accept", "content": {}}),
        _ => json!({"action": "decline"}),
    }
}

/// Returns the schema to ask by and the answers to suggest. A form with no fields only asks whether the user agrees.
fn form_of(requested: &Value) -> (Value, Vec<String>) {
    let yes_or_no = || vec!["Yes".to_owned(), "No".to_owned()];
    let fields = Vec::from_iter(requested["properties"].as_object().into_iter().flat_map(|it| it.values()));
    let choices = match fields[..] {
        [] => return (json!({"type": "boolean"}), yes_or_no()),
        [field] if field["type"] == "boolean" => yes_or_no(),
        [field] => serde_json::from_value(field["enum"].clone()).unwrap_or_default(),
        _ => Vec::new(),
    };
    let are_usable =
        choices.len() <= limits::CHOICES && choices.iter().all(|choice| !choice.trim().is_empty());
    (requested.clone(), if are_usable { choices } else { Vec::new() })
}

impl Dispatch<'_, ToolCall> {
    pub(super) async fn overview(&self) -> Result<View<Overview>, Failure> {
        self.attempt.own_stream().view("overview").await
    }

    /// Returns the question for a server's request, or `None` if this call may not ask. The error says why the request is
    /// unusable.
    pub(super) fn question_for(&self, call: &OpenCall, request: &Value) -> Result<Option<Asked>, String> {
        let request = self.access.scrubber.scrub_json(request.clone());
        if request["mode"].as_str().is_some_and(|mode| mode != "form") {
            return Err("only a form can be shown to the user".to_owned());
        }
        let (form, choices) = form_of(&request["requestedSchema"]);
        schema::check("requestedSchema", &form).map_err(|invalid| invalid.to_string())?;
        let asked = Asked {
            call: self.attempt.id,
            turns: call.request.turns.clone(),
            question: request["message"].as_str().unwrap_or_default().to_owned(),
            choices,
            schema: Some(form),
            expires_at: self.attempt.now() + self.access.tool.approval_expiry(),
            state: None,
        };
        asked.check().map_err(|invalid| invalid.to_string())?;
        // A guard's question could show the user what it is judging.
        let has_no_user = asked.turns.is_empty()
            || call.request.handling.background
            || matches!(call.request.origin, Origin::Guard { .. });
        let may_ask = !has_no_user && !call.is_abandoned && call.answered.len() < limits::MCP_QUESTIONS;
        Ok(may_ask.then_some(asked))
    }

    /// Answers the requests that a server makes in the middle of the call, one at a time, until it is dropped.
    pub(super) async fn answer_inquiries(&self, mut inquiries: mpsc::Receiver<Inquiry>) -> Infallible {
        // A repeatable call that was cut off meets the same questions again.
        let call = self.attempt.state.calls.open.get(&self.attempt.id);
        let mut earlier = call.map(|call| call.answered.clone()).unwrap_or_default();
        while let Some((request, mut reply)) = inquiries.recv().await {
            let response = self.ask_and_wait(&request, &mut earlier, &mut reply).await.unwrap_or_else(|failure| {
                tracing::warn!(server = self.access.name, %failure, "an MCP server's question was not put to the user");
                cancelled()
            });
            let _server_gave_up = reply.send(response);
        }
        std::future::pending().await
    }

    async fn ask_and_wait(
        &self,
        request: &Value,
        earlier: &mut Vec<Answered>,
        reply: &mut oneshot::Sender<Value>,
    ) -> Result<Value, Failure> {
        let (attempt, stream) = (self.attempt, self.attempt.own_stream());
        // Once the question is asked, this is its place among the call's.
        let (mut place, mut has_given_up) = (None, false);
        loop {
            let View { offset, state } = self.overview().await?;
            let Some(call) = state.calls.open.get(&attempt.id).filter(|call| !call.is_abandoned) else {
                return Ok(cancelled());
            };
            match (place.map(|place| call.answered.get(place)), &call.gate) {
                (Some(Some(answered)), _) => return Ok(response_of(answered)),
                (Some(None), Gate::Asking { id, .. }) if has_given_up => {
                    let closed = Closed { call: attempt.id, question: *id, answer: None };
                    stream.write(Batch::new().unkeyed(&closed).if_at(offset)).await?;
                }
                _ if has_given_up => return Ok(cancelled()),
                (None, _) if state.calls.questions().next().is_none() => {
                    let question = self.question_for(call, request);
                    let Some(mut asked) = question.map_err(|why| Failure::permanent("tool_refused", why))?
                    else {
                        return Ok(cancelled());
                    };
                    let is_same = |it: &Answered| {
                        (&it.asked.question, &it.asked.schema) == (&asked.question, &asked.schema)
                    };
                    if let Some(index) = earlier.iter().position(is_same) {
                        return Ok(response_of(&earlier.remove(index)));
                    }
                    asked.expires_at = asked.expires_at.min(attempt.now() + limits::MCP_HELD_QUESTION_TIME);
                    let written = stream.write(Batch::new().unkeyed(&asked).if_at(offset)).await?;
                    place = matches!(written, Appended::Stored(_)).then_some(call.answered.len());
                }
                // This question is open, or it waits for another, because a message that names none answers the oldest.
                _ => tokio::select! {
                    events = stream.read_next(offset) => has_given_up = events?.is_empty(),
                    () = reply.closed() => has_given_up = true,
                    () = tokio::time::sleep(DRAIN_CHECK) => has_given_up = attempt.is_leaving(),
                },
            }
        }
    }
}
