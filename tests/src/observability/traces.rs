use everturn_fakes::{Reply, ToolReply};
use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{
    Observed, SECRET,
    collector::{Collector, Span},
    trace_id,
};
use crate::support::api::answer;

const REQUEST: &str = "gateway: POST /v1/projects/{project}/conversations/{id}/messages";
const MODEL_ATTEMPT: &str = "attempt agent/model-call";

fn assert_has(span: &Span, attributes: Value) {
    for (key, value) in attributes.as_object().unwrap() {
        assert_eq!(&span.attributes[key], value, "{key} of {span:#?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_message_is_one_trace_from_the_request_through_a_tool_and_a_task_to_the_reply() {
    let (collector, trace) = (Collector::start().await, &trace_id('1'));
    let stack = Observed::start(collector.variables()).await;
    stack.site.model.script(Reply::call("lookup", json!({"city": "Paris"})));
    stack.site.model.script(Reply::call("delegate", json!({"task": "Count."})));
    stack.site.model.script(Reply::text("Three."));
    stack.site.model.script(Reply::stream().delta("Done.").usage(120, 7).finish());
    assert_eq!(stack.ask_in(trace, "Go.").await["text"], "Done.");

    let chat =
        collector.find(trace, "the last call", |it| it.attributes["gen_ai.usage.input_tokens"] == 120).await;
    assert_has(
        &chat,
        json!({
            "gen_ai.operation.name": "chat", "gen_ai.provider.name": "openai", "gen_ai.request.model": "fake",
            "gen_ai.usage.output_tokens": 7, "gen_ai.response.finish_reasons": ["stop"], "error.type": null,
        }),
    );
    assert!(chat.kind == SpanKind::Client && chat.attributes["gen_ai.response.time_to_first_chunk"].is_f64());
    let decided =
        [REQUEST, "gateway: send conversations", "agent: process conversations", "agent: send conversations"];
    let attempt = format!("agent: {MODEL_ATTEMPT}");
    let under_decision =
        |rest: &[&str]| decided.iter().chain(rest).map(ToString::to_string).collect::<Vec<_>>();
    assert_eq!(
        collector.path_to(chat.clone()).await,
        under_decision(&[&attempt, "agent: invoke_agent default", "agent: chat fake"])
    );

    let step = collector.find(trace, "the last step", |it| it.id == chat.parent).await;
    let reply = collector.find(trace, "the reply", |it| it.parent == step.parent && it.id != step.id).await;
    assert_has(
        &reply,
        json!({"messaging.system": "nats", "everturn.event_types": "agent/model-call-settled"}),
    );
    assert_eq!(reply.kind, SpanKind::Producer);

    let tool = collector.named(trace, "execute_tool lookup").await;
    assert_eq!(stack.tool.requests()[0].header("traceparent").unwrap(), format!("00-{trace}-{}-01", tool.id));
    assert_eq!(
        collector.path_to(tool).await,
        under_decision(&["tools: attempt tool/call", "tools: execute_tool lookup"])
    );
    let is_delivery = |it: &Span| it.attributes["messaging.consumer.group.name"] == "tools";
    let delivery = collector.find(trace, "a delivery to the tools", is_delivery).await;
    assert_has(&delivery, json!({"messaging.system": "nats", "messaging.operation.name": "process"}));
    assert_eq!(delivery.kind, SpanKind::Consumer);

    let task = collector.path_to(collector.named(trace, "invoke_agent helper").await).await;
    assert_eq!(task[..4], decided);
    assert!(
        collector.spans().iter().all(|span| !span.name.contains(trace)),
        "a name holds the conversation's id"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn an_attempt_after_a_takeover_stays_in_the_trace_with_its_epoch_and_number() {
    let (collector, trace) = (Collector::start().await, &trace_id('2'));
    let stack = Observed::start(collector.variables()).await;
    stack.site.model.script(Reply::silence());
    let taking_over = async {
        stack.site.model.wait_for_requests(1).await;
        let decision = collector.named(trace, "process conversations").await;
        collector.find(trace, "the request's append", |it| it.parent == decision.id).await;
        stack.agent.signal(Signal::KILL);
        (decision.attributes["everturn.epoch"].as_i64().unwrap(), stack.another("agent"))
    };
    let (turn, (first_epoch, _successor)) = tokio::join!(stack.ask_in(trace, "hi"), taking_over);
    assert_eq!(turn["text"], "echo: hi");

    let attempt = collector.named(trace, MODEL_ATTEMPT).await;
    assert_eq!(attempt.attributes["everturn.attempt"], 2);
    assert!(attempt.attributes["everturn.epoch"].as_i64().unwrap() > first_epoch);
    assert_eq!(collector.path_to(attempt).await[0], REQUEST);
}

/// A provider's error and a tool's answer both echo what they were sent. Returns the spans' and logs' text.
async fn echoing_turn(collector: &Collector, capture: &str) -> (String, String) {
    let mut variables = collector.variables();
    variables.push(("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", capture.to_owned()));
    variables.push(("RUST_LOG", "info,everturn=trace".to_owned()));
    let (mut stack, trace) = (Observed::start(variables).await, &trace_id('3'));
    stack.site.model.script(Reply::raw(500, [r#"{"error": {"message": "the-error-body"}}"#]));
    stack.site.model.script(Reply::call("lookup", json!({"city": "the-argument"})));
    stack.site.model.script(Reply::text("the-reply"));
    stack.tool.script([ToolReply::ok(format!("the-result {SECRET}"))]);
    assert_eq!(stack.ask_in(trace, "the-prompt").await["text"], "the-reply");

    let failed = collector.find(trace, "the failed call", |it| it.name == "chat fake" && it.is_error).await;
    assert_has(&failed, json!({"error.type": "model_unavailable"}));
    collector
        .find(trace, "the reply", |it| it.attributes["gen_ai.response.finish_reasons"] == json!(["stop"]))
        .await;
    collector.named(trace, "execute_tool lookup").await;

    let callback =
        reqwest::Url::parse(stack.tool.requests()[0].header("everturn-callback").unwrap()).unwrap();
    let late = stack.api.http.post(format!("{}{}", stack.api.url, callback.path()));
    answer(late.header("traceparent", format!("00-{trace}-{}-01", super::CALLER)).body("late")).await;
    collector.find(trace, "the callback", |it| it.name.contains("callback")).await;

    let mut logs = String::new();
    for program in [&mut stack.gateway, &mut stack.agent, &mut stack.tools] {
        program.signal(Signal::TERM);
        program.ended().await;
        logs += &program.output();
    }
    assert!(logs.contains("a model call failed"));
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
