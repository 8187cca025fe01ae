//! A small OTLP receiver, which records the spans that it is sent.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use axum::{Router, body::Bytes, http::HeaderMap, routing::post};
use opentelemetry_proto::tonic::{
    collector::trace::v1::{
        ExportTraceServiceRequest, ExportTraceServiceResponse,
        trace_service_server::{TraceService, TraceServiceServer},
    },
    common::v1::{AnyValue, KeyValue, any_value},
    trace::v1::{self, span::SpanKind, status::StatusCode},
};
use parking_lot::Mutex;
use prost::Message;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tonic::{
    codec::CompressionEncoding,
    transport::{Server, ServerTlsConfig, server::TcpIncoming},
};

use crate::support::until;

#[derive(Clone, Debug)]
pub struct Span {
    pub trace: String,
    pub id: String,
    pub parent: String,
    pub name: String,
    pub kind: SpanKind,
    pub is_error: bool,
    pub nanos: Range<u64>,
    /// Each link is written as `TRACE-SPAN`.
    pub links: Vec<String>,
    /// The span's attributes, together with those of its resource.
    pub attributes: Value,
}

#[derive(Default)]
struct Received {
    spans: Vec<Span>,
    bytes: Vec<u8>,
    headers: HeaderMap,
}

impl Received {
    fn add(&mut self, headers: HeaderMap, request: ExportTraceServiceRequest) {
        self.headers = headers;
        self.bytes.extend(request.encode_to_vec());
        for batch in request.resource_spans {
            let resource = batch.resource.unwrap().attributes;
            let spans = batch.scope_spans.into_iter().flat_map(|scope| scope.spans);
            self.spans.extend(spans.map(|span| read(span, &resource)));
        }
    }
}

struct Service(Arc<Mutex<Received>>);

#[async_trait::async_trait]
impl TraceService for Service {
    async fn export(
        &self,
        request: tonic::Request<ExportTraceServiceRequest>,
    ) -> Result<tonic::Response<ExportTraceServiceResponse>, tonic::Status> {
        let (metadata, _, request) = request.into_parts();
        self.0.lock().add(metadata.into_headers(), request);
        Ok(tonic::Response::new(ExportTraceServiceResponse::default()))
    }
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
            received.lock().add(headers, ExportTraceServiceRequest::decode(body).unwrap());
        };
        tokio::spawn(axum::serve(listener, Router::new().route("/v1/traces", post(export))).into_future());
        collector
    }

    pub async fn over_grpc(tls: Option<ServerTlsConfig>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url =
            format!("{}://{}", if tls.is_some() { "https" } else { "http" }, listener.local_addr().unwrap());
        let (collector, mut server) = (Self { url, received: Arc::default() }, Server::builder());
        if let Some(tls) = tls {
            server = server.tls_config(tls).unwrap();
        }
        let service = TraceServiceServer::new(Service(collector.received.clone()));
        let router = server.add_service(service.accept_compressed(CompressionEncoding::Gzip));
        tokio::spawn(router.serve_with_incoming(TcpIncoming::from(listener)));
        collector
    }

    pub fn variables(&self) -> Vec<(&'static str, String)> {
        vec![("OTEL_EXPORTER_OTLP_ENDPOINT", self.url.clone()), ("OTEL_BSP_SCHEDULE_DELAY", "50".to_owned())]
    }

    pub fn spans(&self) -> Vec<Span> {
        self.received.lock().spans.clone()
    }

    pub fn of(&self, trace: &str) -> Vec<Span> {
        self.spans().into_iter().filter(|span| span.trace == trace).collect()
    }

    /// Draws the spans of a trace that have arrived, for a person to read.
    pub fn tree(&self, trace: &str) -> String {
        fn under(parent: &str, spans: &[Span], indent: &str) -> String {
            let draw = |span: &Span| {
                let (name, service) = (format!("{indent}{}", span.name), &span.attributes["service.name"]);
                let milliseconds = (span.nanos.end - span.nanos.start) / 1_000_000;
                format!("{name:70} {service:20} {milliseconds} ms\n")
                    + &under(&span.id, spans, &format!("{indent}  "))
            };
            spans.iter().filter(|span| span.parent == parent).map(draw).collect()
        }
        let mut spans = self.of(trace);
        spans.sort_by_key(|span| span.nanos.start);
        under(super::CALLER, &spans, "")
    }

    /// Returns every byte that was sent, whatever field it was in.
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

    /// Returns the name of each span from the caller's child down to this one.
    pub async fn path_to(&self, mut span: Span) -> Vec<String> {
        let mut path = Vec::new();
        loop {
            path.insert(0, span.name.clone());
            if span.parent == super::CALLER {
                return path;
            }
            span =
                self.find(&span.trace, &format!("the parent of {path:?}"), |it| it.id == span.parent).await;
        }
    }
}

pub fn assert_has(span: &Span, attributes: Value) {
    for (key, value) in attributes.as_object().unwrap() {
        assert_eq!(&span.attributes[key], value, "{key} of {span:#?}");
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
        nanos: span.start_time_unix_nano..span.end_time_unix_nano,
        links: span
            .links
            .iter()
            .map(|it| format!("{}-{}", hex::encode(&it.trace_id), hex::encode(&it.span_id)))
            .collect(),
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
