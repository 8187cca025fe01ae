//! Gemini's `streamGenerateContent`.

use axum::http::Uri;
use serde_json::Value;

use super::{Unanswered, Verdict, check_image, check_not_blank, check_temperature, require};
use crate::model::{
    Request,
    events::sign,
    request::{items, string, text_of},
};

pub(super) fn check(request: &Request, uri: &Uri) -> Verdict {
    let Request { body, model, functions, .. } = request;
    let is_sse = uri.query().is_some_and(|query| query.split('&').any(|pair| pair == "alt=sse"));
    require(is_sse, "this server only sends events: add alt=sse")?;
    require(
        functions.is_empty() || body["generationConfig"]["responseMimeType"].is_null() || is_third(model),
        "Function calling with a response mime type: 'application/json' is unsupported",
    )?;
    let (mut unanswered, mut previous_role) = (Unanswered::default(), "");
    for content in items(&body["contents"]) {
        let (role, parts) = (string(&content["role"]), &content["parts"]);
        require(matches!(role, "user" | "model"), &format!("unexpected role {role:?}"))?;
        if items(parts).all(|part| part["text"].is_string()) {
            check_not_blank(&text_of(parts))?;
        }
        for response in items(parts).filter_map(|part| part.get("functionResponse")) {
            require(role == "user" && response["response"].is_object(), "invalid function response")?;
            unanswered.answer(&response["name"])?;
        }
        unanswered.check_none()?;

        for (position, part) in items(parts).filter(|part| part["functionCall"].is_object()).enumerate() {
            require(
                (previous_role, role) == ("user", "model"),
                "Please ensure that function call turn comes immediately after a user turn or after a function response turn.",
            )?;
            require(part["functionCall"]["args"].is_object(), "args: expected a Struct")?;
            check_call_signature(model, &part["thoughtSignature"], position == 0)?;
            unanswered.ask(&part["functionCall"]["name"]);
        }
        check_parts(model, parts)?;
        previous_role = role;
    }
    unanswered.check_none()?;
    require(previous_role == "user", "Please ensure that the request ends with a user role.")?;
    check_temperature(&body["generationConfig"], 2.0)
}

fn check_parts(model: &str, parts: &Value) -> Verdict {
    for part in items(parts) {
        if part["thought"] == true {
            let is_genuine = part["thoughtSignature"] == sign(model, string(&part["text"]));
            require(is_genuine, "Corrupted thought signature.")?;
        }
        match part["inlineData"]["mimeType"].as_str() {
            None | Some("application/pdf") => {}
            Some(media_type) => check_image(media_type, &["png", "jpeg", "webp", "heic", "heif"])?,
        }
    }
    let count = |kind: &str| items(parts).filter(|part| part[kind].is_object()).count();
    require(
        count("executableCode") == count("codeExecutionResult") && count("toolCall") == count("toolResponse"),
        "a call of a built-in tool has no result",
    )
}

/// Gemini has the same rule behind its OpenAI-compatible endpoint.
pub(super) fn check_call_signature(model: &str, signature: &Value, is_first: bool) -> Verdict {
    match signature.as_str() {
        Some("skip_thought_signature_validator") => Ok(()),
        Some(signature) => require(signature == sign(model, ""), "Corrupted thought signature."),
        None => require(!(is_first && is_third(model)), "Function call is missing a thought_signature."),
    }
}

fn is_third(model: &str) -> bool {
    model.contains("gemini-3")
}
