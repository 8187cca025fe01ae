use everturn_contracts::{
    model::{Api, HostedTool},
    profile::Feature,
};
use serde_json::{Value, json};

use super::{UNSIGNED, needs_signatures};
use crate::model::{
    files::{Part, only_text},
    functions::declarations,
    history::{Call, WireMessage, ending_with_user, push_reply, system_or_opening, turns, unless_blank},
    json::{compact, with_history, with_moved},
    request::Request,
};

/// The smallest and the largest thinking budget of the models that refuse any other.
const BUDGETS: [(&str, u32, u32); 3] = [
    ("gemini-2.5-pro", 128, 32_768),
    ("gemini-2.5-flash-lite", 512, 24_576),
    ("gemini-2.5-flash", 1, 24_576),
];

pub fn body(request: &Request) -> Value {
    let (prompt, is_current) = (request.prompt, needs_signatures(request.model));
    let functions = declarations(prompt, Api::Gemini, "parametersJsonSchema");
    let mixes_tools = !functions.is_empty() && !prompt.hosted_tools.is_empty();
    let mut tools =
        Vec::from_iter((!functions.is_empty()).then(|| json!({ "functionDeclarations": functions })));
    tools.extend(prompt.hosted_tools.iter().map(|tool| match tool {
        HostedTool::WebSearch => json!({ "googleSearch": {} }),
        HostedTool::CodeExecution => json!({ "codeExecution": {} }),
    }));
    let tool_config = compact(json!({
        "includeServerSideToolInvocations": (mixes_tools && is_current).then_some(true),
        "functionCallingConfig": request.forces_call().then(|| json!({ "mode": "ANY" })),
    }));
    // Older models refuse a schema beside tools.
    let schema = request.schema().filter(|_| is_current || tools.is_empty());
    let mut turns = ending_with_user(turns(request));
    let system =
        system_or_opening(request.system(schema.is_some(), request.forces_call()), &mut turns, request);
    let settings = json!({
        "systemInstruction": system.map(|system| json!({ "parts": [text(&system)] })),
        "tools": tools,
        "toolConfig": (tool_config != json!({})).then_some(tool_config),
        "generationConfig": compact(json!({
            "temperature": request.temperature(),
            "topP": request.top_p(),
            "seed": request.seed().map(|seed| seed as i32),
            "stopSequences": request.stop(),
            "maxOutputTokens": request.output_limit(),
            "thinkingConfig": thinking(request),
            "responseMimeType": schema.as_ref().map(|_| "application/json"),
            "responseJsonSchema": schema,
        })),
    });
    with_history("contents", contents(turns, is_current), settings)
}

fn thinking(request: &Request) -> Option<Value> {
    let takes_level = request.has_efforts() && request.prompt.effort.is_some();
    if takes_level || !request.supports(Feature::ThinkingBudget) {
        let level = request.effort().filter(|_| request.has_efforts())?;
        return Some(json!({ "thinkingLevel": level.as_str().to_ascii_uppercase() }));
    }
    let wanted = request.thinking_budget()?;
    let budget = match BUDGETS.iter().find(|(name, ..)| request.model.contains(name)) {
        // A budget of zero turns thinking off, which only Pro cannot do.
        Some((name, least, most)) if wanted > 0 || name.ends_with("pro") => wanted.clamp(*least, *most),
        _ => wanted,
    };
    Some(json!({ "thinkingBudget": budget }))
}

fn contents(turns: Vec<WireMessage<'_>>, needs_signatures: bool) -> Vec<Value> {
    let mut contents = Vec::new();
    for turn in turns {
        match turn {
            WireMessage::User(parts) => contents.push(from_user(parts.iter().map(part))),
            WireMessage::Assistant(reply) => {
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

/// Returns whether a part is content. Gemini refuses a message of thoughts and signatures alone as empty.
fn is_content(part: &Value) -> bool {
    part["text"].as_str().is_none_or(|text| part["thought"] != true && unless_blank(text).is_some())
}

fn from_user(parts: impl Iterator<Item = Value>) -> Value {
    with_moved(json!({ "role": "user", "parts": null }), "/parts", Value::from_iter(parts))
}

fn text(text: &str) -> Value {
    json!({ "text": text })
}

fn part(part: &Part<'_>) -> Value {
    match part {
        Part::Text(words) => text(words),
        Part::Image(file) | Part::Pdf(file) => {
            let part = json!({ "inlineData": { "mimeType": file.media_type, "data": null } });
            with_moved(part, "/inlineData/data", file.base64())
        }
    }
}

fn call(call: &Call<'_>, _place: &Value) -> Value {
    let function = about(call, "args", call.arguments.clone());
    compact(json!({ "functionCall": function, "thoughtSignature": call.signature }))
}

fn result(call: &Call<'_>) -> Value {
    let field = if call.is_error { "error" } else { "output" };
    // A response's parts hold only files, so the note for one that is not shown joins the text.
    let (notes, files): (Vec<_>, Vec<_>) = call.media.iter().partition(|part| matches!(part, Part::Text(_)));
    let notes = notes.into_iter().filter_map(|note| only_text(std::slice::from_ref(note)));
    let text = notes.fold(call.result.to_string(), |text, note| format!("{text}\n\n{note}"));
    let mut response = about(call, "response", json!({ field: text }));
    if !files.is_empty() {
        response["parts"] = files.into_iter().map(part).collect();
    }
    with_moved(json!({ "functionResponse": null }), "/functionResponse", response)
}

/// Builds a call or a response. It has an id only if the server gave one, since a server that gives none may
/// refuse them.
fn about(call: &Call<'_>, field: &str, value: Value) -> Value {
    compact(json!({ "id": call.had_id.then_some(&call.id), "name": call.name, field: value }))
}
