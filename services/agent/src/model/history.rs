//! Makes any history into one that every provider accepts. One bad part would fail all later requests.

use std::collections::HashSet;

use everturn_contracts::model::Provider;
use serde_json::Value;

use super::{
    Exchange, Message, Prompt, Said,
    files::{self, Part},
    functions::{is_plain, wire_name},
    json::object,
};

/// OpenAI's limit, which is the shortest.
const CALL_ID_BYTES: usize = 40;

pub(super) enum Turn<'a> {
    User(Vec<Part<'a>>),
    Assistant(Reply<'a>),
}

/// It has text, calls or the work of hosted tools.
pub(super) struct Reply<'a> {
    pub text: Option<&'a str>,
    /// Empty unless this model wrote it.
    pub native: &'a [Value],
    pub calls: Vec<Call<'a>>,
}

pub(super) struct Call<'a> {
    /// Valid, and unique in the request.
    pub id: String,
    /// This model gave the call an id.
    pub had_id: bool,
    pub name: String,
    /// Always an object.
    pub arguments: Value,
    pub signature: Option<&'a Value>,
    /// Never blank.
    pub result: &'a str,
    pub is_error: bool,
}

impl Call<'_> {
    /// For formats that have no field to mark an error.
    pub fn labelled_result(&self) -> String {
        if self.is_error { format!("Error: {}", self.result) } else { self.result.to_owned() }
    }
}

impl Reply<'_> {
    /// The native blocks, or else the text, with each call in the place that was kept for it.
    pub fn blocks(
        &self,
        text: impl Fn(&str) -> Value,
        is_place: impl Fn(&Value) -> bool,
        call: impl Fn(&Call<'_>, &Value) -> Value,
    ) -> Vec<Value> {
        let mut calls = self.calls.iter();
        let mut blocks = Vec::from_iter(self.text.filter(|_| self.native.is_empty()).map(text));
        for block in self.native {
            if is_place(block) {
                blocks.extend(calls.next().map(|next| call(next, block)));
            } else {
                blocks.push(block.clone());
            }
        }
        blocks.extend(calls.map(|next| call(next, &Value::Null)));
        blocks
    }
}

pub(super) fn turns(prompt: &Prompt, provider: Provider) -> Vec<Turn<'_>> {
    let mut ids = HashSet::new();
    let mut turns = Vec::new();
    for message in &prompt.messages {
        match message {
            Message::User { text, files } => turns.push(Turn::User(files::parts(text, files, provider))),
            Message::Assistant(said) => {
                turns.extend(reply(said, prompt, provider, &mut ids).map(Turn::Assistant))
            }
        }
    }
    // After a pause. Providers refuse a history that ends with the model's words, or complete those words.
    if matches!(turns.last(), Some(Turn::Assistant(reply)) if reply.calls.is_empty()) {
        turns.push(Turn::User(vec![Part::Text("Continue.".into())]));
    }
    turns
}

fn reply<'a>(
    said: &'a Said,
    prompt: &Prompt,
    provider: Provider,
    ids: &mut HashSet<String>,
) -> Option<Reply<'a>> {
    let is_own = said.model.as_ref() == Some(&prompt.model);
    let calls = said.exchanges.iter().map(|Exchange { call, result, is_error }| Call {
        id: unique_id(&call.id, is_own && provider == Provider::OpenAi, ids),
        had_id: is_own && !call.id.is_empty(),
        name: wire_name(&call.name, provider),
        arguments: object(&call.arguments),
        signature: call.signature.as_ref().filter(|_| is_own),
        result: unless_blank(result).unwrap_or("(empty result)"),
        is_error: *is_error,
    });
    let native = if is_own { &*said.native } else { &[] };
    let reply = Reply { text: unless_blank(&said.text), native, calls: calls.collect() };
    (reply.text.is_some() || !reply.calls.is_empty() || !native.is_empty()).then_some(reply)
}

/// Some compatible servers make ids such as `functions.f:0`, and need them back as they were.
fn unique_id(given: &str, keeps_punctuation: bool, used: &mut HashSet<String>) -> String {
    let is_legal = |c: char| is_plain(c) || (keeps_punctuation && c.is_ascii_graphic());
    let is_valid = (1..=CALL_ID_BYTES).contains(&given.len()) && given.chars().all(is_legal);
    // Nine letters and digits, which even Mistral accepts.
    let made = (used.len()..).map(|number| format!("call{number:05}"));
    let mut candidates = is_valid.then(|| given.to_owned()).into_iter().chain(made);
    candidates.find(|id| used.insert(id.clone())).unwrap_or_default()
}

pub(super) fn unless_blank(text: &str) -> Option<&str> {
    (!text.trim().is_empty()).then_some(text)
}

/// Adds a message of the model's, to the last one if that is the model's too.
pub(super) fn push_reply(messages: &mut Vec<Value>, role: &str, field: &str, blocks: Vec<Value>) {
    let last = messages.last_mut().filter(|last| last["role"] == role);
    match last.and_then(|last| last[field].as_array_mut()) {
        Some(earlier) => earlier.extend(blocks),
        None if blocks.is_empty() => {}
        None => messages.push(serde_json::json!({ "role": role, field: blocks })),
    }
}
