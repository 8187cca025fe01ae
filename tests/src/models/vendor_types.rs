//! What the agent sends must pass the request types in each vendor's own package.

use base64::{Engine, prelude::BASE64_STANDARD};
use everturn_fakes::{Format, HostedTool, Reply, Request, Stop};
use serde_json::{Value, json};

use super::{
    packages,
    rig::{PDF, Rig, attachment, city_schema, png},
};
use crate::support::until;

const EFFORTS: [&str; 7] = ["none", "minimal", "low", "medium", "high", "xhigh", "max"];

/// Replies as the user's last message tells the model to.
fn obey(request: &Request) -> Reply {
    // OpenAI's own Chat Completions shows no thinking.
    let start =
        if request.format == Format::OpenAi { Reply::stream() } else { Reply::stream().thought("Hm.") };
    let is_asked = request.messages.last().is_some_and(|(role, _)| role == "user");
    let reply = match request.last_user_text() {
        _ if !is_asked => start.delta("Done."),
        "Call twice." => {
            start.delta("Wait.").call("weather", json!({"in": "Oslo"})).call("missing", json!({}))
        }
        "Fetch files." => start.call("chart", json!({})).call("report", json!({})),
        "Search." => {
            let searched =
                start.begin_hosted(HostedTool::WebSearch, "news").end_hosted(Ok("https://example.com"));
            searched.begin_hosted(HostedTool::CodeExecution, "1 + 1").end_hosted(Ok("2")).delta("Found.")
        }
        "Pause." => return start.begin_hosted(HostedTool::WebSearch, "more").finish_with(Stop::Paused),
        "In JSON." => start.delta(r#"{"city": "Oslo"}"#),
        _ => start.delta("Yes."),
    };
    reply.finish()
}

async fn use_tools_and_files(rig: &Rig, name: &str, model: &str) {
    let tools = ["weather", "chart", "report"];
    rig.declare(
        name,
        json!({"model": model, "instructions": "Help.", "tools": tools, "thinking_tokens": 3000}),
    )
    .await;
    let files = [attachment("a.png", "image/png", &png(4)), attachment("a.pdf", "application/pdf", PDF)];
    rig.send(name, json!({"text": "Look.", "attachments": files})).await;
    rig.send(name, json!({"text": "", "attachments": files})).await;
    for text in ["Call twice.", "Fetch files.", "Thanks."] {
        rig.say(name, text).await;
    }
    // Without files in the request, the check would not cover them.
    let body = rig.last_request().body.to_string();
    let count = |bytes: &[u8]| body.matches(&BASE64_STANDARD.encode(bytes)).count();
    assert_eq!((count(&png(4)), count(&png(8)), count(PDF)), (2, 1, 3), "{model}: {body}");

    // The history keeps its calls after the tools are gone.
    rig.declare(name, json!({"model": model, "temperature": 0.5, "max_output_tokens": 500})).await;
    rig.say(name, "Again.").await;
}

async fn use_settings(rig: &Rig, name: &str, model: &str) {
    for effort in EFFORTS {
        rig.declare(
            name,
            json!({"model": model, "effort": effort, "temperature": 0.5, "tools": ["weather"]}),
        )
        .await;
        rig.say(name, effort).await;
    }
    rig.declare(name, json!({"model": model, "response_schema": city_schema()})).await;
    rig.say(name, "In JSON.").await;
}

async fn use_hosted_tools(rig: &Rig, name: &str, model: &str, format: Format) {
    rig.declare(name, json!({"model": model, "hosted_tools": ["web_search", "code_execution"]})).await;
    rig.say(name, "Search.").await;
    if format == Format::Anthropic {
        rig.say(name, "Pause.").await;
    }
    rig.say(name, "Thanks.").await;
}

async fn compact(rig: &Rig, name: &str, model: &str) {
    rig.declare(name, json!({"model": model, "context_window": 4000, "tools": ["weather"]})).await;
    rig.say(name, "Call twice.").await;
    until("a request that holds a summary", async || {
        rig.say(name, &"More words. ".repeat(200)).await;
        let events = rig.api().each(&format!("streams/conversations/{name}?limit=1000"), "type").await;
        events.iter().any(|kind| kind.as_str().unwrap().ends_with("compaction-settled")).then_some(())
    })
    .await;
    rig.say(name, "Thanks.").await;
    assert!(rig.last_request().calls.is_empty(), "{model}: the call was not summarised");
}

fn case(request: &Request) -> Value {
    let version = request.headers.get("anthropic-version").map(|version| version.to_str().unwrap());
    json!({"format": format!("{:?}", request.format), "body": request.body, "anthropic_version": version})
}

/// Checks the agent's requests against the vendor's types. `spoilers` are changes to a real request, each of
/// which the check must notice.
async fn check(format: Format, models: &[&str], spoilers: &[(&str, Value)]) {
    let rig = Rig::start().await;
    rig.model().respond_with(obey);
    for (number, model) in models.iter().enumerate() {
        use_tools_and_files(&rig, &format!("tools{number}"), model).await;
        use_settings(&rig, &format!("settings{number}"), model).await;
        compact(&rig, &format!("long{number}"), model).await;
        if format != Format::OpenAi {
            use_hosted_tools(&rig, &format!("hosted{number}"), model, format).await;
        }
    }
    rig.assert_nothing_was_refused();
    let requests = rig.model().requests();
    assert!(requests.iter().all(|request| request.format == format));

    let mut cases = Vec::from_iter(requests.iter().map(case));
    for (pointer, value) in spoilers {
        let mut spoiled = case(&requests[0]);
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        spoiled["body"].pointer_mut(parent).unwrap()[key] = value.clone();
        cases.push(spoiled);
    }
    let problems = packages::run("check_requests.py", &cases).await;
    let (real, spoiled) = problems.split_at(requests.len());
    for (request, problem) in requests.iter().zip(real) {
        assert!(problem.is_null(), "{}: {problem}\n{}", request.model, request.body);
    }
    for ((pointer, _), problem) in spoilers.iter().zip(spoiled) {
        assert!(problem.is_string(), "a wrong {pointer} went unnoticed");
    }
    println!("{format:?}: {} requests passed", requests.len());
}

#[tokio::test]
async fn chat_completions_requests_pass_openais_types() {
    let spoilers = [
        ("/max_output_tokens", json!(5)),
        ("/reasoning_effort", json!("huge")),
        ("/messages/1/content/1/extra", json!(1)),
        ("/tools/0/function", json!({})),
    ];
    check(Format::OpenAi, &["openai/gpt-5.2", "openai/gpt-4.1"], &spoilers).await;
}

#[tokio::test]
async fn responses_requests_pass_openais_types() {
    let spoilers = [
        ("/max_tokens", json!(5)),
        ("/reasoning/effort", json!("huge")),
        ("/input/0/content/1/extra", json!(1)),
        ("/tools/0/strict", json!("false")),
    ];
    check(Format::Responses, &["openai-responses/gpt-5.6-luna", "openai-responses/gpt-6.3-astra"], &spoilers)
        .await;
}

#[tokio::test]
async fn messages_requests_pass_anthropics_types() {
    let spoilers = [
        ("/effort", json!("low")),
        ("/thinking/type", json!("sometimes")),
        ("/messages/0/content/1/extra", json!(1)),
        ("/max_tokens", json!("5")),
    ];
    check(Format::Anthropic, &["anthropic/claude-opus-5-6", "anthropic/claude-haiku-4-5"], &spoilers).await;
}

#[tokio::test]
async fn gemini_requests_pass_googles_types() {
    let spoilers = [
        ("/temperature", json!(1)),
        ("/generationConfig/thinkingConfig/thinkingLevel", json!("HUGE")),
        ("/contents/0/parts/1/extra", json!(1)),
        // Only Vertex AI has this field.
        ("/generationConfig/audioTimestamp", json!(true)),
    ];
    check(Format::Gemini, &["gemini/gemini-3.8-flash", "gemini/gemini-2.5-flash"], &spoilers).await;
}
