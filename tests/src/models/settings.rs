//! Whatever an agent's settings are, the request suits its model.

use everturn_fakes::{Reply, Request};
use reqwest::Method;
use serde_json::{Value, json};

use super::rig::{Rig, city_schema};

const MODELS: [&str; 24] = [
    "openai/gpt-4o",
    "openai/o3",
    "openai/gpt-5-mini",
    "openai/gpt-5.1",
    "openai/gpt-5.4-mini",
    "openai/gpt-5.5",
    "openai/gpt-5.6-terra",
    "openai/gpt-6-luna",
    "openai/gpt-6.2-sol",
    "openai/deepseek-chat",
    "openai/deepseek-v4-pro",
    "anthropic/claude-haiku-4-5",
    "anthropic/claude-opus-4-5",
    "anthropic/claude-sonnet-4-6",
    "anthropic/claude-opus-4-8",
    "anthropic/claude-sonnet-5",
    "anthropic/claude-haiku-5-5",
    "anthropic/claude-sonnet-5-5",
    "anthropic/claude-fable-5-2",
    "gemini/gemini-2.5-pro",
    "gemini/gemini-2.5-flash-lite",
    "gemini/gemini-3.1-pro-preview",
    "gemini/gemini-3.5-flash",
    "gemini/gemini-4-neon",
];

/// Asks with each setting that some model refuses. Each request starts a conversation.
async fn ask_with_every_setting(rig: &Rig, name: &str, model: &str) {
    let settings = [
        json!({"temperature": 0.2, "max_output_tokens": 2_000_000}),
        json!({"thinking_tokens": 100, "temperature": 0.2, "max_output_tokens": 100}),
        json!({"thinking_tokens": 100_000}),
        json!({"effort": "none", "temperature": 0.2}),
        json!({"effort": "minimal"}),
        json!({"effort": "xhigh", "temperature": 0.2}),
        json!({"effort": "max"}),
        json!({"response_schema": city_schema()}),
    ];
    for (number, mut agent) in settings.into_iter().enumerate() {
        let name = format!("{name}-{number}");
        agent["model"] = model.into();
        agent["tools"] = json!(["weather"]);
        rig.declare(&name, agent).await;
        rig.say(&name, "Where?").await;
    }
    // Only a client of the OpenAI-compatible API can force a call.
    let forced = json!({
        "model": format!("{name}-6"), "messages": [{"role": "user", "content": "Call."}],
        "tools": [{"type": "function", "function": {"name": "own", "parameters": {"type": "object"}}}],
        "tool_choice": "required",
    });
    let answer =
        rig.api().request(Method::POST, "openai/chat/completions").json(&forced).send().await.unwrap();
    let answer: Value = answer.json().await.unwrap();
    assert_eq!(answer["choices"][0]["finish_reason"], "tool_calls", "{model}: {answer}");
}

fn answer_or_call(request: &Request) -> Reply {
    if request.functions.contains(&"own".to_owned()) {
        Reply::call("own", json!({}))
    } else {
        Reply::text(r#"{"city": "Oslo"}"#)
    }
}

#[tokio::test]
async fn no_setting_makes_a_known_model_refuse_a_request() {
    let rig = Rig::start().await;
    rig.model().respond_with(answer_or_call);
    for (number, model) in MODELS.iter().enumerate() {
        ask_with_every_setting(&rig, &format!("m{number}"), model).await;
    }
    assert_eq!(rig.refusals(), [""; 0]);
}

#[tokio::test]
async fn a_model_under_an_unknown_name_works_and_what_it_refused_is_remembered() {
    let rig = Rig::start().await;
    rig.model().respond_with(answer_or_call);
    for (number, model) in MODELS.iter().enumerate() {
        let (provider, real) = model.split_once('/').unwrap();
        rig.model().deploy(&format!("ours{number}"), real);
        let model = format!("{provider}/ours{number}");
        ask_with_every_setting(&rig, &format!("first{number}"), &model).await;
        let refused = rig.refusals().len();
        ask_with_every_setting(&rig, &format!("again{number}"), &model).await;
        // A budget that is out of range says nothing about the next one, so it is not remembered.
        let mut repeated = rig.refusals().split_off(refused);
        repeated.retain(|refusal| !refusal.contains("is invalid"));
        assert_eq!(repeated, [""; 0], "{real}");

        rig.declare("thinker", json!({"model": model, "effort": "high"})).await;
        rig.say("thinker", "Think.").await;
        let body = rig.last_request().body;
        let fields = ["/reasoning_effort", "/reasoning", "/thinking", "/generationConfig/thinkingConfig"];
        let thinks = fields.iter().any(|field| body.pointer(field).is_some());
        assert_eq!(thinks, real != "gpt-4o", "what {real} refused has changed whether it thinks: {body}");
    }
    assert!(rig.refusals().iter().any(|refusal| refusal.contains("Use 'max_completion_tokens' instead")));
}
