//! Signs Claude's thinking together with everything that preceded it.
//!
//! The system text, the tools and the earlier blocks are bound. Cache markers and the order of the
//! tools are not. Each thinking block also names the one before it, so blocks can be removed from
//! the start or the end of a history, but not from its middle.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Value, json};

use super::{
    events::sign,
    models::Claude,
    request::{items, string},
};

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Signature {
    Valid,
    Forged,
    /// The signature is genuine, but something before the block has changed.
    Stale,
}

/// What has come so far in a conversation.
pub(super) struct Prefix {
    model: String,
    content: DefaultHasher,
    /// A digest of the signature of the last thinking block.
    last_thinking: Option<String>,
}

impl Prefix {
    pub fn before_messages(model: &str, body: &Value) -> Self {
        let mut prefix = Self { model: model.to_owned(), content: DefaultHasher::new(), last_thinking: None };
        for block in blocks(&body["system"]) {
            prefix.add("system", &block);
        }
        let mut tools = Vec::from_iter(items(&body["tools"]));
        tools.sort_by_key(|tool| string(&tool["name"]));
        for tool in tools {
            prefix.add("tools", tool);
        }
        prefix
    }

    pub fn after_messages(model: &str, body: &Value) -> Self {
        let mut prefix = Self::before_messages(model, body);
        for message in items(&body["messages"]) {
            for block in blocks(&message["content"]) {
                prefix.add(string(&message["role"]), &block);
            }
        }
        prefix
    }

    pub fn add(&mut self, role: &str, block: &Value) {
        if block["type"] == "thinking" {
            self.last_thinking = Some(sign("", string(&block["signature"])));
            return;
        }
        let mut block = without_marker(block);
        block.sort_all_objects();
        (role, block.to_string()).hash(&mut self.content);
    }

    /// Signs a thinking block that comes next.
    pub fn sign(&self, text: &str) -> String {
        self.sign_content(text) + self.last_thinking.as_deref().filter(|_| self.binds()).unwrap_or_default()
    }

    /// Judges a thinking block that comes next.
    pub fn verify(&self, block: &Value) -> Signature {
        let (text, signature) = (string(&block["thinking"]), string(&block["signature"]));
        let is_first = self.last_thinking.is_none();
        if signature == self.sign(text)
            || (is_first && self.binds() && signature.starts_with(&self.sign_content(text)))
        {
            Signature::Valid
        } else if self.binds() && signature.starts_with(&sign(&self.model, text)) {
            Signature::Stale
        } else {
            Signature::Forged
        }
    }

    fn sign_content(&self, text: &str) -> String {
        let own = sign(&self.model, text);
        if self.binds() { format!("{own}{:016x}", self.content.finish()) } else { own }
    }

    fn binds(&self) -> bool {
        Claude(&self.model).binds_thinking()
    }
}

/// Returns content as a list of blocks. A string stands for one text block.
pub(super) fn blocks(content: &Value) -> Vec<Value> {
    match content {
        Value::String(text) => vec![json!({ "type": "text", "text": text })],
        _ => items(content).cloned().collect(),
    }
}

fn without_marker(block: &Value) -> Value {
    let mut block = block.clone();
    if let Some(fields) = block.as_object_mut() {
        fields.remove("cache_control");
    }
    if block["type"] == "tool_result" {
        block["content"] = blocks(&block["content"]).iter().map(without_marker).collect();
    }
    block
}
