//! The ways in which DeepSeek's Chat Completions is stricter than OpenAI's.

use serde_json::Value;

use super::{Verdict, require};
use crate::model::{
    models::{deepseek_thinks_by_default, max_output_tokens},
    request::items,
};

pub(super) fn check(model: &str, body: &Value) -> Verdict {
    let format = &body["response_format"]["type"];
    require(format != "json_schema", "This response_format type is unavailable now")?;
    require(
        format != "json_object" || body["messages"].to_string().to_lowercase().contains("json"),
        "Prompt must contain the word 'json' in some form to use 'response_format' of type 'json_object'.",
    )?;
    let limit = max_output_tokens(model).unwrap_or(u64::MAX);
    require(
        body["max_tokens"].as_u64().is_none_or(|asked| asked <= limit),
        &format!("Invalid max_tokens value, the valid range of max_tokens is [1, {limit}]"),
    )?;
    let is_switched_off = body["thinking"]["type"] == "disabled" || body["reasoning_effort"] == "none";
    if !deepseek_thinks_by_default(model) || is_switched_off {
        return Ok(());
    }
    require(
        body["tool_choice"] != "required" && !body["tool_choice"].is_object(),
        "Thinking mode does not support this tool_choice",
    )?;
    let mut this_turn = items(&body["messages"]).rev().take_while(|message| message["role"] != "user");
    require(
        this_turn.all(|message| message["tool_calls"].is_null() || message["reasoning_content"].is_string()),
        "The `reasoning_content` in the thinking mode must be passed back to the API.",
    )
}
