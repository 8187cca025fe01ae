//! Chooses the trace of what a hook appends, and makes the span of the delivery that led to it.
//!
//! An event stores the context of the work that it is part of, such as a turn, and not that of the delivery which
//! appended it. So all the steps of that work lie side by side, and a killed process leaves no span without its parent.
//! It also means that a delivery's span can wait until the delivery is known to have done something.

use everturn_base::{Offset, StoredEvent, Timestamp, TraceContext};
use everturn_journal::{NewEvent, Outcome};
use everturn_telemetry::{PastSpan, Placement, derive_trace, is_exporting};

use super::{Actor, actor::Halt, fold::FRESH};
use crate::{Processor, plan::PlanOutput};

/// A span lists this many of the events that its delivery appended.
const MOST_LISTED: usize = 8;

#[derive(Default)]
pub(super) struct Deliveries {
    /// This is the trace of what follows from the last folded event.
    pub trace: Option<TraceContext>,
    /// The hook has put its effects in the trace of the event at this offset instead.
    pub traced_under: Option<u64>,
    /// This is the last event that this pass has taken in for the processor. It is kept only if spans are exported.
    latest: Option<(String, Offset)>,
    /// This is when the work that no span covers yet began.
    began: Timestamp,
}

impl Deliveries {
    pub fn begin_pass(&mut self, now: Timestamp) {
        (self.latest, self.began) = (None, now);
    }

    pub fn note(&mut self, event: &StoredEvent) {
        if is_exporting() {
            self.latest = Some((event.event_type.clone(), event.position()));
        }
    }
}

/// The appends of one decision, or of one event's effects.
pub(super) struct Delivery {
    pub trace: Option<TraceContext>,
    /// Its cause had no trace, so its span begins one.
    is_root: bool,
    /// The types of the events that it has stored.
    stored: Vec<String>,
}

impl Delivery {
    /// Returns the types of events that are about to be appended, if a span may need them.
    pub fn types_of(events: &[NewEvent]) -> Vec<String> {
        let listed = if is_exporting() { MOST_LISTED } else { 0 };
        events.iter().take(listed).map(|event| event.event_type.clone()).collect()
    }

    pub fn note(&mut self, types: Vec<String>, outcome: &Outcome) {
        if matches!(outcome, Outcome::Committed(_)) && self.stored.len() < MOST_LISTED {
            self.stored.extend(types);
        }
    }
}

impl<P: Processor> Actor<P> {
    /// Begins the delivery for the effects of the last folded event.
    pub(super) async fn delivery_for_effects(&mut self, head: Offset) -> Result<Delivery, Halt> {
        let trace = match self.deliveries.traced_under.filter(|_| is_exporting()) {
            Some(offset) => self.trace_after(offset).await?,
            None => self.deliveries.trace.clone(),
        };
        Ok(self.delivery_in(trace, head))
    }

    /// Begins the delivery for a decision. `of_request` is the trace of the first request that it moves on.
    pub(super) async fn delivery_for_decision(
        &mut self,
        planned: &PlanOutput,
        of_request: Option<TraceContext>,
        head: Offset,
    ) -> Result<Delivery, Halt> {
        let cause = planned.cause.map(Offset::get).or(planned.settles.filter(|_| is_exporting()));
        // Otherwise every firing of a schedule would join the trace in which the schedule was made.
        let is_new_work = planned.elapsed_timer.is_some()
            && self.context.host().now().since(self.observations.latest_event_at) >= FRESH;
        let trace = match cause {
            Some(offset) => self.trace_after(offset).await?,
            None => of_request.or_else(|| self.deliveries.trace.clone().filter(|_| !is_new_work)),
        };
        Ok(self.delivery_in(trace, head))
    }

    fn delivery_in(&self, trace: Option<TraceContext>, head: Offset) -> Delivery {
        let (stream, is_root) = (self.context.stream.id(), trace.is_none());
        let seed = || format!("{}@{stream}#{head}@{}", P::NAME, self.deliveries.began.as_micros());
        Delivery { trace: trace.or_else(|| derive_trace(None, &seed())), is_root, stored: Vec::new() }
    }

    /// Sends a delivery's span, unless it stored nothing. So a hook that runs again for an event adds no span.
    pub(super) fn end_delivery(&mut self, Delivery { trace, is_root, stored }: Delivery) {
        if stored.is_empty() {
            return;
        }
        let (stream, now) = (self.context.stream.id(), self.context.host().now());
        let name = match &self.deliveries.latest {
            Some((event_type, _)) => format!("deliver {event_type} to {}", P::NAME),
            None => format!("wake {}", P::NAME),
        };
        let (own, parent) = if is_root { (trace, None) } else { (None, trace) };
        let began = std::mem::replace(&mut self.deliveries.began, now);
        PastSpan::consumer(name)
            .with("messaging.system", "nats")
            .with("messaging.operation.name", "deliver")
            .with("messaging.operation.type", "process")
            .with("messaging.destination.name", stream.to_string())
            .with("messaging.destination.template", stream.kind().to_owned())
            .with("messaging.consumer.group.name", P::NAME)
            .with_some("messaging.message.id", self.deliveries.latest.as_ref().map(|(_, at)| at.to_string()))
            .with("everturn.project", stream.project().to_owned())
            .with("everturn.event_types", stored.join(","))
            .with("everturn.epoch", self.context.fence.epoch.revision.cast_signed())
            .send(Placement { own, parent, link: None, began, ended: now });
    }
}
