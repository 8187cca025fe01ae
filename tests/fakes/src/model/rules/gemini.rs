//! Gemini's `streamGenerateContent`.

use axum::http::Uri;
use serde_json::Value;

use super::{Unanswered, Verdict, check_image, check_not_blank, check_temperature, require};
use crate::model::{
    Request,
    events::sign,
    models::{gemini_budgets, gemini_levels, is_gemini_3_or_later, max_output_tokens},
    request::{items, string, text_of},
};

pub(super) fn check(request: &Request, uri: &Uri, model: &str) -> Verdict {
    let Request { body, functions, .. } = request;
    let is_sse = uri.query().is_some_and(|query| query.split('&').any(|pair| pair == "alt=sse"));
    require(is_sse, "this server only sends events: add alt=sse")?;
    require(
        functions.is_empty()
            || body["generationConfig"]["responseMimeType"].is_null()
            || is_gemini_3_or_later(model),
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
            require(
                response["parts"].is_null() || !model.starts_with("gemini-2"),
                "Multimodal function responses are not supported for this model.",
            )?;
            check_parts(model, &response["parts"])?;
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
    let config = &body["generationConfig"];
    check_output_limit(model, config)?;
    check_thinking(model, &config["thinkingConfig"])?;
    check_temperature(config, 2.0)
}

fn check_output_limit(model: &str, config: &Value) -> Verdict {
    let (Some(asked), Some(limit)) = (config["maxOutputTokens"].as_u64(), max_output_tokens(model)) else {
        return Ok(());
    };
    require(
        asked <= limit,
        &format!(
            "Unable to submit request because it has a maxOutputTokens value of {asked} but the supported range is from 1 (inclusive) to {} (exclusive). Update the value and try again.",
            limit + 1
        ),
    )
}

fn check_thinking(model: &str, config: &Value) -> Verdict {
    let (level, budget) = (config["thinkingLevel"].as_str(), config["thinkingBudget"].as_i64());
    require(
        level.is_none() || budget.is_none(),
        "You can only set only one of thinking budget and thinking level.",
    )?;
    if let (Some(level), Some(levels)) = (level.map(str::to_uppercase), gemini_levels(model)) {
        require(!levels.is_empty(), "Thinking level is not supported for this model.")?;
        require(
            levels.contains(&level.as_str()),
            &format!("Thinking level {level} is not supported for this model."),
        )?;
    }
    require(
        budget != Some(0) || !(model.starts_with("gemini-") && model.contains("-pro")),
        "Budget 0 is invalid. This model only works in thinking mode.",
    )?;
    let (Some(budget @ 1..), Some((least, most))) = (budget, gemini_budgets(model)) else { return Ok(()) };
    require(
        (least..=most).contains(&budget),
        &format!(
            "The thinking budget {budget} is invalid. Please choose a value between {least} and {most}."
        ),
    )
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

/// Checks a call's signature. Gemini has the same rule behind its OpenAI-compatible endpoint.
pub(super) fn check_call_signature(model: &str, signature: &Value, is_first: bool) -> Verdict {
    match signature.as_str() {
        Some("skip_thought_signature_validator") => Ok(()),
        Some(signature) => require(signature == sign(model, ""), "Corrupted thought signature."),
        None => require(
            !(is_first && is_gemini_3_or_later(model)),
            "Function call is missing a thought_signature.",
        ),
    }
}
