//! Carrying trace context through commits, and filling spans in.

use std::collections::HashMap;

use everturn_base::TraceContext;
use opentelemetry::{
    Array, Context, Value,
    propagation::TextMapPropagator,
    trace::{Status, TraceContextExt},
};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// The context of the span that is running.
pub fn current_trace() -> Option<TraceContext> {
    let span = Context::map_current(|context| context.span().span_context().clone());
    span.is_valid().then(|| TraceContext {
        traceparent: format!("00-{}-{}-{:02x}", span.trace_id(), span.span_id(), span.trace_flags()),
        tracestate: span.trace_state().header(),
    })
}

/// Makes a span that has not been entered yet a child of `parent`. A malformed parent is ignored.
pub fn continue_trace(span: Span, parent: Option<&TraceContext>) -> Span {
    if let Some(TraceContext { traceparent, tracestate }) = parent.cloned() {
        let carrier =
            HashMap::from([("traceparent".to_owned(), traceparent), ("tracestate".to_owned(), tracestate)]);
        let _untraced = span.set_parent(TraceContextPropagator::new().extract(&carrier));
    }
    span
}

/// Marks a span as failed. It takes a code and no message, since a message may quote a vendor or a user.
pub fn record_error(span: &Span, code: &str) {
    span.set_attribute("error.type", code.to_owned());
    span.set_status(Status::error(""));
}

/// The one way for what a user, a model or a tool wrote to enter a span. It is off by default.
pub fn record_content(span: &Span, key: &'static str, content: impl FnOnce() -> String) {
    if crate::captures_content() {
        span.set_attribute(key, content());
    }
}

/// A field of `tracing` cannot hold a list.
pub fn record_list(span: &Span, key: &'static str, items: &[&'static str]) {
    span.set_attribute(key, Value::Array(Array::String(items.iter().map(|item| (*item).into()).collect())));
}
