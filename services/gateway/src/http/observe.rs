//! A request's span and metrics. They name its route and never its path, which may hold a callback's token.

use axum::{
    extract::{MatchedPath, Request},
    middleware::Next,
    response::Response,
};
use everturn_base::TraceContext;
use everturn_telemetry::{Metric, MetricList, continue_trace, link_trace, record_error};
use metrics::{counter, histogram};
use tokio::time::Instant;
use tracing::{Instrument, Span, field::Empty};

use crate::http::{root_token, wrong_tokens};

const REQUESTS: &str = "everturn_http_requests_total";
const DURATION: &str = "everturn_http_request_duration_seconds";
/// The methods that get their own label in metrics. A client may invent others, and labels must stay few.
const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
const CLASSES: [&str; 4] = ["2xx", "3xx", "4xx", "5xx"];

const METRICS: &[Metric] = &[
    Metric::counter(REQUESTS, "Requests that the gateway answered"),
    Metric::histogram(DURATION, "From a request to the head of its response"),
];
everturn_descriptor::submit!(MetricList(METRICS));

/// Reports each class as zero, so that the first error shows as an increase.
pub(crate) fn declare() {
    CLASSES.into_iter().for_each(|class| counter!(REQUESTS, "status" => class).increment(0));
    root_token::declare();
    wrong_tokens::declare();
}

/// A request's span, which has not been entered yet. Its place depends on who the caller turns out to be.
#[derive(Clone)]
struct Unplaced {
    span: Span,
    callers: Option<TraceContext>,
}

/// Returns the span in which a request's handler must run, so that its commits carry the trace.
///
/// Only a trusted caller's trace is continued. Any other caller could switch sampling on or off, by its flags or by its
/// choice of id, and put spans into other people's traces. Its request begins a new trace, which links to its own.
pub(crate) fn place(request: &mut Request, is_trusted: bool) -> Span {
    let Some(Unplaced { span, callers }) = request.extensions_mut().remove() else { return Span::none() };
    if is_trusted {
        return continue_trace(span, callers.as_ref());
    }
    link_trace(&span, callers.map(|it| TraceContext { tracestate: String::new(), ..it }).as_ref());
    span
}

/// Runs a route that takes no bearer token in its span.
pub(crate) async fn untrusted(mut request: Request, next: Next) -> Response {
    let span = place(&mut request, false);
    next.run(request).instrument(span).await
}

/// Makes a request's span, and counts its response.
pub(crate) async fn traced(mut request: Request, next: Next) -> Response {
    let headers = request.headers();
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).map(str::to_owned);
    let callers = header("traceparent").map(|traceparent| TraceContext {
        traceparent,
        tracestate: header("tracestate").filter(|state| state.len() <= 512).unwrap_or_default(),
    });
    let method = METHODS.into_iter().find(|known| *known == request.method()).unwrap_or("_OTHER");
    let route = request.extensions().get::<MatchedPath>().map_or("", MatchedPath::as_str).to_owned();
    let span = tracing::info_span!(
        parent: None,
        "request",
        otel.name = format!("{method} {route}").trim_end(),
        otel.kind = "server",
        http.request.method = method,
        http.route = route,
        http.response.status_code = Empty,
        everturn.project = Empty,
    );
    let began = Instant::now();
    request.extensions_mut().insert(Unplaced { span: span.clone(), callers });
    let response = next.run(request).await;

    let status = response.status();
    span.record("http.response.status_code", i64::from(status.as_u16()));
    if status.is_server_error() {
        record_error(&span, status.as_str());
    }
    let class = CLASSES[usize::from(status.as_u16() / 100).clamp(2, 5) - 2];
    counter!(REQUESTS, "status" => class).increment(1);
    histogram!(DURATION, "method" => method, "route" => route).record(began.elapsed());
    response
}
