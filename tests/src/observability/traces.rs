use everturn_fakes::{Reply, ToolReply};
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{
    Observed, SECRET,
    collector::{Collector, Span, assert_has},
    trace_id,
};
use crate::support::{api::answer, until};

#[tokio::test(flavor = "multi_thread")]
async fn a_model_call_in_each_format_and_a_tool_call_have_the_conventions_attributes() {
    let collector = Collector::start().await;
    let stack = Observed::start(collector.variables()).await;
    for (digit, api, provider) in [
        ('1', "openai", "openai"),
        ('2', "openai-responses", "openai"),
        ('3', "anthropic", "anthropic"),
        ('4', "gemini", "gcp.gemini"),
    ] {
        let trace = &trace_id(digit);
        stack.api.put("agents/default", json!({"model": format!("{api}/fake"), "tools": ["lookup"]})).await;
        stack.site.model.script(Reply::call("lookup", json!({"city": "Paris"})));
        stack.site.model.script(Reply::stream().delta("Done.").usage(120, 7).finish());
        assert_eq!(stack.ask_in(trace, "Go.").await["text"], "Done.");

        let is_last = |it: &Span| it.attributes["gen_ai.response.finish_reasons"] == json!(["stop"]);
        let chat = collector.find(trace, "the last call", is_last).await;
        assert_has(
            &chat,
            json!({
                "gen_ai.operation.name": "chat", "gen_ai.provider.name": provider, "gen_ai.request.model": "fake",
                "gen_ai.usage.input_tokens": 120, "gen_ai.usage.output_tokens": 7, "gen_ai.output.type": "text",
                "gen_ai.usage.cache_creation.input_tokens": 0, "server.address": "127.0.0.1", "error.type": null,
            }),
        );
        assert!(
            chat.kind == SpanKind::Client && chat.attributes["gen_ai.response.time_to_first_chunk"].is_f64()
        );
        for named in ["gen_ai.response.id", "gen_ai.response.model"] {
            assert!(chat.attributes[named].is_string(), "{named} of {api}");
        }

        let tool = collector.named(trace, "execute_tool lookup").await;
        let sent = stack.tool.requests().pop().unwrap();
        assert_eq!(sent.header("traceparent").unwrap(), format!("00-{trace}-{}-01", tool.id));
        let delivery = collector.named(trace, "deliver tool/call-requested to tools").await;
        assert_has(
            &delivery,
            json!({"messaging.system": "nats", "everturn.event_types": "tool/call-started"}),
        );
        assert_eq!(delivery.kind, SpanKind::Consumer);
    }
}

/// Runs a turn in which a provider's error and a tool's answer both echo what they were sent. Returns the text of the
/// spans and of the logs.
async fn echoing_turn(collector: &Collector, capture: &str) -> (String, String) {
    let mut variables = collector.variables();
    variables.push(("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", capture.to_owned()));
    variables.push(("RUST_LOG", "trace,async_nats=trace,hyper_util=trace,h2=trace".to_owned()));
    let (mut stack, trace) = (Observed::start(variables).await, &trace_id('3'));
    stack.site.model.script(Reply::raw(500, [r#"{"error": {"message": "the-error-body"}}"#]));
    stack.site.model.script(Reply::call("lookup", json!({"city": "the-argument"})));
    stack.site.model.script(Reply::text("the-reply"));
    stack.tool.script([ToolReply::ok(format!("the-result {SECRET}"))]);
    assert_eq!(stack.ask_in(trace, "the-prompt").await["text"], "the-reply");

    let failed = collector.find(trace, "the failed call", |it| it.name == "chat fake" && it.is_error).await;
    assert_has(&failed, json!({"error.type": "model_unavailable", "http.response.status_code": 500}));
    collector
        .find(trace, "the reply", |it| it.attributes["gen_ai.response.finish_reasons"] == json!(["stop"]))
        .await;
    collector.named(trace, "execute_tool lookup").await;

    let callback =
        reqwest::Url::parse(stack.tool.requests()[0].header("everturn-callback").unwrap()).unwrap();
    let late = stack.api.http.post(format!("{}{}", stack.api.url, callback.path()));
    answer(late.body("late")).await;
    until("the callback", async || collector.spans().into_iter().find(|it| it.name.contains("callback")))
        .await;

    let mut logs = String::new();
    for program in [&mut stack.gateway, &mut stack.agent, &mut stack.tools] {
        program.signal(Signal::TERM);
        program.ended().await;
        logs += &program.output();
    }
    assert!(logs.contains("a model call failed"));
    // A dependency may write text as a list of bytes, which no search would find. So none may write at all.
    for line in logs.lines() {
        assert!(
            line.split_whitespace().nth(2).is_some_and(|target| target.starts_with("everturn")),
            "{line}"
        );
    }
    let token = callback.path().rsplit('/').next().unwrap();
    for never in [SECRET, token, "the-error-body", "fake-openai-key", crate::support::api::TOKEN] {
        assert!(!collector.text().contains(never) && !logs.contains(never), "{never} got out");
    }
    (collector.text(), logs)
}

const CONTENT: [&str; 5] = ["Be terse.", "the-prompt", "the-argument", "the-result", "the-reply"];

#[tokio::test(flavor = "multi_thread")]
async fn by_default_no_span_and_no_log_holds_content_or_a_secret() {
    let (spans, logs) = echoing_turn(&Collector::start().await, "").await;
    for content in CONTENT {
        assert!(!spans.contains(content) && !logs.contains(content), "{content} got out");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn content_that_is_switched_on_is_in_spans_only_and_still_holds_no_secret() {
    let (collector, trace) = (Collector::start().await, &trace_id('3'));
    let (spans, logs) = echoing_turn(&collector, "true").await;
    for content in CONTENT {
        assert!(spans.contains(content) && !logs.contains(content), "{content}");
    }
    assert_has(
        &collector.named(trace, "execute_tool lookup").await,
        json!({
            "gen_ai.tool.call.arguments": r#"{"city":"the-argument"}"#,
            "gen_ai.tool.call.result": "the-result [redacted]",
        }),
    );
    let is_last = |it: &Span| it.attributes["gen_ai.response.finish_reasons"] == json!(["stop"]);
    let last = collector.find(trace, "the last call", is_last).await;
    let input: Vec<Value> =
        serde_json::from_str(last.attributes["gen_ai.input.messages"].as_str().unwrap()).unwrap();
    assert_eq!(
        input.iter().map(|message| &message["role"]).collect::<Vec<_>>(),
        ["user", "assistant", "tool"]
    );
    assert!(last.attributes["gen_ai.tool.definitions"].as_str().unwrap().contains("Looks up"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_collector_that_never_answers_holds_up_no_turn_and_no_exit() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    // An export may wait for an hour and the queue is tiny, so whatever waited for either would hang.
    let mut stack = Observed::start(vec![
        ("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", listener.local_addr().unwrap())),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000".to_owned()),
        ("OTEL_BSP_SCHEDULE_DELAY", "10".to_owned()),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "4".to_owned()),
    ])
    .await;
    stack.api.ask("c", json!({"text": "hi"})).await;
    let _gateway_and_agent = (listener.accept().await.unwrap(), listener.accept().await.unwrap());
    for _ in 0..5 {
        assert_eq!(stack.api.ask("c", json!({"text": "hi"})).await["status"], "succeeded");
    }
    for program in [&mut stack.gateway, &mut stack.agent] {
        program.signal(Signal::TERM);
        assert!(program.ended().await.success());
    }
}
