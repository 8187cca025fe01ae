//! The settings that particular OpenAI models refuse, in Chat Completions and in Responses.

use serde_json::Value;

use super::Verdict;
use crate::model::{
    models::{chat_tools_need_effort_none, max_output_tokens, openai_reasoning},
    refusal::Refusal,
};

pub(super) fn check_chat(model: &str, body: &Value) -> Verdict {
    if let Some(limit) = max_output_tokens(model).filter(|_| model.starts_with("gpt-"))
        && let Some(asked) = body["max_completion_tokens"].as_u64().or(body["max_tokens"].as_u64())
        && asked > limit
    {
        let message = format!(
            "max_tokens is too large: {asked}. This model supports at most {limit} completion tokens, whereas you provided {asked}."
        );
        return Err(Refusal::new(400, message).param("max_tokens").code("invalid_value"));
    }
    let Some(reasoning) = openai_reasoning(model) else {
        let is_refused = model.starts_with("gpt-4") && !body["reasoning_effort"].is_null();
        return super::require(!is_refused, "Unrecognized request argument supplied: reasoning_effort");
    };
    if !body["max_tokens"].is_null() {
        return Err(unsupported_parameter("max_tokens", " Use 'max_completion_tokens' instead."));
    }
    let effort = body["reasoning_effort"].as_str().unwrap_or(reasoning.default_effort);
    // No model takes `max` in this API.
    let efforts = Vec::from_iter(reasoning.efforts.iter().copied().filter(|effort| *effort != "max"));
    if !efforts.contains(&effort) {
        let problem = format!(
            "'reasoning_effort' does not support '{effort}' with this model. Supported values are: {}.",
            listed(&efforts)
        );
        return Err(unsupported_value("reasoning_effort", &problem));
    }
    if effort == "none" {
        return Ok(());
    }
    if body["tools"].is_array() && chat_tools_need_effort_none(model) {
        let message = format!(
            "Function tools with reasoning_effort are not supported for {model} in /v1/chat/completions. To use function tools, use /v1/responses or set reasoning_effort to 'none'."
        );
        return Err(Refusal::new(400, message).param("reasoning_effort"));
    }
    if let Some(temperature) = body["temperature"].as_f64().filter(|temperature| *temperature != 1.0) {
        let problem = format!(
            "'temperature' does not support {temperature} with this model. Only the default (1) value is supported."
        );
        return Err(unsupported_value("temperature", &problem));
    }
    check_absent(body, &["top_p", "stop"])
}

pub(super) fn check_responses(model: &str, body: &Value) -> Verdict {
    let asked = body["reasoning"]["effort"].as_str();
    let Some(reasoning) = openai_reasoning(model) else {
        if model.starts_with("gpt-4") && asked.is_some() {
            return Err(unsupported_parameter("reasoning.effort", ""));
        }
        return Ok(());
    };
    let effort = asked.unwrap_or(reasoning.default_effort);
    if !reasoning.efforts.contains(&effort) {
        let problem = format!(
            "'{effort}' is not supported with the '{model}' model. Supported values are: {}.",
            listed(reasoning.efforts)
        );
        return Err(unsupported_value("reasoning.effort", &problem));
    }
    if effort == "none" { Ok(()) } else { check_absent(body, &["temperature", "top_p"]) }
}

fn check_absent(body: &Value, parameters: &[&str]) -> Verdict {
    match parameters.iter().find(|parameter| !body[parameter].is_null()) {
        Some(parameter) => Err(unsupported_parameter(parameter, "")),
        None => Ok(()),
    }
}

fn unsupported_parameter(name: &str, advice: &str) -> Refusal {
    Refusal::new(400, format!("Unsupported parameter: '{name}' is not supported with this model.{advice}"))
        .param(name)
        .code("unsupported_parameter")
}

fn unsupported_value(name: &str, problem: &str) -> Refusal {
    Refusal::new(400, format!("Unsupported value: {problem}")).param(name).code("unsupported_value")
}

fn listed(values: &[&str]) -> String {
    match values {
        [earlier @ .., last] if !earlier.is_empty() => format!("'{}', and '{last}'", earlier.join("', '")),
        _ => format!("'{}'", values.concat()),
    }
}
