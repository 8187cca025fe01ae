//! Says what a turn needs of a page's user, and how its calls and questions are shown to them.

use std::collections::BTreeMap;

use everturn_base::StreamId;
use everturn_contracts::{
    calls::{ApprovalStatus, Call, CallStatus},
    question::{ASK_USER, Question},
};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::http::caller::Caller;

/// A turn's open calls, and its open question.
#[derive(Default)]
pub(crate) struct Waits {
    pub calls: BTreeMap<String, Call>,
    pub question: Option<Question>,
}

pub(crate) enum Need {
    /// Each approval's id, with its call.
    Verdicts(Vec<(String, Call)>),
    Answer(Question),
}

impl Waits {
    /// Notes a call's latest state, and returns whether the call is open.
    pub fn follow(&mut self, call: &Call) -> bool {
        let is_open = matches!(call.status, CallStatus::Waiting | CallStatus::Running);
        if is_open {
            self.calls.insert(call.id.clone(), call.clone());
        } else {
            self.calls.remove(&call.id);
        }
        is_open
    }

    /// Returns what the caller must be asked for now. A page can answer only once its stream has ended, so it is asked
    /// only when no call is left whose end it would miss. Verdicts come before an answer, because an answer begins
    /// another turn, whose stream lacks this one's calls.
    pub fn need(&self, caller: &Caller) -> Option<Need> {
        // A script waits for its own calls, any of which may be asking.
        let is_asking = |call: &Call| {
            self.calls
                .values()
                .any(|it| it.question.is_some() && (it.id == call.id || it.script.as_ref() == Some(&call.id)))
        };
        let verdict = |call: &Call| {
            let approval =
                call.approval.as_ref().filter(|approval| approval.status == ApprovalStatus::Pending)?;
            let may_answer = !caller.only_runs() && (approval.user_may_approve || caller.pin().is_none());
            Some((approval.id.clone().filter(|_| may_answer)?, call.clone()))
        };
        let is_in_background = |call: &Call| {
            let outer = call.script.as_ref().and_then(|script| self.calls.get(script)).unwrap_or(call);
            outer.background && verdict(call).is_none()
        };
        let awaited = self.calls.values().filter(|call| !is_asking(call) && !is_in_background(call));
        let verdicts: Vec<_> = awaited.map(verdict).collect::<Option<_>>()?;
        if verdicts.is_empty() {
            self.question.clone().map(Need::Answer)
        } else {
            Some(Need::Verdicts(verdicts))
        }
    }
}

/// Returns whether a call does nothing but ask. The page is shown its question in its place.
pub(crate) fn is_only_a_question(call: &Call) -> bool {
    call.tool == ASK_USER && call.approval.is_none()
}

/// Returns a question with its choices, for a client that shows only text.
pub(crate) fn question_text(question: &Question) -> String {
    let choices = String::from_iter(question.choices.iter().map(|choice| format!("\n- {choice}")));
    format!("{}{}{choices}", question.question, if choices.is_empty() { "" } else { "\n" })
}

/// Returns a call's arguments, or an empty object if the caller is not shown them.
pub(crate) fn input_of(call: &Call) -> Value {
    call.arguments.decode::<Value>().ok().filter(|input| !input.is_null()).unwrap_or(json!({}))
}

/// Says why a call that has ended has no result.
pub(crate) fn failure_of(call: &Call) -> &str {
    let usual = match call.status {
        CallStatus::Uncertain => "nobody knows whether the call took effect",
        CallStatus::Cancelled => "the call was cancelled",
        _ if call.approval.as_ref().is_some_and(|it| it.status == ApprovalStatus::Rejected) => {
            "the call was rejected"
        }
        _ => "the call failed",
    };
    call.error.as_ref().map_or(usual, |error| &error.message)
}

/// Describes the files of a result that is the user's to see, each with its path in the transcript. `offset` is that of
/// the result.
pub(crate) fn files_of(conversation: &StreamId, offset: u64, call: &Call) -> Vec<Value> {
    let (project, id) = (conversation.project(), utf8_percent_encode(conversation.name(), NON_ALPHANUMERIC));
    let files = call.files.iter().filter(|_| call.show_result).enumerate().map(|(index, file)| {
        let path = format!("/v1/projects/{project}/conversations/{id}/messages/{offset}/files/{index}");
        json!({"toolCallId": call.id, "name": file.name, "mediaType": file.media_type, "bytes": file.bytes, "path": path})
    });
    files.collect()
}
