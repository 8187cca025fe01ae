use everturn_contracts::model::{HostedTool, Provider};
use serde_json::{Value, json};

use super::{UNSIGNED, needs_signatures};
use crate::model::{
    Prompt,
    files::Part,
    functions::declarations,
    history::{Call, Turn, push_reply, turns, unless_blank},
    options::{compact, with_history},
};

pub fn body(prompt: &Prompt, model: &str) -> Value {
    let is_current = needs_signatures(model);
    let functions = declarations(prompt, Provider::Gemini, "parametersJsonSchema");
    let mixes_tools = !functions.is_empty() && !prompt.hosted_tools.is_empty();
    let mut tools =
        Vec::from_iter((!functions.is_empty()).then(|| json!({ "functionDeclarations": functions })));
    tools.extend(prompt.hosted_tools.iter().map(|tool| match tool {
        HostedTool::WebSearch => json!({ "googleSearch": {} }),
        HostedTool::CodeExecution => json!({ "codeExecution": {} }),
    }));
    let tool_config = compact(json!({
        "includeServerSideToolInvocations": (mixes_tools && is_current).then_some(true),
        "functionCallingConfig": prompt.must_call.then(|| json!({ "mode": "ANY" })),
    }));
    // Older models refuse a schema beside tools.
    let schema = prompt.response_schema.as_ref().filter(|_| is_current || tools.is_empty());
    let settings = json!({
        "systemInstruction": prompt.system(schema.is_some()).map(|system| json!({ "parts": [text(&system)] })),
        "tools": tools,
        "toolConfig": (tool_config != json!({})).then_some(tool_config),
        "generationConfig": compact(json!({
            "temperature": prompt.temperature,
            "maxOutputTokens": prompt.output_limit(),
            "thinkingConfig": prompt.thinking_tokens.map(|tokens| json!({ "thinkingBudget": tokens })),
            "responseMimeType": schema.map(|_| "application/json"),
            "responseJsonSchema": schema,
        })),
    });
    with_history("contents", contents(prompt, is_current), settings)
}

fn contents(prompt: &Prompt, needs_signatures: bool) -> Vec<Value> {
    let mut contents = Vec::new();
    for turn in turns(prompt, Provider::Gemini) {
        match turn {
            Turn::User(parts) => contents.push(from_user(parts.iter().map(part))),
            Turn::Assistant(reply) => {
                let is_call = |part: &Value| part["functionCall"].is_object();
                let mut parts = reply.blocks(text, is_call, call);
                if !parts.iter().any(is_content) {
                    continue;
                }
                let first = parts.iter_mut().find(|part| is_call(part));
                if let Some(first) =
                    first.filter(|first| needs_signatures && first["thoughtSignature"].is_null())
                {
                    first["thoughtSignature"] = UNSIGNED.into();
                }
                push_reply(&mut contents, "model", "parts", parts);
                if !reply.calls.is_empty() {
                    contents.push(from_user(reply.calls.iter().map(result)));
                }
            }
        }
    }
    contents
}

/// A turn of thoughts and signatures alone is refused as empty.
fn is_content(part: &Value) -> bool {
    part["text"].as_str().is_none_or(|text| part["thought"] != true && unless_blank(text).is_some())
}

fn from_user(parts: impl Iterator<Item = Value>) -> Value {
    json!({ "role": "user", "parts": Value::from_iter(parts) })
}

fn text(text: &str) -> Value {
    json!({ "text": text })
}

fn part(part: &Part<'_>) -> Value {
    match part {
        Part::Text(words) => text(words),
        Part::Image(file) | Part::Pdf(file) => {
            json!({ "inlineData": { "mimeType": file.media_type, "data": file.base64 } })
        }
    }
}

fn call(call: &Call<'_>, _place: &Value) -> Value {
    let function = about(call, "args", call.arguments.clone());
    compact(json!({ "functionCall": function, "thoughtSignature": call.signature }))
}

fn result(call: &Call<'_>) -> Value {
    let field = if call.is_error { "error" } else { "output" };
    json!({ "functionResponse": about(call, "response", json!({ field: call.result })) })
}

/// A server that gives no ids may refuse them, and matches results by their order.
fn about(call: &Call<'_>, field: &str, value: Value) -> Value {
    compact(json!({ "id": call.had_id.then_some(&call.id), "name": call.name, field: value }))
}
