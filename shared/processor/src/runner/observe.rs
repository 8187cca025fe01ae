//! Makes the spans of attempts, and gathers what an actor reports for the gauges.

use std::collections::BTreeSet;

use everturn_base::Timestamp;
use everturn_fleet::{Due, OpenCount};
use everturn_telemetry::{continue_trace, record_error};
use tracing::Span;

use super::{Actor, ActorContext};
use crate::{
    Processor,
    obligations::{Ending, Ledger, Open},
};

/// What an actor keeps for its gauges.
#[derive(Default)]
pub(super) struct Observations {
    pub latest_event_at: Timestamp,
    /// These are the open obligations as of the last decision.
    pub open: OpenCount,
}

impl Observations {
    pub fn new(due: Option<&Due>) -> Self {
        Self { open: due.map(|due| due.open).unwrap_or_default(), ..Self::default() }
    }
}

impl<P: Processor> Actor<P> {
    pub(super) fn count_open(&self, ledger: &Ledger, held: &BTreeSet<u64>) -> OpenCount {
        let is_held = |id: &u64| held.contains(id) && self.attempts.output_of(*id).is_none();
        let wanted = ledger.0.iter().filter(|(id, open)| open.deferred_until.is_none() && !is_held(id));
        // One that has not started may have been held until the latest event, such as an approval.
        let since = |open: &Open| {
            open.first_started_at.unwrap_or(open.requested_at.max(self.observations.latest_event_at))
        };
        OpenCount { count: ledger.0.len(), since: wanted.map(|(_, open)| since(open)).min() }
    }
}

/// Returns an attempt's span. It lies in the request's trace, and so does an attempt after a takeover.
pub(super) fn attempt_span(context: &ActorContext, id: u64, open: &Open) -> Span {
    let span = tracing::info_span!(
        parent: None,
        "attempt",
        otel.name = format!("attempt {}", open.request_type.trim_end_matches("-requested")),
        everturn.project = context.stream.id().project(),
        everturn.stream = %context.stream.id(),
        everturn.request = id.cast_signed(),
        everturn.attempt = i64::from(open.attempt),
        everturn.epoch = context.fence.epoch.revision.cast_signed(),
    );
    continue_trace(span, open.trace.as_ref())
}

/// Records a failure in the current span, which must be the attempt's.
pub(super) fn record_ending(ending: &Ending) {
    let code = match ending {
        Ending::Succeeded(_) | Ending::Deferred(_) => return,
        Ending::Failed(fault) | Ending::Uncertain(fault) | Ending::Retry { fault, .. } => &fault.code,
        Ending::Panicked => "panic",
    };
    record_error(&Span::current(), code);
}
