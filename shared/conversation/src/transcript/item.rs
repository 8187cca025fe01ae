//! One message of a transcript.

use everturn_base::Timestamp;
use everturn_contracts::{
    calls::{Call, CallFile},
    question::Question,
    turns::{STEP_SEPARATOR, Turn, TurnError},
};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::markdown::Node;

/// An item's place in the transcript. Each event has room for two, because an app's reply has no event of its own to
/// begin with, and follows its message directly.
pub(super) type Key = u64;

pub(super) fn key_at(offset: u64) -> Key {
    offset.saturating_mul(2)
}

pub(super) fn offset_of(key: Key) -> u64 {
    key / 2
}

/// Something that the user, the agent or a person in the agent's place has said.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = TranscriptMessage)]
pub struct Item {
    /// It never changes. Read as decimal numbers, the ids are in the transcript's order.
    pub id: String,
    pub role: Role,
    pub text: String,
    /// The turn that it began or belongs to. Turns that are answered together have one reply, which names the oldest.
    #[schema(required)]
    pub turn: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
    /// Each can be downloaded by its index, from 0.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<CallFile>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// The person who wrote it in the agent's place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub person: Option<Person>,
    /// The question that it asks. It can be answered while its turn's `waiting_for` lists it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub question: Option<Question>,
    /// The call whose result it shows, without its arguments and its approval.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<Box<Call>>,
    /// The message was sent with the policy `context`. A chat token is shown no such message.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_context: bool,
    /// Its text may still change.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_open: bool,
    /// Why its turn failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<TurnError>,
    /// The assistant's text as a Markdown tree, if that was asked for. A node is text, or
    /// `{"tag", "children", "href"?, "start"?, "class"?, "language"?}`.
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<Value>>)]
    pub markdown: Option<Vec<Node>>,
    /// The turn that `error` is from, without its text, so that the error can be shown as that turn would be.
    #[serde(skip)]
    pub failed_turn: Option<Box<Turn>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = TranscriptRole)]
pub enum Role {
    User,
    Assistant,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = TranscriptPerson)]
pub struct Person {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

impl Item {
    pub(super) fn new(key: Key, role: Role, turn: Option<u64>, created_at: Timestamp) -> Self {
        let offset = offset_of(key);
        Self {
            id: if key == key_at(offset) { offset.to_string() } else { format!("{offset}.1") },
            role,
            text: String::new(),
            turn: turn.map(|turn| turn.to_string()),
            created_at,
            files: Vec::new(),
            agent: None,
            person: None,
            question: None,
            call: None,
            is_context: false,
            is_open: false,
            error: None,
            markdown: None,
            failed_turn: None,
        }
    }

    /// Returns whether it has nothing to show. No page has such an item, and a stream sends one to withdraw its text.
    pub fn is_empty(&self) -> bool {
        self.text.is_empty() && self.files.is_empty() && self.call.is_none() && self.error.is_none()
    }

    /// Returns roughly how much it adds to a page.
    pub(super) fn bytes(&self) -> usize {
        let result = self.call.as_ref().and_then(|call| call.result.as_ref());
        self.text.len() + result.map_or(0, String::len)
    }

    /// Returns what goes before the text of a further step.
    pub(super) fn separator(&self) -> &'static str {
        if self.text.is_empty() { "" } else { STEP_SEPARATOR }
    }

    pub(super) fn add_step(&mut self, text: &str) {
        if !text.is_empty() {
            self.text.push_str(self.separator());
            self.text.push_str(text);
        }
    }

    /// Closes it with the end of its turn.
    pub(super) fn end_with(&mut self, turn: &Turn) {
        if let Some(output) = turn.output.as_ref().filter(|_| turn.text.is_empty()) {
            self.add_step(output.json());
        }
        (self.is_open, self.error) = (false, turn.error.clone());
        self.failed_turn = turn
            .error
            .is_some()
            .then(|| Box::new(Turn { text: String::new(), output: None, ..turn.clone() }));
    }
}
