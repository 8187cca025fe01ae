//! Anthropic's Messages.

use serde_json::Value;

use super::{
    Setup, Unanswered, Verdict, check_image, check_not_blank, check_streams, check_temperature, claude,
    header, images, require,
};
use crate::model::{
    Request,
    binding::{Prefix, Signature, blocks},
    hosted::{deferred_calls, is_result},
    models::Claude,
    refusal::Refusal,
    request::{items, string},
};

const MAX_CACHE_BREAKPOINTS: usize = 4;
const BINDING_BETA: &str = "thinking-binding-controls-2026-08-01";

pub(super) fn check(request: &Request, setup: &Setup) -> Verdict {
    let Request { body, calls, .. } = request;
    let model = setup.model(request);
    check_version(request)?;
    check_streams(request)?;
    let max_tokens = body["max_tokens"].as_u64().unwrap_or(0);
    require(max_tokens > 0, "max_tokens: Field required")?;
    claude::check(model, body)?;
    if setup.has_expired(body["container"].get("id").unwrap_or(&body["container"])) {
        return Err(Refusal::new(404, "Container not found"));
    }
    require(
        calls.is_empty() || body["tools"].is_array(),
        "Requests which include `tool_use` or `tool_result` blocks must define `tools`.",
    )?;
    require(body["messages"][0]["role"] == "user", "the first message must use the user role")?;

    let (mut unanswered, mut hosted) = (Unanswered::default(), Unanswered::default());
    for message in items(&body["messages"]) {
        check_message(message, &mut unanswered, &mut hosted)?;
    }
    unanswered.check_none()?;
    check_deferred_calls(body)?;
    check_ending(model, body)?;
    check_signatures(request, model)?;
    check_breakpoints(body)?;
    images::check(body)?;
    if body["thinking"]["type"] == "enabled" {
        check_thinking(body, max_tokens)?;
    }
    check_temperature(body, 1.0)
}

fn check_version(request: &Request) -> Verdict {
    match header(request, "anthropic-version") {
        Some("2023-06-01") => Ok(()),
        // This version has no sampling settings, whatever the model.
        Some("2026-10-21") => ["temperature", "top_p", "top_k"].iter().try_for_each(|setting| {
            require(request.body[setting].is_null(), &format!("{setting}: Extra inputs are not permitted"))
        }),
        _ => require(false, "anthropic-version: header is required"),
    }
}

fn check_message<'a>(
    message: &'a Value,
    unanswered: &mut Unanswered<'a>,
    hosted: &mut Unanswered<'a>,
) -> Verdict {
    let (role, content) = (string(&message["role"]), &message["content"]);
    require(matches!(role, "user" | "assistant"), &format!("unexpected role {role:?}"))?;
    let mut blocks = items(content).peekable();
    if blocks.peek().is_none() {
        check_not_blank(string(content))?;
    }
    while let Some(result) = blocks.next_if(|block| role == "user" && block["type"] == "tool_result") {
        check_result(&result["content"])?;
        unanswered.answer(&result["tool_use_id"])?;
    }
    unanswered.check_none()?;

    for block in blocks {
        match (role, string(&block["type"])) {
            ("user", _) | (_, "text") => check_part(block)?,
            ("assistant", "tool_use") => {
                require(block["input"].is_object(), "tool_use.input: Input should be a valid dictionary")?;
                unanswered.ask(&block["id"]);
            }
            ("assistant", "thinking" | "redacted_thinking") => {}
            ("assistant", "server_tool_use") => hosted.ask(&block["id"]),
            ("assistant", _) if is_result(block) => hosted.answer(&block["tool_use_id"])?,
            (_, kind) => require(false, &format!("unexpected block type {kind:?}"))?,
        }
    }
    require(
        items(content).last().is_none_or(|last| last["type"] != "thinking"),
        "The final block in an assistant message cannot be `thinking`.",
    )
}

fn check_result(content: &Value) -> Verdict {
    let parts = blocks(content);
    require(!parts.is_empty(), "all messages must have non-empty content")?;
    parts.iter().try_for_each(check_part)
}

fn check_part(block: &Value) -> Verdict {
    let media_type = string(&block["source"]["media_type"]);
    match string(&block["type"]) {
        "text" => check_not_blank(string(&block["text"])),
        "image" => check_image(media_type, &["png", "jpeg", "gif", "webp"]),
        "document" => require(media_type == "application/pdf", "a document must be a PDF"),
        kind => require(false, &format!("unexpected block type {kind:?}")),
    }
}

/// A hosted call may lack its result only while its turn goes on, and its tool must still be offered.
fn check_deferred_calls(body: &Value) -> Verdict {
    for (position, call) in deferred_calls(body) {
        let (name, id) = (string(&call["name"]), string(&call["id"]));
        let mut later =
            items(&body["messages"]).skip(position + 1).flat_map(|message| blocks(&message["content"]));
        require(
            later.all(|block| block["type"] == "tool_result"),
            &format!(
                "messages.{position}: `{name}` tool use with id `{id}` was found without a corresponding `{name}_tool_result` block"
            ),
        )?;
        require(
            items(&body["tools"]).any(|tool| name.ends_with(string(&tool["name"]))),
            &format!(
                "messages.{position}: `{name}` tool use with id `{id}` was found, but no `{name}` tool was provided"
            ),
        )?;
    }
    Ok(())
}

/// A request may end with the assistant only to resume a turn that paused among hosted calls.
fn check_ending(model: &str, body: &Value) -> Verdict {
    let is_prefill = items(&body["messages"]).last().is_some_and(|last| {
        let is_paused =
            items(&last["content"]).any(|block| block["type"] == "server_tool_use" || is_result(block));
        last["role"] == "assistant" && !is_paused
    });
    require(
        !(is_prefill && Claude(model).refuses_prefill()),
        "This model does not support assistant message prefill. The conversation must end with a user message.",
    )
}

fn check_signatures(request: &Request, model: &str) -> Verdict {
    let binding = &request.body["thinking"]["block_binding"];
    require(
        binding.is_null()
            || header(request, "anthropic-beta").is_some_and(|betas| betas.contains(BINDING_BETA)),
        "thinking.block_binding: Extra inputs are not permitted",
    )?;
    let mut prefix = Prefix::before_messages(model, &request.body);
    for (position, message) in items(&request.body["messages"]).enumerate() {
        for (index, block) in blocks(&message["content"]).iter().enumerate() {
            if block["type"] == "thinking" {
                let signature = prefix.verify(block);
                let invalid =
                    format!("messages.{position}.content.{index}: Invalid `signature` in `thinking` block");
                require(signature != Signature::Forged, &invalid)?;
                require(
                    signature == Signature::Valid || binding["prefix_mismatch_behavior"] == "drop_block",
                    &format!(
                        r#"{invalid}. The block is bound to a different conversation. Remove the block, or set `thinking.block_binding.prefix_mismatch_behavior` to "drop_block"."#
                    ),
                )?;
            }
            prefix.add(string(&message["role"]), block);
        }
    }
    Ok(())
}

fn check_breakpoints(body: &Value) -> Verdict {
    let content = || items(&body["messages"]).flat_map(|message| items(&message["content"]));
    let nested = content().flat_map(|block| items(&block["content"]));
    let holders = [body].into_iter().chain(items(&body["tools"])).chain(items(&body["system"]));
    let marked = holders.chain(content()).chain(nested).filter(|holder| holder["cache_control"].is_object());
    let marked = Vec::from_iter(marked);
    require(
        marked.iter().all(|block| !string(&block["type"]).ends_with("thinking")),
        "thinking.cache_control: Extra inputs are not permitted",
    )?;
    require(
        marked.len() <= MAX_CACHE_BREAKPOINTS,
        &format!(
            "A maximum of {MAX_CACHE_BREAKPOINTS} blocks with cache_control may be provided. Found {}.",
            marked.len()
        ),
    )
}

fn check_thinking(body: &Value, max_tokens: u64) -> Verdict {
    let budget = body["thinking"]["budget_tokens"].as_u64().unwrap_or(0);
    require(budget >= 1024, "thinking.budget_tokens: Input should be greater than or equal to 1024")?;
    require(max_tokens > budget, "`max_tokens` must be greater than `thinking.budget_tokens`.")?;
    // The whole of a tool loop is one turn of the assistant's.
    let in_loop =
        |message: &&Value| message["role"] == "assistant" || message["content"][0]["type"] == "tool_result";
    let opening = items(&body["messages"]).rev().take_while(in_loop).last();
    require(
        opening.is_none_or(|message| string(&message["content"][0]["type"]).ends_with("thinking")),
        "When `thinking` is enabled, a final `assistant` message must start with a thinking block.",
    )
}
