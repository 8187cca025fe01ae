//! Spans that are made afterwards, from the journal's times.
//!
//! No process lives through a whole turn, so none can hold its span open. The span's id is derived from what is
//! stored, so its children can name it long before it is sent.

use std::{
    cell::Cell,
    time::{Duration, SystemTime},
};

use everturn_base::{Timestamp, TraceContext};
use opentelemetry::{
    Context, KeyValue, Value,
    trace::{
        Link, Span, SpanBuilder, SpanContext, SpanId, SpanKind, Status, TraceContextExt, TraceFlags, TraceId,
        TraceState, Tracer,
    },
};
use opentelemetry_sdk::trace::{IdGenerator, RandomIdGenerator, SamplingDecision, ShouldSample};
use sha2::{Digest, Sha256};

use crate::{
    INSTALLED,
    context::{parsed, stored},
};

thread_local! {
    /// The SDK takes ids only from its generator, so those of the span that is being built wait here.
    static CHOSEN_IDS: Cell<Option<(TraceId, SpanId)>> = const { Cell::new(None) };
}

/// Gives random ids, except to a [`PastSpan`] that has its own.
#[derive(Debug, Default)]
pub(crate) struct Ids(RandomIdGenerator);

impl IdGenerator for Ids {
    fn new_trace_id(&self) -> TraceId {
        CHOSEN_IDS.get().map_or_else(|| self.0.new_trace_id(), |(trace, _)| trace)
    }

    fn new_span_id(&self) -> SpanId {
        CHOSEN_IDS.get().map_or_else(|| self.0.new_span_id(), |(_, span)| span)
    }
}

/// Returns the context of a span under `parent`, which is the same in every process that gives the same `seed`. With
/// no parent the span begins a trace, and the sampler decides on that.
pub fn derive_trace(parent: Option<&TraceContext>, seed: &str) -> Option<TraceContext> {
    let sampler = &INSTALLED.get()?.settings.sampler;
    let above = parent.map_or("", |parent| parent.traceparent.as_str());
    let digest = Sha256::new().chain_update(above).chain_update(seed).finalize();
    let id = SpanId::from_bytes(*digest.first_chunk()?);
    let (trace, flags, state) = match parent.and_then(parsed) {
        Some(parent) => (parent.trace_id(), parent.trace_flags(), parent.trace_state().clone()),
        None => {
            let trace = TraceId::from_bytes(*digest.last_chunk()?);
            let sampled = sampler.should_sample(None, trace, "", &SpanKind::Internal, &[], &[]);
            let is_sampled = sampled.decision == SamplingDecision::RecordAndSample;
            (trace, TraceFlags::default().with_sampled(is_sampled), TraceState::default())
        }
    };
    stored(&SpanContext::new(trace, id, flags, false, state))
}

/// What a span that has already ended says.
#[must_use]
pub struct PastSpan {
    name: String,
    kind: SpanKind,
    attributes: Vec<KeyValue>,
    is_error: bool,
}

/// Where a [`PastSpan`] lies in its trace, and when it ran.
pub struct Placement {
    /// Its own context, from [`derive_trace`]. A span with no children needs none.
    pub own: Option<TraceContext>,
    pub parent: Option<TraceContext>,
    pub link: Option<TraceContext>,
    pub began: Timestamp,
    pub ended: Timestamp,
}

impl PastSpan {
    pub fn internal(name: String) -> Self {
        Self { name, kind: SpanKind::Internal, attributes: Vec::new(), is_error: false }
    }

    pub fn client(name: String) -> Self {
        Self { kind: SpanKind::Client, ..Self::internal(name) }
    }

    pub fn consumer(name: String) -> Self {
        Self { kind: SpanKind::Consumer, ..Self::internal(name) }
    }

    pub fn with(self, key: &'static str, value: impl Into<Value>) -> Self {
        self.with_some(key, Some(value))
    }

    pub fn with_some(mut self, key: &'static str, value: Option<impl Into<Value>>) -> Self {
        self.attributes.extend(value.map(|value| KeyValue::new(key, value)));
        self
    }

    /// Marks it as failed if there is a code. It takes no message, since that may quote a vendor or a user.
    pub fn with_error(self, code: Option<&str>) -> Self {
        Self { is_error: code.is_some(), ..self.with_some("error.type", code.map(str::to_owned)) }
    }

    pub fn send(self, Placement { own, parent, link, began, ended }: Placement) {
        let Some(installed) = INSTALLED.get() else { return };
        let parent = parent.as_ref().and_then(parsed);
        let parent = parent.map_or_else(Context::new, |it| Context::new().with_remote_span_context(it));
        let builder = SpanBuilder::from_name(self.name)
            .with_kind(self.kind)
            .with_start_time(system_time(began))
            .with_attributes(self.attributes)
            .with_links(Vec::from_iter(link.as_ref().and_then(parsed).map(Link::with_context)));
        CHOSEN_IDS.set(own.as_ref().and_then(parsed).map(|own| (own.trace_id(), own.span_id())));
        let mut span = installed.tracer.build_with_context(builder, &parent);
        CHOSEN_IDS.set(None);
        if self.is_error {
            span.set_status(Status::error(""));
        }
        // The two times may come from the clocks of two machines.
        span.end_with_timestamp(system_time(ended.max(began)));
    }
}

fn system_time(time: Timestamp) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_micros(u64::try_from(time.as_micros()).unwrap_or_default())
}
