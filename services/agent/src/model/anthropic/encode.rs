use everturn_contracts::model::{HostedTool, Provider};
use serde_json::{Value, json};

use super::is_thinking;
use crate::model::{
    Prompt,
    files::{Encoded, Part, only_text},
    functions::declarations,
    history::{Call, Turn, push_reply, turns},
    json::{items, string},
    options::{compact, with_history},
};

/// A limit is required, and this is the largest that every model accepts.
const MAX_TOKENS: u32 = 4096;
const LEAST_THINKING_TOKENS: u32 = 1024;
/// The versions that take a budget for thinking. Later ones take an effort.
const BUDGETED: [&str; 7] = ["claude-3", "-4-0", "-4-1", "-4-5", "-4-6", "-4-2025", "-4@"];

pub fn body(prompt: &Prompt, model: &str) -> Value {
    let messages = messages(prompt);
    let mut tools = declarations(prompt, Provider::Anthropic, "input_schema");
    tools.extend(prompt.hosted_tools.iter().map(|tool| match tool {
        HostedTool::WebSearch => json!({ "type": "web_search_20250305", "name": "web_search" }),
        HostedTool::CodeExecution => json!({ "type": "code_execution_20250825", "name": "code_execution" }),
    }));
    // A history with calls is refused unless some tool is defined.
    let needs_stand_in = tools.is_empty() && messages.iter().any(holds_results);
    if needs_stand_in {
        tools.push(
            json!({ "name": "none", "description": "Not for use.", "input_schema": { "type": "object" } }),
        );
    }

    let budget = prompt.effort().and(prompt.thinking_tokens).map(|tokens| tokens.max(LEAST_THINKING_TOKENS));
    let is_adaptive = model.contains("claude") && !BUDGETED.iter().any(|version| model.contains(version));
    let thinking = match budget {
        Some(_) if is_adaptive => json!({ "type": "adaptive" }),
        Some(budget) if may_think(&messages) => json!({ "type": "enabled", "budget_tokens": budget }),
        _ => Value::Null,
    };
    // A model that thinks cannot be forced to call.
    let choice =
        needs_stand_in.then_some("none").or((prompt.must_call && thinking.is_null()).then_some("any"));
    // Searches bring citations, which cannot be combined with a format.
    let schema =
        prompt.object_schema().filter(|schema| is_enforceable(schema) && prompt.hosted_tools.is_empty());
    let output = compact(json!({
        "format": schema.map(|schema| json!({ "type": "json_schema", "schema": schema })),
        "effort": prompt.effort().filter(|_| is_adaptive),
    }));
    let settings = json!({
        "model": model,
        "stream": true,
        "system": prompt.system(schema.is_some()),
        "tools": tools,
        "tool_choice": choice.map(|choice| json!({ "type": choice })),
        "thinking": thinking,
        "output_config": (output != json!({})).then_some(output),
        "temperature": prompt.temperature_unless_thinking(),
        "max_tokens": prompt.max_output_tokens.unwrap_or(MAX_TOKENS).saturating_add(budget.unwrap_or(0)),
    });
    with_history("messages", messages, settings)
}

fn messages(prompt: &Prompt) -> Vec<Value> {
    let mut messages = Vec::new();
    for turn in turns(prompt, Provider::Anthropic) {
        match turn {
            Turn::User(parts) => {
                let content = only_text(&parts).map_or_else(|| parts.iter().map(part).collect(), Value::from);
                messages.push(json!({ "role": "user", "content": content }));
            }
            Turn::Assistant(reply) => {
                let mut blocks = reply.blocks(text, |block| block["type"] == "tool_use", call);
                while blocks.pop_if(|last| is_thinking(last)).is_some() {}
                push_reply(&mut messages, "assistant", "content", blocks);
                if !reply.calls.is_empty() {
                    let results = Value::from_iter(reply.calls.iter().map(result));
                    messages.push(json!({ "role": "user", "content": results }));
                }
            }
        }
    }
    messages
}

fn text(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}

fn part(part: &Part<'_>) -> Value {
    let file = |kind: &str, file: &Encoded<'_>| json!({ "type": kind, "source": { "type": "base64", "media_type": file.media_type, "data": file.base64 } });
    match part {
        Part::Text(words) => text(words),
        Part::Image(image) => file("image", image),
        Part::Pdf(pdf) => file("document", pdf),
    }
}

fn call(call: &Call<'_>, _place: &Value) -> Value {
    json!({ "type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments })
}

fn result(call: &Call<'_>) -> Value {
    json!({ "type": "tool_result", "tool_use_id": call.id, "content": call.result, "is_error": call.is_error })
}

fn holds_results(message: &Value) -> bool {
    message["content"][0]["type"] == "tool_result"
}

/// A tool loop is one turn of the model's, and thinking cannot be switched on in the middle of it.
fn may_think(messages: &[Value]) -> bool {
    let mut opening = None;
    for (position, message) in messages.iter().enumerate().rev() {
        if message["role"] == "assistant" {
            opening = Some(message);
        } else if !holds_results(message) {
            let is_ready = opening.is_none_or(|opening| is_thinking(&opening["content"][0]));
            // Words that follow results are joined to them, and may not count as the loop's end.
            let goes_on = position > 0 && messages[position - 1]["role"] == "user";
            if !is_ready || !goes_on {
                return is_ready;
            }
        }
    }
    true
}

/// Anthropic refuses a schema with open objects, or with most constraints.
fn is_enforceable(schema: &Value) -> bool {
    let Some(keywords) = schema.as_object() else { return false };
    let is_closed = schema["type"] != "object" || schema["additionalProperties"] == false;
    is_closed
        && keywords.iter().all(|(keyword, value)| match keyword.as_str() {
            "properties" => value.as_object().is_some_and(|fields| fields.values().all(is_enforceable)),
            "items" => is_enforceable(value),
            "anyOf" => items(value).all(is_enforceable),
            "type" => !string(value).is_empty(),
            "required" | "additionalProperties" | "enum" | "const" | "description" | "title" => true,
            _ => false,
        })
}
