//! Anthropic's Messages.

use serde_json::Value;

use super::{
    Unanswered, Verdict, check_image, check_not_blank, check_streams, check_temperature, header, require,
};
use crate::model::{
    Request,
    events::sign,
    request::{items, string, text_of},
};

/// The output limit of the smallest models.
const SMALLEST_MAX_TOKENS: u64 = 4096;

pub(super) fn check(request: &Request) -> Verdict {
    let Request { body, model, calls, .. } = request;
    require(
        header(request, "anthropic-version") == Some("2023-06-01"),
        "anthropic-version: header is required",
    )?;
    check_streams(request)?;
    let max_tokens = body["max_tokens"].as_u64().unwrap_or(0);
    require(max_tokens > 0, "max_tokens: Field required")?;
    require(
        max_tokens <= SMALLEST_MAX_TOKENS || !model.starts_with("claude-3-haiku"),
        "max_tokens: above the maximum allowed number of output tokens",
    )?;
    require(
        calls.is_empty() || body["tools"].is_array(),
        "Requests which include `tool_use` or `tool_result` blocks must define `tools`.",
    )?;
    require(body["messages"][0]["role"] == "user", "the first message must use the user role")?;

    let mut unanswered = Unanswered::default();
    for message in items(&body["messages"]) {
        check_message(model, message, &mut unanswered)?;
    }
    unanswered.check_none()?;
    if body["thinking"]["type"] == "enabled" {
        check_thinking(body, max_tokens)?;
    }
    check_temperature(body, 1.0)
}

fn check_message<'a>(model: &str, message: &'a Value, unanswered: &mut Unanswered<'a>) -> Verdict {
    let (role, content) = (string(&message["role"]), &message["content"]);
    require(matches!(role, "user" | "assistant"), &format!("unexpected role {role:?}"))?;
    let mut blocks = items(content).peekable();
    if blocks.peek().is_none() {
        check_not_blank(string(content))?;
    }
    while let Some(result) = blocks.next_if(|block| role == "user" && block["type"] == "tool_result") {
        check_not_blank(&text_of(&result["content"]))?;
        unanswered.answer(&result["tool_use_id"])?;
    }
    unanswered.check_none()?;

    let mut hosted = Unanswered::default();
    for block in blocks {
        match (role, string(&block["type"])) {
            (_, "text") => check_not_blank(string(&block["text"]))?,
            ("user", "image") => {
                check_image(string(&block["source"]["media_type"]), &["png", "jpeg", "gif", "webp"])?;
            }
            ("user", "document") => {
                require(block["source"]["media_type"] == "application/pdf", "a document must be a PDF")?;
            }
            ("assistant", "tool_use") => {
                require(block["input"].is_object(), "tool_use.input: Input should be a valid dictionary")?;
                unanswered.ask(&block["id"]);
            }
            ("assistant", "thinking") => {
                let is_genuine = block["signature"] == sign(model, string(&block["thinking"]));
                require(is_genuine, "Invalid `signature` in `thinking` block")?;
            }
            ("assistant", "redacted_thinking") => {}
            ("assistant", "server_tool_use") => hosted.ask(&block["id"]),
            ("assistant", kind) if kind.ends_with("_tool_result") => hosted.answer(&block["tool_use_id"])?,
            (_, kind) => require(false, &format!("unexpected block type {kind:?}"))?,
        }
    }
    require(
        items(content).last().is_none_or(|last| last["type"] != "thinking"),
        "The final block in an assistant message cannot be `thinking`.",
    )?;
    hosted.check_none()
}

fn check_thinking(body: &Value, max_tokens: u64) -> Verdict {
    let budget = body["thinking"]["budget_tokens"].as_u64().unwrap_or(0);
    require(budget >= 1024, "thinking.budget_tokens: Input should be greater than or equal to 1024")?;
    require(max_tokens > budget, "`max_tokens` must be greater than `thinking.budget_tokens`.")?;
    require(
        body["temperature"].as_f64().is_none_or(|temperature| temperature == 1.0),
        "`temperature` may only be set to 1 when thinking is enabled.",
    )?;
    // The whole of a tool loop is one turn of the assistant's.
    let in_loop =
        |message: &&Value| message["role"] == "assistant" || message["content"][0]["type"] == "tool_result";
    let opening = items(&body["messages"]).rev().take_while(in_loop).last();
    require(
        opening.is_none_or(|message| string(&message["content"][0]["type"]).ends_with("thinking")),
        "When `thinking` is enabled, a final `assistant` message must start with a thinking block.",
    )
}
