use everturn_contracts::{
    model::{Api, Effort},
    profile::Feature,
};
use serde_json::{Value, json};

use crate::model::{
    failure::RequestError,
    files::{Part, only_text},
    functions::declarations,
    gemini,
    history::{Call, Reply, WireMessage, ending_with_user, system_or_opening, turns},
    json::{with_history, with_moved},
    request::Request,
};

pub fn body(request: &Request) -> Result<Value, RequestError> {
    let prompt = request.prompt;
    if !prompt.hosted_tools.is_empty() {
        return Err(RequestError::NoHostedTools);
    }
    let schema = request.object_schema();
    let functions = declarations(prompt, Api::OpenAi, "parameters");
    let effort = if functions.is_empty() || request.supports(Feature::ReasoningWithTools) {
        request.effort()
    } else {
        Some(Effort::None)
    };
    let wants_object = prompt.response_schema.as_ref().is_some_and(|schema| schema["type"] == "object");
    let format = match &schema {
        Some(schema) => {
            Some(json!({ "type": "json_schema", "json_schema": { "name": "reply", "schema": schema } }))
        }
        // In this mode some servers would write a call as JSON too.
        None => (wants_object && functions.is_empty() && request.supports(Feature::JsonObject))
            .then(|| json!({ "type": "json_object" })),
    };
    // Many compatible servers know only the older name, which OpenAI's reasoning models refuse.
    let is_newer = (request.is_vendor || !request.supports(Feature::MaxTokens))
        && request.supports(Feature::MaxCompletionTokens);
    let limit = if is_newer { "max_completion_tokens" } else { "max_tokens" };
    let asks_for_cache =
        request.profile.needs_cache_control == Some(true) && request.supports(Feature::CacheControl);
    let settings = json!({
        "model": request.model,
        "stream": true,
        "stream_options": request.supports(Feature::StreamOptions).then(|| json!({ "include_usage": true })),
        "tools": Value::from_iter(functions.into_iter().map(|function| json!({ "type": "function", "function": function }))),
        "tool_choice": request.forces_call().then_some("required"),
        "response_format": format,
        "reasoning_effort": effort,
        "temperature": request.temperature(),
        "top_p": request.top_p(),
        "seed": request.seed(),
        "stop": request.stop(),
        "prompt_cache_key": request.cache_key(),
        "cache_control": asks_for_cache.then(|| json!({ "type": "ephemeral" })),
        limit: request.output_limit(),
    });
    Ok(with_history(
        "messages",
        messages(request, request.system(schema.is_some(), request.forces_call())),
        settings,
    ))
}

fn messages(request: &Request, system: Option<String>) -> Vec<Value> {
    let mut turns = ending_with_user(turns(request));
    let system = system_or_opening(system, &mut turns, request);
    let mut messages = Vec::from_iter(system.map(|text| json!({ "role": "system", "content": text })));
    for turn in turns {
        match turn {
            WireMessage::User(parts) => {
                let content = only_text(&parts).map_or_else(|| parts.iter().map(part).collect(), Value::from);
                messages.push(with_moved(json!({ "role": "user", "content": null }), "/content", content));
            }
            WireMessage::Assistant(reply) if reply.text.is_none() && reply.calls.is_empty() => {}
            WireMessage::Assistant(reply) => {
                messages.push(assistant(&reply, request.model));
                messages.extend(reply.calls.iter().map(result));
            }
        }
    }
    messages
}

fn part(part: &Part<'_>) -> Value {
    match part {
        Part::Text(text) => json!({ "type": "text", "text": text }),
        Part::Image(image) => with_moved(
            json!({ "type": "image_url", "image_url": { "url": null } }),
            "/image_url/url",
            image.url(),
        ),
        Part::Pdf(pdf) => {
            let part = json!({ "type": "file", "file": { "filename": pdf.name, "file_data": null } });
            with_moved(part, "/file/file_data", pdf.url())
        }
    }
}

fn assistant(reply: &Reply<'_>, model: &str) -> Value {
    let mut message = json!({ "role": "assistant", "content": reply.text });
    if !reply.calls.is_empty() {
        message["tool_calls"] = reply.calls.iter().map(call).collect();
        if gemini::needs_signatures(model) && reply.calls[0].signature.is_none() {
            message["tool_calls"][0]["extra_content"] =
                json!({ "google": { "thought_signature": gemini::UNSIGNED } });
        }
        reply.native.iter().for_each(|reasoning| add_fields(&mut message, reasoning));
        // DeepSeek demands the field with every call, even one that it made without reasoning or never made.
        if model.starts_with("deepseek-") && !model.contains("distill") {
            add_fields(&mut message, &json!({ "reasoning_content": "" }));
        }
    }
    message
}

fn call(call: &Call<'_>) -> Value {
    let function = json!({ "name": call.name, "arguments": call.arguments.to_string() });
    let mut sent = json!({ "id": call.id, "type": "function", "function": function });
    if let Some(signature) = call.signature {
        add_fields(&mut sent["function"], &signature["function"]);
        add_fields(&mut sent, signature);
    }
    sent
}

fn result(call: &Call<'_>) -> Value {
    json!({ "role": "tool", "tool_call_id": call.id, "content": call.labelled_result() })
}

/// Adds the fields that the object does not have yet.
fn add_fields(object: &mut Value, more: &Value) {
    for (field, value) in more.as_object().into_iter().flatten() {
        if object.get(field).is_none() {
            object[field] = value.clone();
        }
    }
}
