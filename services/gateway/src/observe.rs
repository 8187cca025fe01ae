//! A request's span and metrics. They name its route and never its path, which may hold a callback's token.

use axum::{
    extract::{MatchedPath, Request},
    middleware::Next,
    response::Response,
};
use everturn_base::TraceContext;
use everturn_telemetry::{continue_trace, record_error};
use metrics::{counter, histogram};
use tokio::time::Instant;
use tracing::{Instrument, field::Empty};

const REQUESTS: &str = "everturn_http_requests_total";
/// A client may invent others, and labels must stay few.
const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];
const CLASSES: [&str; 4] = ["2xx", "3xx", "4xx", "5xx"];

/// So that the first error shows as an increase.
pub(crate) fn declare() {
    CLASSES.into_iter().for_each(|class| counter!(REQUESTS, "status" => class).increment(0));
}

/// Continues the caller's trace, so that the commits of this request carry it.
pub(crate) async fn traced(request: Request, next: Next) -> Response {
    let headers = request.headers();
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).map(str::to_owned);
    let parent = header("traceparent").map(|traceparent| TraceContext {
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
    );
    let (span, began) = (continue_trace(span, parent.as_ref()), Instant::now());
    let response = next.run(request).instrument(span.clone()).await;

    let status = response.status();
    span.record("http.response.status_code", i64::from(status.as_u16()));
    if status.is_server_error() {
        record_error(&span, status.as_str());
    }
    let class = CLASSES[usize::from(status.as_u16() / 100).clamp(2, 5) - 2];
    counter!(REQUESTS, "status" => class).increment(1);
    histogram!("everturn_http_request_duration_seconds", "method" => method, "route" => route)
        .record(began.elapsed());
    response
}
