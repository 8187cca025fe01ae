//! Encodes the history for Anthropic, leaving out stale thinking and incomplete hosted calls.

use std::collections::HashSet;

use everturn_contracts::{model::HostedTool, profile::Feature};
use serde::Serialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{is_hosted_call, is_thinking};
use crate::model::{
    files::{Media, Part, only_text},
    history::{Call, WireMessage, ending_with_user, push_reply},
    json::{string, with_moved},
    request::Request,
};

pub(super) struct Messages {
    pub messages: Vec<Value>,
    /// The digest of the whole request, which the reply's thinking will be bound to.
    pub prefix: String,
    /// The hosted calls of the last reply that the provider is now to run.
    pub deferred: Vec<String>,
}

/// A running digest of what has been sent.
struct Prefix(Sha256);

impl Prefix {
    fn add(&mut self, part: &impl Serialize) {
        // A hasher takes all that it is given, and these values always serialise.
        let _infallible = serde_json::to_writer(&mut self.0, part);
    }

    fn digest(&self) -> String {
        hex::encode(&self.0.clone().finalize()[..12])
    }
}

impl Messages {
    /// Encodes the messages. `opening` is everything that comes before them in the request.
    pub fn new(request: &Request, turns: Vec<WireMessage<'_>>, opening: impl Serialize) -> Self {
        let (whole, deferred) = hosted_calls(&turns, &request.prompt.hosted_tools);
        let turns = if deferred.is_empty() { ending_with_user(turns) } else { turns };
        let (mut messages, mut prefix) = (Vec::new(), Prefix(Sha256::new()));
        prefix.add(&opening);
        for turn in turns {
            let content = match turn {
                WireMessage::User(parts) => {
                    only_text(&parts).map_or_else(|| parts.iter().map(part).collect(), Value::from)
                }
                WireMessage::Assistant(reply) => {
                    let keeps_thinking =
                        request.supports(Feature::StaleThinking) || reply.prefix == Some(&prefix.digest());
                    let mut blocks = reply.blocks(text, |block| block["type"] == "tool_use", call);
                    blocks.retain(|block| match hosted_id(block) {
                        Some(id) => whole.contains(id) || deferred.iter().any(|deferred| deferred == id),
                        None => keeps_thinking || !is_thinking(block),
                    });
                    while blocks.pop_if(|last| is_thinking(last)).is_some() {}
                    blocks.iter().for_each(|block| prefix.add(block));
                    push_reply(&mut messages, "assistant", "content", blocks);
                    if reply.calls.is_empty() {
                        continue;
                    }
                    reply.calls.iter().map(result).collect()
                }
            };
            let mut message = json!({ "role": "user" });
            message["content"] = content;
            prefix.add(&message);
            messages.push(message);
        }
        Self { messages, prefix: prefix.digest(), deferred }
    }
}

/// Returns the hosted calls that have their results, which a later reply may hold, and those that are deferred.
/// A deferred call can go on only if its tool is still offered, and nothing but results has come since.
fn hosted_calls<'a>(turns: &[WireMessage<'a>], offered: &[HostedTool]) -> (HashSet<&'a str>, Vec<String>) {
    let native_of =
        |turn: &WireMessage<'a>| if let WireMessage::Assistant(reply) = turn { reply.native } else { &[] };
    let blocks = || turns.iter().flat_map(native_of);
    let results: HashSet<_> = blocks().filter_map(|block| block["tool_use_id"].as_str()).collect();
    let calls = |block: &'a Value| hosted_id(block).filter(|_| is_hosted_call(block));
    let is_offered = |block: &&Value| {
        offered.contains(&if block["name"] == "web_search" {
            HostedTool::WebSearch
        } else {
            HostedTool::CodeExecution
        })
    };
    let last = turns.last().into_iter().flat_map(native_of).filter(is_offered).filter_map(calls);
    let deferred = last.filter(|id| !results.contains(id)).map(str::to_owned).collect();
    (blocks().filter_map(calls).filter(|id| results.contains(id)).collect(), deferred)
}

/// Returns the id of the hosted call that a block is, or is the result of.
fn hosted_id(block: &Value) -> Option<&str> {
    if is_hosted_call(block) { Some(string(&block["id"])) } else { block["tool_use_id"].as_str() }
}

fn text(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}

fn part(part: &Part<'_>) -> Value {
    let file = |kind: &str, file: &Media<'_>| {
        let source = json!({ "type": "base64", "media_type": file.media_type, "data": null });
        with_moved(json!({ "type": kind, "source": source }), "/source/data", file.base64())
    };
    match part {
        Part::Text(words) => text(words),
        Part::Image(image) => file("image", image),
        Part::Pdf(pdf) => file("document", pdf),
    }
}

fn call(call: &Call<'_>, _place: &Value) -> Value {
    json!({ "type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments })
}

fn result(call: &Call<'_>) -> Value {
    let content = if call.media.is_empty() {
        Value::from(&*call.result)
    } else {
        [text(&call.result)].into_iter().chain(call.media.iter().map(part)).collect()
    };
    let result =
        json!({ "type": "tool_result", "tool_use_id": call.id, "content": null, "is_error": call.is_error });
    with_moved(result, "/content", content)
}
