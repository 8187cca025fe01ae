//! What each format reports about a reply's end and its tokens.

use super::*;

fn chat_end(reason: &str, usage: &Value) -> Reply {
    events([
        json!({"choices": [{"delta": {"content": "a"}, "finish_reason": reason}]}),
        json!({"choices": [], "usage": usage}),
    ])
}

fn gemini_end(reason: &str, usage: &Value) -> Reply {
    let parts = json!([{"text": "a"}, {"functionCall": {"name": "get_time", "args": {}}}]);
    events([
        json!({"candidates": [{"content": {"parts": parts}, "finishReason": reason}], "usageMetadata": usage}),
    ])
}

fn anthropic_end(reason: &str, usage: &Value) -> Reply {
    let call = json!({"type": "tool_use", "id": "a", "name": "get_time", "input": {}});
    events([
        json!({"type": "content_block_start", "index": 0, "content_block": call}),
        json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}),
        json!({"type": "message_stop"}),
    ])
}

fn responses_end(reason: Option<&str>, usage: &Value) -> Reply {
    let response = json!({"output": [], "usage": usage, "incomplete_details": {"reason": reason}});
    events([
        json!({"type": "response.output_text.delta", "delta": "a"}),
        json!({"type": "response.completed", "response": response}),
    ])
}

#[tokio::test]
async fn the_vendors_total_is_counted_with_cached_and_reasoning_tokens_apart() {
    let rig = Rig::start().await;
    let counts = |input, output, cached_input_tokens, cache_write_tokens, reasoning_tokens| Usage {
        cached_input_tokens,
        cache_write_tokens,
        reasoning_tokens,
        ..Usage::new(input, output)
    };
    let xai = json!({"prompt_tokens": 10, "completion_tokens": 3, "total_tokens": 303, "prompt_tokens_details": {"cached_tokens": 4}, "completion_tokens_details": {"reasoning_tokens": 290}});
    let router = json!({"prompt_tokens": 10, "completion_tokens": 30, "total_tokens": 40, "cost": 0.25, "completion_tokens_details": {"reasoning_tokens": 20}});
    let gemini = json!({"promptTokenCount": 50, "toolUsePromptTokenCount": 4610, "cachedContentTokenCount": 8, "candidatesTokenCount": 14, "thoughtsTokenCount": 30, "totalTokenCount": 4704});
    let anthropic = json!({"input_tokens": 5, "cache_read_input_tokens": 900, "cache_creation_input_tokens": 95, "output_tokens": 7, "output_tokens_details": {"thinking_tokens": 2}});
    let responses = json!({"input_tokens": 100, "output_tokens": 9, "input_tokens_details": {"cached_tokens": 64, "cache_write_tokens": 30}, "output_tokens_details": {"reasoning_tokens": 6}});
    for (format, reply, expected) in [
        (Format::OpenAi, chat_end("stop", &xai), counts(10, 293, 4, 0, 290)),
        (
            Format::OpenAi,
            chat_end("stop", &router),
            Usage { cost_usd: Some(0.25), ..counts(10, 30, 0, 0, 20) },
        ),
        (Format::Gemini, gemini_end("STOP", &gemini), counts(4660, 44, 8, 0, 30)),
        (Format::Anthropic, anthropic_end("tool_use", &anthropic), counts(1000, 7, 900, 95, 2)),
        (Format::Responses, responses_end(None, &responses), counts(100, 9, 64, 30, 6)),
    ] {
        assert_eq!(rig.play(format, reply).await.1.unwrap().usage, Some(expected), "{format:?}");
    }
}

#[tokio::test]
async fn a_reason_that_is_not_known_is_no_success_and_gives_no_call() {
    let (rig, none) = (Rig::start().await, &Value::Null);
    for (format, reason, reply) in [
        (Format::Anthropic, "schema_enforcement_failed", anthropic_end("schema_enforcement_failed", none)),
        (Format::Gemini, "malformed_response", gemini_end("MALFORMED_RESPONSE", none)),
        (Format::Gemini, "other", gemini_end("OTHER", none)),
        (Format::OpenAi, "next_years_reason", chat_end("next_years_reason", none)),
        (
            Format::Responses,
            "reasoning_deadline_exceeded",
            responses_end(Some("reasoning_deadline_exceeded"), none),
        ),
    ] {
        let error = rig.fail(format, reply).await;
        assert_eq!(verdict(&error), "transient reply_aborted");
        assert!(error.to_string().contains(reason), "{error}");
    }
}

#[tokio::test]
async fn a_refusal_is_told_apart_by_its_words() {
    let rig = Rig::start().await;
    let quoted = json!({"error": {"message": "the image is too small"}}).to_string();
    for (status, error, expected, words) in [
        (
            429,
            json!({"message": "You have reached your specified API usage limits."}),
            "permanent model_quota_exhausted",
            "usage limits",
        ),
        (
            429,
            json!({"message": "Your project has exceeded its monthly spending cap."}),
            "permanent model_quota_exhausted",
            "spending cap",
        ),
        (
            404,
            json!({"message": "The model `small` does not exist"}),
            "permanent model_not_found",
            "does not exist",
        ),
        (
            400,
            json!({"message": "Failed to call a function.", "code": "tool_use_failed"}),
            "transient reply_aborted",
            "Failed to call",
        ),
        (
            400,
            json!({"message": "Provider returned error", "metadata": {"raw": quoted}}),
            "permanent model_rejected",
            "the image is too small",
        ),
    ] {
        let error = rig.fail(Format::OpenAi, Reply::raw(status, [json!({"error": error}).to_string()])).await;
        assert_eq!(verdict(&error), expected);
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[tokio::test]
async fn a_reply_that_fails_has_reported_what_it_used_and_one_that_is_refused_has_not() {
    let rig = Rig::start().await;
    let thought = json!({"choices": [{"delta": {"reasoning": "12345678"}}]});
    let counted = json!({"error": {"code": 502}, "usage": {"prompt_tokens": 9, "completion_tokens": 4}});
    for (reply, expected) in [
        (events([thought, counted]), Some(Progress { usage: Some(Usage::new(9, 4)), hidden_bytes: 8 })),
        (events([json!({"error": {"code": 502}})]), None),
        (Reply::status(502), None),
    ] {
        let mut heard = Heard::default();
        rig.fake.script(reply);
        rig.stream(&prompt(Format::OpenAi), &mut heard).await.unwrap_err();
        assert_eq!(heard.progress, expected);
    }
}
