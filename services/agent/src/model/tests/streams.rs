use super::*;

fn completion(finish: Finish, input_tokens: u64, output_tokens: u64) -> Outcome {
    plain(finish, Some(Usage::new(input_tokens, output_tokens)))
}

/// Returns a reply of `日本 🙂`, in lines.
fn transcript(format: Format) -> &'static [&'static str] {
    match format {
        Format::OpenAi => &[
            r#"data: {"choices":[{"delta":{"content":"日本"}}]}"#,
            "",
            ": keep-alive",
            "",
            r#"data: {"choices":[{"delta":{"content":" 🙂"},"finish_reason":"length"}]}"#,
            "",
            r#"data: {"choices":[],"usage":{"prompt_tokens":3,"completion_tokens":2}}"#,
            "",
            "data: [DONE]",
        ],
        Format::Responses => &[
            r#"data: {"type":"response.output_text.delta","delta":"日本 🙂"}"#,
            "",
            r#"data: {"type":"response.incomplete","response":{"status":"incomplete","usage":{"input_tokens":3,"output_tokens":2}}}"#,
        ],
        Format::Anthropic => &[
            "event: message_start",
            r#"data: {"type":"message_start","message":{"usage":{"input_tokens":3}}}"#,
            "",
            "event: content_block_delta",
            r#"data: {"type":"content_block_delta","delta":{"type":"text_delta","text":"日本 🙂"}}"#,
            "",
            "event: message_delta",
            r#"data: {"type":"message_delta","delta":{"stop_reason":"max_tokens"},"usage":{"output_tokens":2}}"#,
            "",
            "event: message_stop",
            r#"data: {"type":"message_stop"}"#,
        ],
        Format::Gemini => &[
            r#"data: {"candidates":[{"content":{"parts":[{"text":"日本"}]}}]}"#,
            "",
            r#"data: {"usageMetadata":{"promptTokenCount":3,"candidatesTokenCount":2}}"#,
            "",
            r#"data: {"candidates":[{"content":{"parts":[{"text":" 🙂"}]},"finishReason":"MAX_TOKENS"}]}"#,
        ],
    }
}

#[tokio::test]
async fn text_is_whole_at_every_split_point_with_or_without_crlf_and_a_byte_order_mark() {
    let rig = Rig::start().await;
    let whole = ("日本 🙂".to_owned(), completion(Finish::Length, 3, 2));
    for format in Format::ALL {
        for newline in ["\n", "\r\n"] {
            let mark = if newline == "\n" { "" } else { "\u{feff}" };
            let bytes = [mark, &transcript(format).join(newline), newline, newline].concat().into_bytes();
            for at in 1..bytes.len() {
                let reply = Reply::raw(200, [&bytes[..at], &bytes[at..]]);
                assert_eq!(rig.play(format, reply).await, whole, "{format:?}, {newline:?}, split at {at}");
            }
            assert_eq!(
                rig.play(format, Reply::raw(200, bytes.chunks(1))).await,
                whole,
                "{format:?}, bytewise"
            );
        }
    }
}

#[tokio::test]
async fn a_stream_that_ends_at_any_byte_is_whole_or_transient() {
    let rig = Rig::start().await;
    for format in Format::ALL {
        let bytes = transcript(format).join("\n").into_bytes();
        for at in 0..bytes.len() {
            match rig.play(format, Reply::raw(200, [&bytes[..at]])).await {
                (text, Ok(end)) => assert_eq!((text.as_str(), end.finish), ("日本 🙂", Finish::Length)),
                (_, Err(error)) => {
                    assert!(verdict(&error).starts_with("transient"), "{format:?} at {at}: {error}")
                }
            }
        }
    }
}

#[tokio::test]
async fn text_is_passed_on_before_the_reply_ends() {
    let rig = Rig::start().await;
    for format in Format::ALL {
        let gate = Gate::new();
        rig.fake.script(Reply::stream().delta("a").wait(&gate).delta("b").finish());
        let mut heard = Heard { gate, ..Heard::default() };
        rig.stream(&prompt(format), &mut heard).await.unwrap();
        assert_eq!(heard.deltas, ["a", "b"]);
    }
}

#[tokio::test]
async fn finish_reasons_and_usage_are_reported_and_reasoning_is_not() {
    let rig = Rig::start().await;
    for format in Format::ALL {
        for (stop, finish) in
            [(Stop::Done, Finish::Stop), (Stop::Length, Finish::Length), (Stop::Refusal, Finish::Refusal)]
        {
            let reply = Reply::stream().unsigned_thought("hmm").delta("a").usage(11, 7).finish_with(stop);
            assert_eq!(
                rig.play(format, reply).await,
                ("a".to_owned(), completion(finish, 11, 7)),
                "{format:?}"
            );
        }
    }
}

#[tokio::test]
async fn a_stream_with_no_finish_marker_is_transient() {
    let rig = Rig::start().await;
    for format in Format::ALL {
        let start = Reply::stream().delta("a").delta("b");
        for reply in [start.clone().cut(), start.close()] {
            let (text, outcome) = rig.play(format, reply).await;
            assert_eq!(text, "ab");
            assert_eq!(verdict(&outcome.unwrap_err()), "transient model_connection_failed", "{format:?}");
        }
    }
    assert_eq!(rig.fake.requests().len(), 8);
}

#[tokio::test]
async fn the_dialects_of_compatible_servers_give_all_their_text() {
    let rig = Rig::start().await;
    let a = r#"{"choices":[{"delta":{"content":"a"}}]}"#;
    let b = r#"{"choices":[{"delta":{"content":"b"}}]}"#;
    let stop = r#"{"choices":[{"delta":{},"finish_reason":"stop"}]}"#;
    let dialects: [&[&str]; 7] = [
        &[a, b, stop],
        &[a, b, "[DONE]"],
        &[a, r#"{"choices":[{"delta":{"content":"b"},"finish_reason":"eos"}]}"#],
        &[r#"{"choices":[]}"#, a, r#"{"choices":[{"delta":{"content":null}}],"usage":null}"#, b, stop],
        &[a, r#"{"error":null,"choices":[{"delta":{"content":"b"},"finish_reason":""}]}"#, stop],
        &[a, r#"{"choices":[{"delta":{"content":[{"type":"thinking"},{"type":"text","text":"b"}]}}]}"#, stop],
        &[a, b, "[DONE]", a],
    ];
    for dialect in dialects {
        let whole = ("ab".to_owned(), plain(Finish::Stop, None));
        assert_eq!(rig.play(Format::OpenAi, events(dialect)).await, whole, "{dialect:?}");
    }
}

#[tokio::test]
async fn usage_after_the_finish_reason_is_kept_without_done() {
    let reply = events([
        r#"{"choices":[{"delta":{},"finish_reason":"length"}]}"#,
        r#"{"choices":[{"delta":{}}],"usage":{"prompt_tokens":5,"completion_tokens":6}}"#,
    ]);
    assert_eq!(Rig::start().await.play(Format::OpenAi, reply).await.1, completion(Finish::Length, 5, 6));
}

#[tokio::test]
async fn a_prompt_that_gemini_blocks_is_a_refusal() {
    let reply =
        events([r#"{"promptFeedback":{"blockReason":"OTHER"},"usageMetadata":{"promptTokenCount":4}}"#]);
    assert_eq!(Rig::start().await.play(Format::Gemini, reply).await.1, completion(Finish::Refusal, 4, 0));
}

#[tokio::test]
async fn done_does_not_rescue_a_broken_reply() {
    let rig = Rig::start().await;
    for (broken, expected) in [
        (r#"{"choices":[{"del"#, "transient model_bad_response"),
        (r#"{"choices":[{"finish_reason":"error"}]}"#, "transient model_unavailable"),
        (r#"{"error":"out of memory"}"#, "transient model_unavailable"),
        (r#"{"error":{"code":400,"type":"exceed_context_size_error"}}"#, "overflow"),
    ] {
        assert_eq!(
            verdict(&rig.fail(Format::OpenAi, events([broken, "[DONE]"])).await),
            expected,
            "{broken}"
        );
    }
}

#[tokio::test]
async fn a_success_that_is_not_a_stream_says_so() {
    let rig = Rig::start().await;
    for format in Format::ALL {
        for body in ["<html>\n\n<p>Sign in</p></html>", r#"{"choices":[{"message":{"content":"a"}}]}"#, ""] {
            let error = rig.fail(format, Reply::raw(200, [body])).await;
            assert_eq!(verdict(&error), "transient model_bad_response");
            assert!(error.to_string().contains("not with a stream"), "{error}");
        }
    }
}

#[tokio::test]
async fn a_surrogate_pair_that_is_split_between_events_is_joined() {
    let delta = |text: &str| format!(r#"{{"choices":[{{"delta":{{"content":"{text}"}}}}]}}"#);
    let halves = [r"a\ud83d\ude42\\ud83d\ud83d", "", r"\ude42b\n", r"\ude42"].map(delta);
    let reply = events(halves.into_iter().chain(["[DONE]".to_owned()]));
    assert_eq!(Rig::start().await.play(Format::OpenAi, reply).await.0, "a🙂\\ud83d🙂b\n\u{fffd}");
}

#[tokio::test]
async fn other_fields_and_data_on_several_lines_are_read_as_the_standard_says() {
    let body = "id: 1\nretry: x\nother\nx-note: y\ndata:{\"choices\":\ndata: [{\"delta\":{\"content\":\"a\"}}]}\n\ndata: [DONE]";
    let played = Rig::start().await.play(Format::OpenAi, Reply::raw(200, [body])).await;
    assert_eq!(played, ("a".to_owned(), plain(Finish::Stop, None)));
}
