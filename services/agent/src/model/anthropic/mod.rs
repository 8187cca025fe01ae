//! Anthropic's Messages.

mod decode;
mod encode;

pub(super) use self::{decode::Decoder, encode::body};

fn is_thinking(block: &serde_json::Value) -> bool {
    block["type"] == "thinking" || block["type"] == "redacted_thinking"
}
