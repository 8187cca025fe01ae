//! Tests the standard OpenTelemetry variables, and the format of logs.

use everturn_fakes::{FakeModel, Reply};
use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{CALLER, collector::Collector, trace_id};
use crate::support::{
    api::{Api, TOKEN, answer, first_answer},
    brokers::{Brokers, Port},
    installation::Installation,
    program::{Program, command},
};

/// Starts a gateway with no broker. It answers 503, but traces each request as usual.
pub(super) async fn lone_gateway(collector: &str, variables: &[(&str, &str)]) -> (Program, Api, Port) {
    let no_broker = Port::reserve();
    let gateway = Program::spawn(
        command("everturn-gateway")
            .envs([("EVERTURN_TOKEN", TOKEN), ("EVERTURN_LISTEN", "127.0.0.1:0")])
            .env("EVERTURN_NATS_URL", format!("nats://127.0.0.1:{}", no_broker.number))
            .envs([("OTEL_EXPORTER_OTLP_ENDPOINT", collector), ("OTEL_BSP_SCHEDULE_DELAY", "10")])
            .envs(variables.iter().copied()),
    );
    let api = Api::new(format!("http://{}", gateway.word_after("listening address=").await));
    (gateway, api, no_broker)
}

pub(super) async fn request_in(api: &Api, trace: &str, flags: &str) {
    let request =
        api.request(Method::GET, "agents").header("traceparent", format!("00-{trace}-{CALLER}-{flags}"));
    assert_eq!(first_answer(request).await.0, 503);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_standard_variables_name_the_service_sample_and_authenticate() {
    let collector = Collector::start().await;
    let variables = [
        ("OTEL_SERVICE_NAME", "front"),
        ("OTEL_RESOURCE_ATTRIBUTES", "deployment.environment.name=staging,service.name=overridden"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Bearer%20abc"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", ""),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", ""),
        ("OTEL_TRACES_SAMPLER", "parentbased_traceidratio"),
        ("OTEL_TRACES_SAMPLER_ARG", "0"),
        ("OTEL_PROPAGATORS", "b3"),
    ];
    let (gateway, api, _port) = lone_gateway(&collector.url, &variables).await;
    first_answer(api.request(Method::GET, "agents")).await;
    request_in(&api, &trace_id('a'), "00").await;
    request_in(&api, &trace_id('b'), "01").await;

    let span = collector.named(&trace_id('b'), "GET /v1/projects/{project}/agents").await;
    assert_eq!(collector.spans().len(), 1, "only the trace that its caller sampled is kept");
    assert!(span.is_error && span.attributes["http.response.status_code"] == 503);
    assert_eq!(span.attributes["service.name"], "front");
    assert_eq!(span.attributes["deployment.environment.name"], "staging");
    assert_eq!(collector.header("authorization"), "Bearer abc");
    let warned: Vec<_> =
        gateway.output().lines().filter(|it| it.contains("not supported")).map(str::to_owned).collect();
    assert!(matches!(&warned[..], [only] if only.contains("OTEL_PROPAGATORS")), "{warned:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_disabled_sdk_sends_nothing() {
    let collector = Collector::start().await;
    for off in [("OTEL_SDK_DISABLED", "TRUE"), ("OTEL_TRACES_EXPORTER", "none")] {
        let (mut gateway, api, _port) = lone_gateway(&collector.url, &[off]).await;
        request_in(&api, &trace_id('c'), "01").await;
        gateway.signal(Signal::TERM);
        gateway.ended().await;
    }
    assert_eq!(collector.text(), "");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dead_collector_is_reported() {
    let closed = Port::reserve();
    let (gateway, api, _port) = lone_gateway(&format!("http://127.0.0.1:{}", closed.number), &[]).await;
    request_in(&api, &trace_id('d'), "01").await;
    gateway.says("the collector takes no spans").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_standard_value_that_is_not_supported_gets_a_warning_and_spans_still_arrive() {
    let collector = Collector::start().await;
    let settings = [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "zstd"),
        ("OTEL_TRACES_EXPORTER", "console,otlp"),
        ("OTEL_TRACES_SAMPLER", "xray"),
    ];
    let (gateway, api, _port) = lone_gateway(&collector.url, &settings).await;
    request_in(&api, &trace_id('f'), "01").await;
    collector.find(&trace_id('f'), "the request", |_| true).await;
    assert!(gateway.output().contains("only grpc and http/protobuf are supported"));
    for (name, _) in settings {
        assert!(gateway.output().contains(name), "{name}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_malformed_setting_is_refused_by_name() {
    let collector = Collector::start().await;
    for (name, value) in [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "collector:1"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "Bearer private"),
        ("OTEL_EXPORTER_OTLP_CERTIFICATE", "no-such-file.pem"),
        ("OTEL_TRACES_SAMPLER_ARG", "50"),
        ("OTEL_BSP_SCHEDULE_DELAY", "5s"),
        ("OTEL_SDK_DISABLED", "yes"),
        ("EVERTURN_LOG_FORMAT", "yaml"),
    ] {
        // The gateway has no token, so it ends even if it accepts the setting, but then with a different error.
        let mut gateway = command("everturn-gateway");
        gateway.envs(collector.variables()).env("OTEL_TRACES_SAMPLER", "traceidratio").env(name, value);
        let said = String::from_utf8(gateway.output().await.unwrap().stderr).unwrap();
        assert!(said.starts_with(&format!("error: {name} ")) && !said.contains("private"), "{name}: {said}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refused_key_is_logged_once_as_json_with_its_trace_id_even_with_no_collector() {
    let site = Installation { brokers: Brokers::single().await, model: FakeModel::start().await };
    let agent = Program::spawn(site.command("everturn-agent").env("EVERTURN_LOG_FORMAT", "json"));
    let ((_gateway, api), trace) = (site.gateway().await, trace_id('e'));
    site.model.script(Reply::status(401));
    let request =
        api.request(Method::POST, "conversations/c/messages?wait=true").json(&json!({"text": "hi"}));
    answer(request.header("traceparent", format!("00-{trace}-{CALLER}-01"))).await;

    let lines: Vec<Value> = agent.output().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let failures = Vec::from_iter(lines.iter().filter(|line| line["message"] == "a model call failed"));
    let [failure] = failures[..] else { panic!("{failures:?}") };
    assert_eq!(
        json!([
            failure["level"],
            failure["provider"],
            failure["status"],
            failure["code"],
            failure["trace_id"]
        ]),
        json!(["warn", "openai", 401, "model_unauthorized", trace])
    );
    assert!(failure["time"].is_string() && failure["span_id"].is_string());
}
