//! A small OTLP receiver.

use std::{collections::BTreeMap, sync::Arc};

use axum::{Router, body::Bytes, http::HeaderMap, routing::post};
use opentelemetry_proto::tonic::{
    collector::trace::v1::ExportTraceServiceRequest,
    common::v1::{AnyValue, KeyValue, any_value},
    trace::v1::{self, span::SpanKind, status::StatusCode},
};
use parking_lot::Mutex;
use prost::Message;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::support::until;

#[derive(Clone, Debug)]
pub struct Span {
    pub trace: String,
    pub id: String,
    pub parent: String,
    pub name: String,
    pub kind: SpanKind,
    pub is_error: bool,
    /// With its resource's.
    pub attributes: Value,
}

#[derive(Default)]
struct Received {
    spans: Vec<Span>,
    bytes: Vec<u8>,
    headers: HeaderMap,
}

pub struct Collector {
    pub url: String,
    received: Arc<Mutex<Received>>,
}

impl Collector {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let collector =
            Self { url: format!("http://{}", listener.local_addr().unwrap()), received: Arc::default() };
        let received = collector.received.clone();
        let export = async move |headers: HeaderMap, body: Bytes| {
            let mut received = received.lock();
            received.headers = headers;
            received.bytes.extend(&body);
            for batch in ExportTraceServiceRequest::decode(body).unwrap().resource_spans {
                let resource = batch.resource.unwrap().attributes;
                let spans = batch.scope_spans.into_iter().flat_map(|scope| scope.spans);
                received.spans.extend(spans.map(|span| read(span, &resource)));
            }
        };
        tokio::spawn(axum::serve(listener, Router::new().route("/v1/traces", post(export))).into_future());
        collector
    }

    pub fn variables(&self) -> Vec<(&'static str, String)> {
        vec![("OTEL_EXPORTER_OTLP_ENDPOINT", self.url.clone()), ("OTEL_BSP_SCHEDULE_DELAY", "50".to_owned())]
    }

    pub fn spans(&self) -> Vec<Span> {
        self.received.lock().spans.clone()
    }

    /// Every byte that was sent, whatever field it was in.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.received.lock().bytes).into_owned()
    }

    pub fn header(&self, name: &str) -> String {
        self.received.lock().headers[name].to_str().unwrap().to_owned()
    }

    pub async fn find(&self, trace: &str, what: &str, is_it: impl Fn(&Span) -> bool) -> Span {
        until(what, async || self.spans().into_iter().find(|span| span.trace == trace && is_it(span))).await
    }

    pub async fn named(&self, trace: &str, name: &str) -> Span {
        self.find(trace, name, |span| span.name == name).await
    }

    /// `service: name` for each span from the caller's child down to this one.
    pub async fn path_to(&self, mut span: Span) -> Vec<String> {
        let mut path = Vec::new();
        loop {
            let service = span.attributes["service.name"].as_str().unwrap().trim_start_matches("everturn-");
            path.insert(0, format!("{service}: {}", span.name));
            if span.parent == super::CALLER {
                return path;
            }
            span =
                self.find(&span.trace, &format!("the parent of {path:?}"), |it| it.id == span.parent).await;
        }
    }
}

fn read(span: v1::Span, resource: &[KeyValue]) -> Span {
    let pairs = resource.iter().chain(&span.attributes);
    let attributes: BTreeMap<_, _> =
        pairs.map(|pair| (&pair.key, plain(pair.value.as_ref().unwrap()))).collect();
    Span {
        trace: hex::encode(&span.trace_id),
        id: hex::encode(&span.span_id),
        parent: hex::encode(&span.parent_span_id),
        kind: span.kind(),
        is_error: span.status.as_ref().is_some_and(|status| status.code() == StatusCode::Error),
        attributes: json!(attributes),
        name: span.name,
    }
}

fn plain(value: &AnyValue) -> Value {
    match value.value.as_ref().unwrap() {
        any_value::Value::StringValue(text) => json!(text),
        any_value::Value::BoolValue(flag) => json!(flag),
        any_value::Value::IntValue(number) => json!(number),
        any_value::Value::DoubleValue(number) => json!(number),
        any_value::Value::ArrayValue(list) => list.values.iter().map(plain).collect(),
        other => panic!("an attribute of an unexpected type: {other:?}"),
    }
}
