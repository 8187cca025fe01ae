"""Continuing a turn's trace in the worker, if OpenTelemetry is installed."""

from contextlib import AbstractContextManager, nullcontext

from ._values import JSON
from ._version import __version__

try:
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    INSTALLED = True
except ImportError:
    INSTALLED = False


def continued_trace(offer: JSON) -> AbstractContextManager[object]:
    if not INSTALLED or not offer.get("traceparent"):
        return nullcontext()
    parent = TraceContextTextMapPropagator().extract({"traceparent": offer["traceparent"]})
    return trace.get_tracer("everturn", __version__).start_as_current_span(
        f"{offer['kind']} {offer['name']}",
        parent,
        trace.SpanKind.CONSUMER,
        {"gen_ai.conversation.id": offer["conversation"]},
    )
