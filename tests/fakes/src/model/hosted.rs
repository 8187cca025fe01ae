//! Finds the hosted calls that Anthropic has put off until the next request.

use serde_json::Value;

use super::request::{items, string};

/// Returns each `server_tool_use` block with no result, and the position of its message.
pub(super) fn deferred_calls(body: &Value) -> Vec<(usize, &Value)> {
    let mut calls = Vec::new();
    for (position, message) in items(&body["messages"]).enumerate() {
        for block in items(&message["content"]) {
            if block["type"] == "server_tool_use" {
                calls.push((position, block));
            } else if is_result(block) {
                calls.retain(|(_, call)| call["id"] != block["tool_use_id"]);
            }
        }
    }
    calls
}

pub(super) fn is_result(block: &Value) -> bool {
    string(&block["type"]).ends_with("_tool_result")
}
