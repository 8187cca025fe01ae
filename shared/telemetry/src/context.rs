//! Carries trace context through commits, and fills in spans.

use std::collections::HashMap;

use everturn_base::TraceContext;
use opentelemetry::{
    Array, Context, StringValue, Value,
    propagation::TextMapPropagator,
    trace::{SpanContext, Status, TraceContextExt},
};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// Returns the context of the span that is running.
pub fn current_trace() -> Option<TraceContext> {
    Context::map_current(|context| stored(context.span().span_context()))
}

pub(crate) fn stored(span: &SpanContext) -> Option<TraceContext> {
    span.is_valid().then(|| TraceContext {
        traceparent: format!("00-{}-{}-{:02x}", span.trace_id(), span.span_id(), span.trace_flags()),
        tracestate: span.trace_state().header(),
    })
}

/// Returns `None` for a malformed context.
pub(crate) fn parsed(trace: &TraceContext) -> Option<SpanContext> {
    let TraceContext { traceparent, tracestate } = trace.clone();
    let carrier =
        HashMap::from([("traceparent".to_owned(), traceparent), ("tracestate".to_owned(), tracestate)]);
    let context = TraceContextPropagator::new().extract_with_context(&Context::new(), &carrier);
    Some(context.span().span_context().clone()).filter(SpanContext::is_valid)
}

/// Returns whether the spans of this trace are kept.
pub fn is_sampled(trace: &TraceContext) -> bool {
    parsed(trace).is_some_and(|span| span.is_sampled())
}

/// Makes a span that has not been entered yet a child of `parent`. A malformed parent is ignored.
pub fn continue_trace(span: Span, parent: Option<&TraceContext>) -> Span {
    if let Some(parent) = parent.and_then(parsed) {
        let _untraced = span.set_parent(Context::new().with_remote_span_context(parent));
    }
    span
}

/// Has a span point to another, which has no say in its trace or in its sampling.
pub fn link_trace(span: &Span, other: Option<&TraceContext>) {
    if let Some(other) = other.and_then(parsed) {
        span.add_link(other);
    }
}

/// Marks a span as failed. It takes a code and no message, since a message may quote a vendor or a user.
pub fn record_error(span: &Span, code: &str) {
    span.set_attribute("error.type", code.to_owned());
    span.set_status(Status::error(""));
}

/// Records what a user, a model or a tool wrote. Such text enters a span only here, and by default it does
/// not.
pub fn record_content(span: &Span, key: &'static str, content: impl FnOnce() -> String) {
    if crate::captures_content() {
        span.set_attribute(key, content());
    }
}

/// Records a list as an attribute, which a field of `tracing` cannot hold.
pub fn record_list(span: &Span, key: &'static str, items: impl IntoIterator<Item = impl Into<StringValue>>) {
    span.set_attribute(key, Value::Array(Array::String(items.into_iter().map(Into::into).collect())));
}
