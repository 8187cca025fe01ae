use everturn_contracts::{
    model::{Api, Effort, HostedTool},
    profile::Feature,
};
use serde_json::{Value, json};

use super::{is_thinking, messages::Messages};
use crate::model::{
    functions::declarations,
    history::{WireMessage, turns},
    json::{compact, items, string, with_history},
    request::{Encoded, Request},
};

/// Anthropic requires a limit. A model with a lower one says so in its refusal, and is then asked with that.
const DEFAULT_MAX_TOKENS: u32 = 32_000;
const MIN_THINKING_TOKENS: u32 = 1024;

pub fn encode(request: &Request) -> Encoded {
    let (prompt, turns) = (request.prompt, turns(request));
    let mut tools = tools(request);
    // A history with calls is refused unless some tool is defined.
    let needs_placeholder_tool = tools.is_empty()
        && turns.iter().any(|turn| matches!(turn, WireMessage::Assistant(reply) if !reply.calls.is_empty()));
    if needs_placeholder_tool {
        tools.push(
            json!({ "name": "none", "description": "Not for use.", "input_schema": { "type": "object" } }),
        );
    }
    // A model that is asked to think cannot be forced to call.
    let forces_call = request.forces_call() && request.thinking_budget().unwrap_or(0) == 0;
    let choice = needs_placeholder_tool.then_some("none").or(forces_call.then_some("any"));
    // Searches bring citations, which cannot be combined with a format.
    let schema =
        request.object_schema().filter(|schema| is_enforceable(schema) && prompt.hosted_tools.is_empty());
    let system = request.system(schema.is_some(), forces_call);
    let Messages { mut messages, prefix, deferred } = Messages::new(request, turns, (&system, &tools));

    let max_tokens = max_tokens(request);
    let (thinking, effort) = thinking(request, &messages, max_tokens);
    let output = compact(json!({
        "format": schema.map(|schema| json!({ "type": "json_schema", "schema": schema })),
        "effort": effort,
    }));
    // The cache mark on the instructions serves other conversations too. The second mark moves forward as
    // this conversation grows.
    let mark = request.supports(Feature::CacheControl).then(|| json!({ "type": "ephemeral" }));
    let system = system.map(|text| match &mark {
        Some(mark) => json!([{ "type": "text", "text": text, "cache_control": mark }]),
        None => text.into(),
    });
    let automatic = mark.as_ref().filter(|_| request.supports(Feature::AutomaticCaching));
    if let (Some(mark), None) = (&mark, automatic) {
        mark_last_block(&mut messages, mark);
    }
    let temperature = request.temperature().map(|temperature| temperature.min(1.0));
    let settings = json!({
        "model": request.model,
        "stream": true,
        "cache_control": automatic,
        "tools": tools,
        "system": system,
        "tool_choice": choice.map(|choice| json!({ "type": choice })),
        "thinking": thinking,
        "output_config": (output != json!({})).then_some(output),
        "temperature": temperature,
        // Claude accepts `temperature` or `top_p`, but not both.
        "top_p": request.top_p().filter(|_| temperature.is_none()),
        "stop_sequences": Value::from_iter(request.stop().iter().filter(|stop| !stop.trim().is_empty()).cloned()),
        "max_tokens": max_tokens,
    });
    Encoded { body: with_history("messages", messages, settings), prefix: Some(prefix), deferred }
}

fn tools(request: &Request) -> Vec<Value> {
    let mut tools = declarations(request.prompt, Api::Anthropic, "input_schema");
    // Without this, a long argument is held back until it is whole, and the stream looks stalled.
    for tool in tools.iter_mut().filter(|_| request.supports(Feature::EagerInputStreaming)) {
        tool["eager_input_streaming"] = true.into();
    }
    tools.extend(request.prompt.hosted_tools.iter().map(|tool| match tool {
        HostedTool::WebSearch => json!({ "type": "web_search_20250305", "name": "web_search" }),
        HostedTool::CodeExecution => json!({ "type": "code_execution_20250825", "name": "code_execution" }),
    }));
    tools
}

fn max_tokens(request: &Request) -> u32 {
    let budget = request
        .thinking_budget()
        .filter(|tokens| *tokens > 0)
        .map_or(0, |tokens| tokens.max(MIN_THINKING_TOKENS));
    match (request.prompt.max_output_tokens, request.profile.max_output_tokens) {
        (None, Some(most)) => most,
        (wanted, most) => {
            wanted.unwrap_or(DEFAULT_MAX_TOKENS).saturating_add(budget).min(most.unwrap_or(u32::MAX))
        }
    }
}

/// Returns the `thinking` field, and the effort that goes with it.
fn thinking(request: &Request, messages: &[Value], max_tokens: u32) -> (Option<Value>, Option<Effort>) {
    let Some(budget) = request.thinking_budget() else { return (None, None) };
    let takes_effort = request.has_efforts() && request.prompt.effort.is_some();
    if takes_effort || !request.supports(Feature::ThinkingBudget) {
        return match request.effort() {
            None => (None, None),
            Some(Effort::None) => (Some(json!({ "type": "disabled" })), None),
            Some(effort) => (Some(json!({ "type": "adaptive" })), Some(effort.max(Effort::Low))),
        };
    }
    // The budget is part of the limit, and must leave some of it.
    let fitting = budget.max(MIN_THINKING_TOKENS).min(max_tokens.saturating_sub(1));
    let can_think = budget > 0 && fitting >= MIN_THINKING_TOKENS && may_think(messages);
    (can_think.then(|| json!({ "type": "enabled", "budget_tokens": fitting })), None)
}

fn mark_last_block(messages: &mut [Value], mark: &Value) {
    let Some(content) = messages.last_mut().map(|last| &mut last["content"]) else { return };
    if content.is_string() {
        *content = json!([{ "type": "text", "text": content.take() }]);
    }
    if let Some(block) = content.as_array_mut().and_then(|blocks| blocks.last_mut()) {
        block["cache_control"] = mark.clone();
    }
}

fn holds_results(message: &Value) -> bool {
    message["content"][0]["type"] == "tool_result"
}

/// Returns whether thinking may be switched on. Anthropic treats a tool loop as one reply, and refuses to
/// start thinking in the middle of it.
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

/// Returns whether Anthropic accepts the schema. It refuses open objects and most constraints.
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
