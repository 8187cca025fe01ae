use everturn_contracts::model::Provider;
use serde_json::{Value, json};

use crate::model::{
    Prompt,
    failure::Failure,
    files::{Part, only_text},
    functions::declarations,
    gemini,
    history::{Call, Reply, Turn, turns},
    options::{is_openai_reasoner, with_history},
};

pub fn body(prompt: &Prompt, model: &str, is_vendor: bool) -> Result<Value, Failure> {
    if !prompt.hosted_tools.is_empty() {
        return Err(Failure::NoHostedTools);
    }
    let schema = prompt.object_schema();
    let system = prompt.system(schema.is_some()).map(|text| json!({ "role": "system", "content": text }));
    let mut messages = Vec::from_iter(system);
    for turn in turns(prompt, Provider::OpenAi) {
        match turn {
            Turn::User(parts) => {
                let content = only_text(&parts).map_or_else(|| parts.iter().map(part).collect(), Value::from);
                messages.push(json!({ "role": "user", "content": content }));
            }
            Turn::Assistant(reply) if reply.text.is_none() && reply.calls.is_empty() => {}
            Turn::Assistant(reply) => {
                messages.push(assistant(&reply, model));
                messages.extend(reply.calls.iter().map(result));
            }
        }
    }
    let functions = declarations(prompt, Provider::OpenAi, "parameters").into_iter();
    let limit = if is_vendor || is_openai_reasoner(model) { "max_completion_tokens" } else { "max_tokens" };
    let settings = json!({
        "model": model,
        "stream": true,
        "stream_options": { "include_usage": true },
        "tools": Value::from_iter(functions.map(|function| json!({ "type": "function", "function": function }))),
        "tool_choice": prompt.must_call.then_some("required"),
        "response_format": schema.map(|schema| {
            json!({ "type": "json_schema", "json_schema": { "name": "reply", "schema": schema } })
        }),
        "reasoning_effort": prompt.effort(),
        "temperature": prompt.temperature_unless_thinking(),
        limit: prompt.output_limit(),
    });
    Ok(with_history("messages", messages, settings))
}

fn part(part: &Part<'_>) -> Value {
    match part {
        Part::Text(text) => json!({ "type": "text", "text": text }),
        Part::Image(image) => json!({ "type": "image_url", "image_url": { "url": image.url() } }),
        Part::Pdf(pdf) => json!({ "type": "file", "file": { "filename": pdf.name, "file_data": pdf.url() } }),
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

/// Replaces none that is there.
fn add_fields(object: &mut Value, more: &Value) {
    for (field, value) in more.as_object().into_iter().flatten() {
        if object.get(field).is_none() {
            object[field] = value.clone();
        }
    }
}
