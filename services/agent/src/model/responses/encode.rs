use everturn_contracts::model::{HostedTool, Provider};
use serde_json::{Value, json};

use crate::model::{
    Prompt,
    files::Part,
    functions::declarations,
    history::{Call, Reply, Turn, turns},
    options::{compact, is_openai_reasoner, with_history},
};

const LEAST_OUTPUT_TOKENS: u32 = 16;

pub fn body(prompt: &Prompt, model: &str) -> Value {
    let mut tools = declarations(prompt, Provider::OpenAiResponses, "parameters");
    for function in &mut tools {
        function["type"] = "function".into();
        // Strict mode is the default, and refuses most schemas.
        function["strict"] = false.into();
    }
    // Models that do not reason refuse to be asked for it.
    let reasons = prompt.effort().is_some() || is_openai_reasoner(model);
    let mut include = Vec::from_iter(reasons.then_some("reasoning.encrypted_content"));
    for hosted in &prompt.hosted_tools {
        let (tool, results) = match hosted {
            HostedTool::WebSearch => (json!({ "type": "web_search" }), "web_search_call.action.sources"),
            HostedTool::CodeExecution => (
                json!({ "type": "code_interpreter", "container": { "type": "auto" } }),
                "code_interpreter_call.outputs",
            ),
        };
        tools.push(tool);
        include.push(results);
    }
    // Only a background response outlives its connection, and can be read back.
    let is_kept = !prompt.hosted_tools.is_empty();
    let schema = prompt.object_schema();
    let settings = json!({
        "model": model,
        "stream": true,
        "store": is_kept,
        "background": is_kept.then_some(true),
        "instructions": prompt.system(schema.is_some()),
        "tools": tools,
        "tool_choice": prompt.must_call.then_some("required"),
        "include": include,
        "text": schema.map(|schema| {
            json!({ "format": { "type": "json_schema", "name": "reply", "schema": schema, "strict": false } })
        }),
        "reasoning": prompt.effort().map(|effort| json!({ "effort": effort })),
        "temperature": prompt.temperature_unless_thinking(),
        "max_output_tokens": prompt.output_limit().map(|limit| limit.max(LEAST_OUTPUT_TOKENS)),
    });
    with_history("input", input(prompt), settings)
}

fn input(prompt: &Prompt) -> Vec<Value> {
    let mut input = Vec::new();
    for turn in turns(prompt, Provider::OpenAiResponses) {
        match turn {
            Turn::User(parts) => input.push(message("user", parts.iter().map(part).collect())),
            Turn::Assistant(reply) => {
                input.extend(output(&reply));
                input.extend(reply.calls.iter().map(result));
            }
        }
    }
    input
}

fn output(reply: &Reply<'_>) -> Vec<Value> {
    let text = |text: &str| message("assistant", json!([{ "type": "output_text", "text": text }]));
    let mut items = reply.blocks(text, |item| item["type"] == "function_call", call);
    // Reasoning is refused without the item that it led to.
    while items.pop_if(|last| last["type"] == "reasoning").is_some() {}
    items
}

fn message(role: &str, content: Value) -> Value {
    json!({ "type": "message", "role": role, "content": content })
}

fn part(part: &Part<'_>) -> Value {
    match part {
        Part::Text(text) => json!({ "type": "input_text", "text": text }),
        Part::Image(image) => json!({ "type": "input_image", "image_url": image.url(), "detail": "auto" }),
        Part::Pdf(pdf) => json!({ "type": "input_file", "filename": pdf.name, "file_data": pdf.url() }),
    }
}

fn call(call: &Call<'_>, place: &Value) -> Value {
    compact(json!({
        "type": "function_call",
        "id": place["id"],
        "call_id": call.id,
        "name": call.name,
        "arguments": call.arguments.to_string(),
    }))
}

fn result(call: &Call<'_>) -> Value {
    json!({ "type": "function_call_output", "call_id": call.id, "output": call.labelled_result() })
}
