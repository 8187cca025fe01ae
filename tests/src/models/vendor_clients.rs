//! The vendors' own clients read the fake's replies, which shows that the fake speaks as they do.

use everturn_fakes::{FakeModel, Format, HostedTool, Reply, Stop, StreamBuilder, Tokens};
use serde_json::{Value, json};

use super::packages;

const TOKENS: Tokens =
    Tokens { input: 900, cached: 500, cache_written: 300, hosted_input: 4000, output: 70, reasoning: 50 };

fn said() -> StreamBuilder {
    Reply::stream().tokens(TOKENS).thought("Let me see.").delta("Grüß ").delta("dich")
}

fn with_hosted(result: Result<&str, &str>) -> StreamBuilder {
    let searched = said().begin_hosted(HostedTool::WebSearch, "news").end_hosted(result);
    searched.thought("Now count.").begin_hosted(HostedTool::CodeExecution, "1 + 1").end_hosted(result)
}

/// Returns the kind of reply that the request's text names.
fn reply(kind: &str, format: Format) -> Reply {
    match kind {
        "text" => said().finish(),
        "calls" => {
            said().thought("Both.").call("time", json!({})).call("weather", json!({"in": "Oslo"})).finish()
        }
        "length" => said().finish_with(Stop::Length),
        "refusal" => said().finish_with(Stop::Refusal),
        "hosted" => with_hosted(Ok("https://example.com")).finish(),
        "hosted failure" => with_hosted(Err("unavailable")).finish(),
        "paused" => said().begin_hosted(HostedTool::WebSearch, "news").finish_with(Stop::Paused),
        "overloaded in mid-stream" => said().error(529),
        "limited in mid-stream" => said().error(429),
        "refused in mid-stream" => said().error(400),
        "refused" => Reply::status(400),
        "malformed" if format == Format::Gemini => Reply::raw(200, ["data: {\"candidate\": []}\n\n"]),
        "malformed" => Reply::raw(200, ["event: message_start\ndata: {\"type\": \"message_start\"}\n\n"]),
        _ => Reply::text("You are welcome."),
    }
}

/// Has each format's client ask for each kind of reply, and returns what it understood.
async fn read(groups: &[(&[Format], &[&'static str])]) -> Vec<(Format, &'static str, Value)> {
    let fake = FakeModel::start().await;
    fake.respond_with(|request| {
        let is_opening = request.messages.len() == 1;
        reply(if is_opening { request.last_user_text() } else { "" }, request.format)
    });
    let mut asked = Vec::new();
    for (formats, kinds) in groups {
        asked.extend(formats.iter().flat_map(|format| kinds.iter().map(|kind| (*format, *kind))));
    }
    let cases = asked.iter().map(|(format, kind)| {
        let model = match format {
            Format::OpenAi | Format::Responses => "gpt-5.6",
            Format::Anthropic => "claude-opus-5-5",
            Format::Gemini => "gemini-3.8-flash",
        };
        json!({"format": format!("{format:?}"), "url": fake.url(), "key": format.key(), "model": model, "text": kind})
    });
    let answers = packages::run("read_replies.py", &Vec::from_iter(cases)).await;
    asked.into_iter().zip(answers).map(|((format, kind), answer)| (format, kind, answer)).collect()
}

#[tokio::test]
async fn each_vendors_client_understands_every_kind_of_reply() {
    let answers = read(&[
        (&Format::ALL, &["text", "calls", "length", "refusal"]),
        (&[Format::Responses, Format::Anthropic, Format::Gemini], &["hosted", "hosted failure"]),
        (&[Format::Anthropic], &["paused"]),
    ])
    .await;
    for (format, kind, answer) in answers {
        let finishes = match kind {
            "calls" => ["tool_calls", "completed", "tool_use", "STOP"],
            "length" => ["length", "max_output_tokens", "max_tokens", "MAX_TOKENS"],
            "refusal" => ["content_filter", "content_filter", "refusal", "SAFETY"],
            "paused" => ["pause_turn"; 4],
            _ => ["stop", "completed", "end_turn", "STOP"],
        };
        let expected = json!({
            "text": "Grüß dich",
            "calls": if kind == "calls" { json!([["time", {}], ["weather", {"in": "Oslo"}]]) } else { json!([]) },
            "finish": finishes[format as usize],
            "hosted": if kind.starts_with("hosted") { 2 } else { usize::from(kind == "paused") },
            "total": 4970, "cached": 500, "reasoning": 50,
        });
        assert_eq!(answer, expected, "{format:?}: {kind}");
    }
}

#[tokio::test]
async fn each_vendors_client_understands_the_errors_and_refuses_a_malformed_reply() {
    let kinds = [
        "overloaded in mid-stream",
        "limited in mid-stream",
        "refused in mid-stream",
        "refused",
        "malformed",
    ];
    for (format, kind, answer) in read(&[(&Format::ALL, &kinds)]).await {
        let is_right = match kind {
            "malformed" => answer["invalid"].is_string(),
            _ => answer["error"].as_str().is_some_and(|error| error.contains("scripted failure")),
        };
        assert!(is_right, "{format:?}: {kind}: {answer}");
    }
}
