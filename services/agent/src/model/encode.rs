//! Turns a prompt into what genai sends.

use everturn_contracts::model::Provider;
use genai::{
    ModelIden, ServiceTarget,
    adapter::AdapterKind,
    chat::{ChatMessage, ChatOptions, ChatRequest},
    resolver::{AuthData, Endpoint},
};
use serde_json::json;

use super::{Message, Prompt, failure::Failure, route::Route};

/// Anthropic requires a limit, and this is the largest that every model accepts.
const ANTHROPIC_MAX_TOKENS: u32 = 4096;

/// OpenAI's models that refuse `max_tokens`, which is all that many compatible servers know.
const REASONING_FAMILIES: [&str; 5] = ["gpt-5", "gpt-6", "o1", "o3", "o4"];

/// genai reads meaning into a model's name (`a::b`, `-high`) and pastes it into URLs unescaped.
/// So it gets a stand-in, and the real name goes in the route's URL or the extra body.
pub(super) fn target(route: &Route, model: &str) -> Result<ServiceTarget, Failure> {
    let adapter = match route.provider {
        Provider::OpenAi | Provider::OpenAiResponses => AdapterKind::OpenAI,
        Provider::Anthropic => AdapterKind::Anthropic,
        Provider::Gemini => AdapterKind::Gemini,
    };
    Ok(ServiceTarget {
        model: ModelIden::new(adapter, "model"),
        endpoint: Endpoint::from_owned(route.origin()),
        auth: AuthData::RequestOverride { url: route.url(model).into(), headers: route.headers()?.into() },
    })
}

pub(super) fn request(prompt: &Prompt) -> ChatRequest {
    let mut request = ChatRequest::new(prompt.messages.iter().filter_map(message).collect());
    request.system = prompt.instructions.clone().filter(|text| !text.trim().is_empty());
    request
}

/// Vendors refuse a blank message, and one in the history would fail every later request.
fn message(message: &Message) -> Option<ChatMessage> {
    Some(match message {
        Message::User { text, .. } => ChatMessage::user(&**text),
        Message::Assistant(said) => ChatMessage::assistant(&*said.text),
    })
}

pub(super) fn options(route: &Route, model: &str, prompt: &Prompt) -> ChatOptions {
    let limit = prompt.max_output_tokens;
    let (max_tokens, extra_body) = match route.provider {
        Provider::OpenAi | Provider::OpenAiResponses => {
            let mut body = json!({ "model": model, "stream_options": { "include_usage": true } });
            if let Some(limit) = limit {
                let is_current =
                    route.is_vendor || REASONING_FAMILIES.iter().any(|family| model.starts_with(family));
                body[if is_current { "max_completion_tokens" } else { "max_tokens" }] = limit.into();
            }
            (None, Some(body))
        }
        Provider::Anthropic => (Some(limit.unwrap_or(ANTHROPIC_MAX_TOKENS)), Some(json!({ "model": model }))),
        Provider::Gemini => (limit, None),
    };
    ChatOptions { temperature: prompt.temperature, max_tokens, extra_body, ..ChatOptions::default() }
        .with_stream_header_timeout(prompt.stall_timeout)
        .with_stream_read_timeout(prompt.stall_timeout)
}
