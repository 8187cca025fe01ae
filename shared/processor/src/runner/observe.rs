//! An actor's spans, and what it reports for the gauges.

use std::collections::{BTreeSet, VecDeque};

use everturn_base::{Author, EventSet, StoredEvent, TraceContext};
use everturn_fleet::Tally;
use everturn_telemetry::{continue_trace, is_exporting, record_error};
use tracing::Span;

use super::{Actor, Seat};
use crate::{
    Consumed, Processor,
    obligations::{Ending, Ledger, Open},
};

const MOST_OPEN_DELIVERIES: usize = 64;

/// The spans of the commits that this pass has taken in, by the context that each carried.
#[derive(Default)]
pub(super) struct Deliveries(VecDeque<(TraceContext, Span)>);

impl Deliveries {
    fn find(&self, trace: &TraceContext) -> Option<&Span> {
        self.0.iter().find(|(carried, _)| carried == trace).map(|(_, span)| span)
    }

    pub fn end(&mut self) {
        // A span ends when it was last left.
        self.0.drain(..).for_each(|(_, span)| span.in_scope(|| ()));
    }
}

impl<P: Processor> Actor<P> {
    /// Gives another writer's commit a span, whether or not it leads to anything.
    pub(super) fn note_delivery(&mut self, event: &StoredEvent) {
        let Some(trace) = event.trace.as_ref().filter(|_| is_exporting()) else { return };
        let is_own = matches!(&event.author, Author::Processor(name) if name == P::NAME);
        let is_wanted =
            Consumed::<P>::contains(&event.event_type) || self.kinds.find(&event.event_type).is_some();
        if is_own || !is_wanted || self.deliveries.find(trace).is_some() {
            return;
        }
        if self.deliveries.0.len() == MOST_OPEN_DELIVERIES {
            self.deliveries.0.pop_front();
        }
        self.deliveries.0.push_back((trace.clone(), self.processing(Some(trace))));
    }

    /// The span for work that follows from a commit: that of its delivery, if this pass took it in.
    pub(super) fn processing(&self, trace: Option<&TraceContext>) -> Span {
        if let Some(span) = trace.and_then(|trace| self.deliveries.find(trace)) {
            return span.clone();
        }
        let stream = self.seat.stream.id();
        let span = tracing::info_span!(
            parent: None,
            "process",
            otel.name = format!("process {}", stream.kind()),
            otel.kind = "consumer",
            messaging.system = "nats",
            messaging.operation.name = "process",
            "messaging.operation.type" = "process",
            messaging.destination.name = %stream,
            messaging.destination.template = stream.kind(),
            messaging.consumer.group.name = P::NAME,
            everturn.epoch = self.seat.fence.epoch.revision.cast_signed(),
        );
        continue_trace(span, trace)
    }

    pub(super) fn tally(&self, ledger: &Ledger, held: &BTreeSet<u64>) -> Tally {
        let is_held = |id: &u64| held.contains(id) && self.attempts.output_of(*id).is_none();
        let wanted = ledger.0.iter().filter(|(id, open)| open.deferred_until.is_none() && !is_held(id));
        // One that has not started may have been held until the latest event, such as an approval.
        let since =
            |open: &Open| open.first_started_at.unwrap_or(open.requested_at.max(self.latest_event_at));
        Tally { count: ledger.0.len(), since: wanted.map(|(_, open)| since(open)).min() }
    }
}

/// It lies under the request, so an attempt after a takeover is in the same trace.
pub(super) fn attempt_span(seat: &Seat, id: u64, open: &Open) -> Span {
    let span = tracing::info_span!(
        parent: None,
        "attempt",
        otel.name = format!("attempt {}", open.request_type.trim_end_matches("-requested")),
        everturn.stream = %seat.stream.id(),
        everturn.request = id.cast_signed(),
        everturn.attempt = i64::from(open.attempt),
        everturn.epoch = seat.fence.epoch.revision.cast_signed(),
    );
    continue_trace(span, open.trace.as_ref())
}

/// In the attempt's span.
pub(super) fn record_ending(ending: &Ending) {
    let code = match ending {
        Ending::Succeeded(_) | Ending::Deferred(_) => return,
        Ending::Failed(fault) | Ending::Uncertain(fault) | Ending::Retry { fault, .. } => &fault.code,
        Ending::Panicked => "panic",
    };
    record_error(&Span::current(), code);
}
