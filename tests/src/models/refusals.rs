//! Requests that today's models would refuse are never sent, or are put right.

use everturn_fakes::{Format, HostedTool, Reply, Stop};
use reqwest::Method;
use serde_json::{Value, json};

use super::rig::{CLAUDE, PDF, Rig, attachment, png, thought_and, thought_and_call};
use crate::support::until;

#[tokio::test]
async fn openais_reasoning_models_can_call_tools() {
    let rig = Rig::start().await;
    for (name, model) in [("a", "gpt-5.6-luna"), ("b", "gpt-6-astra"), ("c", "gpt-6.3-astra")] {
        rig.declare(name, json!({"model": format!("openai/{model}"), "tools": ["weather"]})).await;
        rig.model().script(thought_and_call("weather"));
        assert_eq!(rig.say(name, "Is it dry?").await["text"], "echo: Rain");
        assert_eq!(rig.last_request().format, Format::Responses);
    }
    rig.assert_nothing_was_refused();
}

#[tokio::test]
async fn claude_may_write_as_much_as_it_can_and_is_asked_to_cache_and_to_stream_arguments() {
    let rig = Rig::start().await;
    rig.declare("c", json!({"model": CLAUDE, "instructions": "Help.", "tools": ["weather"]})).await;
    rig.say("c", "Write.").await;
    let body = rig.last_request().body;
    assert!(body["max_tokens"].as_u64().unwrap() >= 64_000, "{body}");
    assert_eq!(body["tools"][0]["eager_input_streaming"], true);
    assert!(body["system"][0]["cache_control"].is_object(), "{body}");
    assert!(body["cache_control"].is_object() || body["messages"].to_string().contains("cache_control"));
}

#[tokio::test]
async fn an_array_without_items_and_a_draft_7_tuple_are_mended_at_any_depth() {
    let rig = Rig::start().await;
    let (bare, tuple) =
        (json!({"type": "array"}), json!({"type": "array", "items": [{"type": "array"}, {}]}));
    let parameters = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "type": "object",
        "properties": {
            "items": {"anyOf": [{"type": ["array", "null"]}, {"type": "array", "items": tuple}]},
            "map": {"type": "object", "additionalProperties": bare, "patternProperties": {"^x": tuple}},
            "shared": {"$ref": "#/definitions/pair"},
        },
        "definitions": {"pair": tuple},
    });
    let url = format!("{}/weather", rig.tool_url);
    rig.api().put("tools/odd", json!({"kind": "http", "url": url, "parameters": parameters})).await;
    for provider in ["openai", "openai-responses", "anthropic", "gemini"] {
        rig.declare(provider, json!({"model": format!("{provider}/small"), "tools": ["odd"]})).await;
        rig.model().script(Reply::call("odd", json!({"shared": [[], 1]})));
        assert_eq!(rig.say(provider, "Go.").await["text"], "echo: Rain");
    }
    rig.assert_nothing_was_refused();
}

#[tokio::test]
async fn a_cancelled_call_leaves_a_history_that_a_strict_server_takes() {
    let rig = Rig::start().await;
    rig.model().refuse_user_after_tool();
    rig.declare("default", json!({"model": "openai/small", "tools": ["stuck"]})).await;
    rig.model().script(Reply::call("stuck", json!({})));
    let turn = rig.api().send("default", "Start.").await;
    until("the call to start", async || {
        rig.api()
            .each("conversations/default/calls", "status")
            .await
            .contains(&json!("running"))
            .then_some(())
    })
    .await;
    rig.api().done(Method::POST, &format!("{turn}/cancel"), json!({})).await;

    assert_eq!(rig.say("default", "Never mind.").await["text"], "echo: Never mind.");
    rig.say("default", "Still there?").await;
    assert_eq!(rig.last_request().calls.len(), 1);
    assert!(rig.refusals().len() <= 1, "{:#?}", rig.refusals());
}

#[tokio::test]
async fn a_hosted_call_that_anthropic_defers_is_sent_back_and_goes_on() {
    let rig = Rig::start().await;
    let searching = || Reply::stream().thought("Search.").begin_hosted(HostedTool::WebSearch, "news");
    // A call is also deferred when it comes beside a call of one of the agent's own tools.
    for (name, reply) in [
        ("paused", searching().finish_with(Stop::Paused)),
        ("mixed", searching().call("weather", json!({})).finish()),
    ] {
        rig.declare(name, json!({"model": CLAUDE, "hosted_tools": ["web_search"], "tools": ["weather"]}))
            .await;
        rig.model().script(reply);
        rig.model().script(thought_and("Found."));
        assert_eq!(rig.say(name, "What is new?").await["text"], "Found.");
        assert!(rig.last_request().body.to_string().contains("server_tool_use"), "{name}");
        let statuses = rig.api().each(&format!("conversations/{name}/calls"), "status").await;
        assert!(
            !statuses.is_empty() && statuses.iter().all(|status| status == "succeeded"),
            "{name}: {statuses:?}"
        );

        rig.say(name, "Thanks.").await;
        assert!(rig.last_request().body.to_string().contains("web_search_tool_result"), "{name}");
    }
    rig.assert_nothing_was_refused();
}

#[tokio::test]
async fn a_deferred_call_whose_turn_was_cancelled_is_left_out() {
    let rig = Rig::start().await;
    rig.declare("default", json!({"model": CLAUDE, "hosted_tools": ["web_search"]})).await;
    let paused = Reply::stream().delta("Searching.").begin_hosted(HostedTool::WebSearch, "news");
    rig.model().script(paused.finish_with(Stop::Paused));
    rig.model().script(Reply::silence());
    let turn = rig.api().send("default", "What is new?").await;
    rig.model().wait_for_requests(2).await;
    rig.api().done(Method::POST, &format!("{turn}/cancel"), json!({})).await;
    rig.say("default", "Never mind.").await;
    rig.assert_nothing_was_refused();
}

#[tokio::test]
async fn code_that_ran_in_an_expired_container_is_left_out() {
    let rig = Rig::start().await;
    for (name, model) in [("openai", "openai-responses/gpt-5.6-luna"), ("anthropic", CLAUDE)] {
        rig.declare(name, json!({"model": model, "hosted_tools": ["code_execution"]})).await;
        let code = Reply::stream().thought("Count.").begin_hosted(HostedTool::CodeExecution, "1 + 1");
        rig.model().script(code.end_hosted(Ok("2")).delta("Two.").finish());
        rig.say(name, "Add.").await;
        rig.model().expire_containers();
        rig.say(name, "Later.").await;
        let refused = rig.refusals().len();
        rig.say(name, "Later still.").await;
        assert_eq!(rig.last_request().messages[1].1, "Two.");
        assert_eq!(rig.refusals().len(), refused, "{model}");
    }
}

#[tokio::test]
async fn the_twenty_first_large_image_does_not_fail_a_turn() {
    let rig = Rig::start().await;
    rig.model().respond_with(|_| thought_and("Seen."));
    rig.model().deploy("ours", "claude-opus-5-5");
    for (name, model) in [("known", CLAUDE), ("unknown", "anthropic/ours")] {
        rig.declare(name, json!({"model": model})).await;
        for round in 0..5 {
            let photos =
                (0..5).map(|number| attachment("a.png", "image/png", &png(3000 + round * 5 + number)));
            rig.send(name, json!({"text": "Look.", "attachments": Value::from_iter(photos)})).await;
        }
        let (request, newest) = (rig.last_request(), attachment("a.png", "image/png", &png(3024)));
        assert!(request.body.to_string().contains(newest["data"].as_str().unwrap()), "{model}");
        assert_eq!(request.messages.len(), 9);
    }
    assert!(rig.refusals().iter().all(|refusal| refusal.starts_with("ours")), "{:#?}", rig.refusals());
}

#[tokio::test]
async fn deepseek_takes_back_a_call_that_came_without_reasoning() {
    let rig = Rig::start().await;
    rig.declare("c", json!({"model": "openai/deepseek-v4-pro", "tools": ["weather"]})).await;
    rig.model().script(Reply::call("weather", json!({})));
    rig.model().script(thought_and_call("weather"));
    assert_eq!(rig.say("c", "Is it dry?").await["text"], "echo: Rain");
    assert_eq!(rig.last_request().body["messages"][3]["reasoning_content"], "A tool.");
    rig.assert_nothing_was_refused();
}

#[tokio::test]
async fn a_model_that_takes_only_text_and_images_is_told_of_a_pdf() {
    let rig = Rig::start().await;
    let message = "Invalid 'messages[0]'. Content blocks are expected to be either text or image_url type.";
    rig.model().script(Reply::raw(400, [json!({"error": {"message": message}}).to_string()]));
    let files = [attachment("a.png", "image/png", &png(4)), attachment("a.pdf", "application/pdf", PDF)];
    rig.send("default", json!({"text": "Look.", "attachments": files})).await;
    let request = rig.last_request();
    let body = request.body.to_string();
    assert!(
        request.last_user_text().contains("a.pdf")
            && body.contains("data:image/png")
            && !body.contains("file_data")
    );
}

#[tokio::test]
async fn geminis_first_guess_at_the_prompts_size_gives_way_to_its_count() {
    let rig = Rig::start().await;
    rig.declare("c", json!({"model": "gemini/gemini-3.8-flash"})).await;
    let events = [
        json!({"candidates": [{"content": {"parts": [{"text": "Hi"}]}}], "usageMetadata": {"promptTokenCount": 200}}),
        json!({"candidates": [{"finishReason": "STOP"}], "usageMetadata": {"promptTokenCount": 90, "candidatesTokenCount": 5}}),
    ];
    rig.model().script(Reply::raw(200, events.map(|event| format!("data: {event}\n\n"))));
    let usage = &rig.say("c", "Hello.").await["usage"];
    assert_eq!([&usage["input_tokens"], &usage["output_tokens"]], [90, 5]);
}
