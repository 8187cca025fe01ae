//! Shows that each rule refuses what it should, so that a test which passes against the fake means something.

use axum::http::{HeaderMap, HeaderName, Uri};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{Setup, check};
use crate::model::{
    Format::{self, Anthropic, Gemini, OpenAi, Responses},
    Request,
    binding::Prefix,
};

/// Builds a valid request, and lays `fields` over it.
fn request(format: Format, model: &str, fields: &Value) -> Request {
    let hello = json!([{ "role": "user", "content": "Hello" }]);
    let mut body = match format {
        OpenAi | Anthropic => json!({ "model": model, "stream": true, "messages": hello }),
        Responses => json!({ "model": model, "stream": true, "input": hello }),
        Gemini => json!({ "contents": [{ "role": "user", "parts": [{ "text": "Hello" }] }] }),
    };
    if format == Anthropic {
        body["max_tokens"] = 4096.into();
    }
    for (name, value) in fields.as_object().into_iter().flatten() {
        body[name] = value.clone();
    }
    let headers = [
        ("authorization", format!("Bearer {}", format.key())),
        ("x-api-key", format.key().to_owned()),
        ("x-goog-api-key", format.key().to_owned()),
        ("anthropic-version", "2023-06-01".to_owned()),
    ];
    let headers =
        headers.map(|(name, value)| (HeaderName::from_static(name), value.parse().expect("it is ASCII")));
    Request::parse(format, Some(model), HeaderMap::from_iter(headers), body.to_string().as_bytes())
}

/// Returns the refusal's message, or `accepted`.
fn verdict_with(setup: &Setup, format: Format, model: &str, fields: &Value) -> String {
    let verdict = check(&request(format, model, fields), &Uri::from_static("/?alt=sse"), setup);
    verdict.map_or_else(|refusal| refusal.message, |()| "accepted".to_owned())
}

#[track_caller]
fn assert_verdict(format: Format, model: &str, fields: &Value, expected: &str) {
    let verdict = verdict_with(&Setup::default(), format, model, fields);
    assert!(verdict.contains(expected), "{format:?} {model}: {verdict}");
}

fn tools(format: Format, count: usize, schema: &Value) -> Value {
    let schema = json!({ "type": "object", "properties": { "a": { "anyOf": [schema] } } });
    let tools = (0..count).map(|number| match format {
        OpenAi => json!({ "type": "function", "function": { "name": format!("f{number}"), "parameters": schema } }),
        Responses => json!({ "type": "function", "name": format!("f{number}"), "parameters": schema }),
        Anthropic => json!({ "name": format!("f{number}"), "input_schema": schema }),
        Gemini => json!({ "functionDeclarations": [{ "name": format!("f{number}"), "parametersJsonSchema": schema }] }),
    });
    json!({ "tools": Value::from_iter(tools) })
}

#[test]
fn a_real_model_refuses_settings_that_an_unknown_model_accepts() {
    let thinking = |config| json!({ "generationConfig": { "thinkingConfig": config } });
    let budget = json!({ "thinking": { "type": "enabled", "budget_tokens": 2000 } });
    let effort = |effort| json!({ "output_config": { "effort": effort } });
    let temperature = || json!({ "temperature": 0.2 });
    for (format, model, fields, expected) in [
        (Anthropic, "claude-opus-4-7", temperature(), "`temperature` is deprecated"),
        (Anthropic, "claude-opus-5-5", json!({ "tool_choice": { "type": "any" } }), "tool_choice"),
        (Anthropic, "claude-sonnet-5", budget, "thinking.type.enabled"),
        (Anthropic, "claude-opus-5-5", json!({ "thinking": { "type": "disabled" } }), "type.disabled"),
        (Anthropic, "claude-haiku-4-5", json!({ "thinking": { "type": "adaptive" } }), "adaptive"),
        (Anthropic, "claude-haiku-4-5", effort("low"), "the effort parameter"),
        (Anthropic, "claude-opus-4-6", effort("xhigh"), "effort level 'xhigh'"),
        (Anthropic, "claude-haiku-4-5", json!({ "max_tokens": 64_001 }), "64001 > 64000"),
        (OpenAi, "gpt-5.6", tools(OpenAi, 1, &json!({})), "use /v1/responses"),
        (OpenAi, "gpt-5.6", temperature(), "'temperature' does not support 0.2"),
        (OpenAi, "gpt-5.6", json!({ "max_tokens": 9 }), "'max_completion_tokens' instead"),
        (OpenAi, "gpt-5.6", json!({ "reasoning_effort": "max" }), "'high', and 'xhigh'."),
        (OpenAi, "gpt-4o", json!({ "max_tokens": 16_385 }), "at most 16384"),
        (OpenAi, "gpt-4o", json!({ "reasoning_effort": "low" }), "Unrecognized"),
        (OpenAi, "deepseek-chat", json!({ "response_format": { "type": "json_schema" } }), "unavailable"),
        (OpenAi, "deepseek-v4-pro", json!({ "tool_choice": "required" }), "tool_choice"),
        (Responses, "gpt-6-astra", json!({ "reasoning": { "effort": "none" } }), "'none' is not"),
        (Responses, "gpt-6-luna", temperature(), "Unsupported parameter: 'temperature'"),
        (Gemini, "gemini-3.8-flash", thinking(json!({ "thinkingLevel": "minimal" })), "MINIMAL"),
        (Gemini, "gemini-2.5-pro", thinking(json!({ "thinkingBudget": 0 })), "Budget 0"),
        (Gemini, "gemini-2.5-flash", thinking(json!({ "thinkingBudget": 30_000 })), "and 24576"),
    ] {
        assert_verdict(format, model, &fields, expected);
        assert_verdict(format, model, &json!({}), "accepted");
        assert_verdict(format, "small", &fields, "accepted");
    }
}

#[test]
fn the_effort_none_allows_tools_and_sampling_in_chat_completions() {
    let mut fields = tools(OpenAi, 1, &json!({}));
    fields["reasoning_effort"] = "none".into();
    fields["temperature"] = 0.2.into();
    assert_verdict(OpenAi, "gpt-5.6", &fields, "accepted");
}

#[test]
fn a_schema_is_checked_at_any_depth_and_tools_are_counted() {
    let (bare, tuple) = (json!({ "type": "array" }), json!({ "type": "array", "items": [{}] }));
    for format in [OpenAi, Responses] {
        assert_verdict(
            format,
            "small",
            &tools(format, 1, &bare),
            "'anyOf', '0'), array schema missing items",
        );
        assert_verdict(format, "small", &tools(format, 1, &tuple), "is not of type 'object', 'boolean'");
        assert_verdict(format, "small", &tools(format, 128, &json!({})), "accepted");
        assert_verdict(format, "small", &tools(format, 129, &json!({})), "array too long");
    }
    assert_verdict(Anthropic, "small", &tools(Anthropic, 1, &tuple), "draft 2020-12");
    assert_verdict(Gemini, "small", &tools(Gemini, 513, &json!({})), "At most 512");
}

#[test]
fn thinking_is_bound_to_what_preceded_it_but_not_to_cache_markers() {
    const MODEL: &str = "claude-opus-5-5";
    let mut body = json!({ "system": "Be brief.", "tools": tools(Anthropic, 2, &json!({}))["tools"] });
    let mut messages = vec![json!({ "role": "user", "content": "One" })];
    for thought in ["a", "b", "c"] {
        body["messages"] = messages.clone().into();
        let signature = Prefix::after_messages(MODEL, &body).sign(thought);
        let thinking = json!({ "type": "thinking", "thinking": thought, "signature": signature });
        messages
            .push(json!({ "role": "assistant", "content": [thinking, { "type": "text", "text": "Yes" }] }));
        messages.push(json!({ "role": "user", "content": "More" }));
    }
    body["messages"] = messages.into();

    let marked = |text| json!([{ "type": "text", "text": text, "cache_control": { "type": "ephemeral" } }]);
    for (pointer, value, expected) in [
        ("/system", marked("Be brief."), "accepted"),
        ("/messages/0/content", marked("One"), "accepted"),
        ("/messages/1/content", json!("Yes"), "accepted"),
        ("/messages/5/content", json!("Yes"), "accepted"),
        ("/messages/3/content", json!("Yes"), "messages.5.content.0: Invalid `signature`"),
        ("/system", json!("Be long."), "bound to a different conversation"),
        ("/tools/1/name", json!("other"), "bound to a different conversation"),
        ("/messages/2/content", json!("Less"), "messages.3.content.0: Invalid `signature`"),
    ] {
        let mut changed = body.clone();
        *changed.pointer_mut(pointer).expect("the field exists") = value;
        assert_verdict(Anthropic, MODEL, &changed, expected);
    }
}

#[test]
fn a_deferred_call_may_only_end_the_request() {
    let call = json!({ "type": "server_tool_use", "id": "s", "name": "web_search", "input": {} });
    let (user, paused) =
        (json!({ "role": "user", "content": "Hi" }), json!({ "role": "assistant", "content": [call] }));
    let search = json!([{ "type": "web_search_20250305", "name": "web_search" }]);
    for (fields, expected) in [
        (json!({ "messages": [user, paused], "tools": search }), "accepted"),
        (json!({ "messages": [user, paused] }), "no `web_search` tool was provided"),
        (json!({ "messages": [user, paused, user], "tools": search }), "without a corresponding"),
        (json!({ "messages": [user, { "role": "assistant", "content": "So" }] }), "prefill"),
    ] {
        assert_verdict(Anthropic, "claude-opus-5-5", &fields, expected);
    }
}

#[test]
fn anthropic_limits_many_images_and_cache_breakpoints() {
    let message =
        |block: &Value, count| json!({ "messages": [{ "role": "user", "content": vec![block; count] }] });
    let png: &[u8] = b"\x89PNG\r\n\x1a\n\0\0\0\x0dIHDR\0\0\x07\xd1\0\0\0\x01";
    let jpeg: &[u8] = b"\xff\xd8\xff\xe0\0\x02\xff\xc0\0\x0b\x08\0\x01\x07\xd1";
    for (media_type, header) in [("image/png", png), ("image/jpeg", jpeg)] {
        let source =
            json!({ "type": "base64", "media_type": media_type, "data": BASE64_STANDARD.encode(header) });
        let image = json!({ "type": "image", "source": source });
        assert_verdict(Anthropic, "small", &message(&image, 20), "accepted");
        assert_verdict(Anthropic, "small", &message(&image, 21), "many-image requests: 2000 pixels");
    }
    let marked = json!({ "type": "text", "text": "Hi", "cache_control": { "type": "ephemeral" } });
    assert_verdict(Anthropic, "small", &message(&marked, 4), "accepted");
    assert_verdict(Anthropic, "small", &message(&marked, 5), "Found 5.");
}

#[test]
fn a_test_can_make_the_server_stricter() {
    let setup = Setup {
        deployments: [("ours".to_owned(), "gpt-5.5".to_owned())].into(),
        refuses_user_after_tool: true,
        expired_containers: 1,
    };
    let user = json!({ "role": "user", "content": "Hi" });
    let call = json!({ "role": "assistant", "tool_calls": [{ "id": "c", "function": { "name": "f", "arguments": "{}" } }] });
    let result = json!({ "role": "tool", "tool_call_id": "c", "content": "Done" });
    let code = json!({ "type": "code_interpreter_call", "status": "completed", "container_id": "cntr_1" });
    for (format, fields, expected) in [
        (OpenAi, json!({ "max_tokens": 9 }), "'max_completion_tokens' instead"),
        (OpenAi, json!({ "messages": [user, call, result, user] }), "role 'user' after role 'tool'"),
        (Responses, json!({ "input": [user, code, user] }), "Container is expired."),
    ] {
        let verdict = verdict_with(&setup, format, "ours", &fields);
        assert!(verdict.contains(expected), "{verdict}");
        assert_verdict(format, "ours", &fields, "accepted");
    }
}

#[test]
fn the_time_of_a_message_is_not_part_of_its_words() {
    let time = "[Sent Friday 2027-01-01 10:12 UTC]";
    for (text, words) in [
        (format!("One\n\nTwo\n\n\n{time}"), "One\n\nTwo\n"),
        (time.to_owned(), ""),
        ("One\n\n[Sent Friday by post]".to_owned(), "One\n\n[Sent Friday by post]"),
    ] {
        let input =
            json!([{ "role": "developer", "content": "Be brief." }, { "role": "user", "content": text }]);
        let request = request(Responses, "small", &json!({ "input": input }));
        assert_eq!(request.system.as_deref(), Some("Be brief."));
        assert_eq!(request.messages, [("user".to_owned(), words.to_owned())]);
    }
}
