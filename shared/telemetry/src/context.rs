//! Carrying trace context through commits.

use std::collections::HashMap;

use everturn_base::TraceContext;
use opentelemetry::{propagation::TextMapPropagator, trace::TraceContextExt};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// The context of the span that is running.
pub fn current_trace() -> Option<TraceContext> {
    let context = Span::current().context();
    let span = context.span();
    let span = span.span_context();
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
