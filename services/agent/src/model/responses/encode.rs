use everturn_contracts::{
    model::{Api, HostedTool},
    profile::Feature,
};
use serde_json::{Value, json};

use crate::model::{
    files::Part,
    functions::declarations,
    history::{Call, Reply, WireMessage, ending_with_user, turns},
    json::{compact, with_history, with_moved},
    request::Request,
};

const MIN_OUTPUT_TOKENS: u32 = 16;

pub fn body(request: &Request) -> Value {
    let prompt = request.prompt;
    let mut tools = declarations(prompt, Api::OpenAiResponses, "parameters");
    for function in &mut tools {
        function["type"] = "function".into();
        // Strict mode is the default, and refuses most schemas.
        function["strict"] = false.into();
    }
    // A model that does not reason refuses a request for its reasoning.
    let reasons = (request.effort().is_some() || request.has_efforts())
        && request.supports(Feature::EncryptedReasoning);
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
    let is_stored = !prompt.hosted_tools.is_empty();
    let schema = request.object_schema();
    let mut instructions = request.system(schema.is_some(), request.forces_call());
    let opening = instructions.take_if(|_| !request.supports(Feature::InstructionsField));
    let settings = json!({
        "model": request.model,
        "stream": true,
        "store": is_stored,
        "background": is_stored.then_some(true),
        "instructions": instructions,
        "tools": tools,
        "tool_choice": request.forces_call().then_some("required"),
        "include": include,
        "text": schema.map(|schema| {
            json!({ "format": { "type": "json_schema", "name": "reply", "schema": schema, "strict": false } })
        }),
        "reasoning": request.effort().map(|effort| json!({ "effort": effort })),
        "temperature": request.temperature(),
        "top_p": request.top_p(),
        "prompt_cache_key": request.cache_key(),
        "max_output_tokens": request.output_limit().map(|limit| limit.max(MIN_OUTPUT_TOKENS)),
    });
    with_history("input", input(request, opening), settings)
}

fn input(request: &Request, instructions: Option<String>) -> Vec<Value> {
    let opening = instructions.map(|text| message("developer", json!([part(&Part::Text(text.into()))])));
    let mut input = Vec::from_iter(opening);
    for turn in ending_with_user(turns(request)) {
        match turn {
            WireMessage::User(parts) => input.push(message("user", parts.iter().map(part).collect())),
            WireMessage::Assistant(reply) => {
                input.extend(output(&reply));
                input.extend(reply.calls.iter().map(result));
            }
        }
    }
    input
}

fn output(reply: &Reply<'_>) -> Vec<Value> {
    // An `output_text` part belongs only in a message that OpenAI made, with its id and its status.
    let text = |text: &str| message("assistant", text.into());
    let mut items = reply.blocks(text, |item| item["type"] == "function_call", call);
    // Reasoning is refused without the item that it led to.
    while items.pop_if(|last| last["type"] == "reasoning").is_some() {}
    items
}

fn message(role: &str, content: Value) -> Value {
    with_moved(json!({ "type": "message", "role": role, "content": null }), "/content", content)
}

fn part(part: &Part<'_>) -> Value {
    match part {
        Part::Text(text) => json!({ "type": "input_text", "text": text }),
        Part::Image(image) => {
            let part = json!({ "type": "input_image", "image_url": null, "detail": "auto" });
            with_moved(part, "/image_url", image.url())
        }
        Part::Pdf(pdf) => {
            let part = json!({ "type": "input_file", "filename": pdf.name, "file_data": null });
            with_moved(part, "/file_data", pdf.url())
        }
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
    let output = if call.media.is_empty() {
        call.labelled_result().into()
    } else {
        Value::from_iter(
            [&Part::Text(call.labelled_result().into())].into_iter().chain(&call.media).map(part),
        )
    };
    with_moved(
        json!({ "type": "function_call_output", "call_id": call.id, "output": null }),
        "/output",
        output,
    )
}
