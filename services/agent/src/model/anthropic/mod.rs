//! Anthropic's Messages.

mod decode;
mod encode;
mod messages;

pub(super) use self::{decode::Decoder, encode::encode};

fn is_thinking(block: &serde_json::Value) -> bool {
    block["type"] == "thinking" || block["type"] == "redacted_thinking"
}

fn is_hosted_call(block: &serde_json::Value) -> bool {
    block["type"] == "server_tool_use" || block["type"] == "mcp_tool_use"
}
