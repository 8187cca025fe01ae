//! Chat Completions and Responses.

use std::collections::HashSet;

use serde_json::Value;

use super::{
    Setup, Unanswered, Verdict, check_image, check_not_blank, check_streams, check_temperature, deepseek,
    gemini, gpt, require,
};
use crate::model::{
    Request,
    events::sign,
    request::{items, string, text_of},
};

pub(super) fn check_chat(request: &Request, setup: &Setup) -> Verdict {
    let (body, model) = (&request.body, setup.model(request));
    check_streams(request)?;
    gpt::check_chat(model, body)?;
    if model.starts_with("deepseek-") {
        deepseek::check(model, body)?;
    }
    let (mut unanswered, mut previous_role) = (Unanswered::default(), "");
    for message in items(&body["messages"]) {
        let role = string(&message["role"]);
        require(
            !setup.refuses_user_after_tool || (previous_role, role) != ("tool", "user"),
            "Unexpected role 'user' after role 'tool'",
        )?;
        previous_role = role;
        require(
            role == "user" || items(&message["content"]).all(|part| part["type"] == "text"),
            &format!(
                "Image URLs are only allowed for messages with role 'user', but this message with role '{role}' contains an image URL."
            ),
        )?;
        match role {
            "tool" => unanswered.answer(&message["tool_call_id"])?,
            "system" | "developer" | "user" | "assistant" => unanswered.check_none()?,
            role => require(false, &format!("unexpected role {role:?}"))?,
        }
        match message["tool_calls"].as_array() {
            Some(calls) => require(!calls.is_empty(), "tool_calls: [] is too short")?,
            None => check_content(&message["content"])?,
        }
        for (position, call) in items(&message["tool_calls"]).enumerate() {
            require(call["function"]["arguments"].is_string(), "arguments: expected a string")?;
            let signature = &call["extra_content"]["google"]["thought_signature"];
            gemini::check_call_signature(model, signature, position == 0)?;
            unanswered.ask(&call["id"]);
        }
    }
    unanswered.check_none()?;
    check_temperature(body, 2.0)
}

pub(super) fn check_responses(request: &Request, setup: &Setup) -> Verdict {
    let (body, model) = (&request.body, setup.model(request));
    check_streams(request)?;
    gpt::check_responses(model, body)?;
    require(body["background"] != true || body["store"] != false, "background requires store")?;
    require(
        body["max_output_tokens"].as_u64().is_none_or(|limit| limit >= 16),
        "max_output_tokens: below 16",
    )?;
    let (mut unanswered, mut ids) = (Unanswered::default(), HashSet::new());
    for (position, item) in items(&body["input"]).enumerate() {
        require(item["id"].as_str().is_none_or(|id| ids.insert(id)), "Duplicate item found")?;
        match string(&item["type"]) {
            "" | "message" => {
                if item["role"] != "assistant" {
                    unanswered.check_none()?;
                }
                check_content(&item["content"])?;
            }
            "function_call" => {
                require(item["arguments"].is_string(), "arguments: expected a string")?;
                unanswered.ask(&item["call_id"]);
            }
            "function_call_output" => {
                if item["output"].is_array() {
                    check_content(&item["output"])?;
                }
                unanswered.answer(&item["call_id"])?;
            }
            "reasoning" => {
                let is_genuine = item["encrypted_content"] == sign(model, &text_of(&item["summary"]));
                require(is_genuine, "The encrypted content could not be verified.")?;
                require(
                    body["input"][position + 1]["id"].is_string(),
                    "Item of type 'reasoning' was provided without its required following item.",
                )?;
            }
            "web_search_call" | "code_interpreter_call" => {
                require(item["status"] != "in_progress", "a hosted call in the input has not ended")?;
                require(!setup.has_expired(&item["container_id"]), "Container is expired.")?;
            }
            kind => require(false, &format!("unexpected item type {kind:?}"))?,
        }
    }
    unanswered.check_none()?;
    check_temperature(body, 2.0)
}

fn check_content(content: &Value) -> Verdict {
    let mut has_file = false;
    for part in items(content) {
        match string(&part["type"]) {
            "text" | "input_text" | "output_text" => continue,
            "image_url" | "input_image" => {
                let url = string(part["image_url"].get("url").unwrap_or(&part["image_url"]));
                let media_type = url.strip_prefix("data:").and_then(|url| url.split(";base64,").next());
                check_image(media_type.unwrap_or_default(), &["png", "jpeg", "gif", "webp"])?;
            }
            "file" | "input_file" => {
                let file = part.get("file").unwrap_or(part);
                let is_pdf = string(&file["file_data"]).starts_with("data:application/pdf;base64,");
                require(is_pdf && !string(&file["filename"]).is_empty(), "a file must be a PDF with a name")?;
            }
            kind => require(false, &format!("unexpected content type {kind:?}"))?,
        }
        has_file = true;
    }
    if has_file { Ok(()) } else { check_not_blank(&text_of(content)) }
}
