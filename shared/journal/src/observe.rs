//! Records the span and the metrics of an append.

use std::sync::Arc;

use everturn_base::{Author, StoredEvent};
use everturn_telemetry::{is_exporting, record_error};
use metrics::{Counter, Histogram, counter, histogram};
use serde::{Deserialize, de::IgnoredAny};
use tokio::time::Instant;
use tracing::{Span, field::Empty};

use crate::{Append, Error, Journal, Outcome, Result, Stream};

/// Holds the metrics of one domain's writes.
pub struct Meters {
    append_duration: Histogram,
    commits: Counter,
    fenced: Counter,
    uncertain: Counter,
}

impl Meters {
    /// Registers the metrics, so that each is reported as zero before its first use.
    pub fn new(domain: &str) -> Self {
        let labels = [("domain", domain.to_owned())];
        counter!("everturn_events_skipped_total").increment(0);
        Self {
            append_duration: histogram!("everturn_append_duration_seconds", &labels),
            commits: counter!("everturn_commits_total", &labels),
            fenced: counter!("everturn_fenced_writes_total", &labels),
            uncertain: counter!("everturn_uncertain_outcomes_total", &labels),
        }
    }
}

impl Journal {
    pub fn measure_with(&self, meters: Meters) {
        self.0.meters.get_or_init(|| meters);
    }

    /// Counts a commit in the metrics. Only the writer whose commit landed counts its events, so a settlement
    /// counts once.
    pub(crate) fn count_commit(&self, events: &[Arc<StoredEvent>]) {
        let Some(meters) = self.0.meters.get() else { return };
        meters.commits.increment(1);
        meters.uncertain.increment(events.iter().filter(|event| is_uncertain(event)).count() as u64);
    }
}

fn is_uncertain(event: &StoredEvent) -> bool {
    #[derive(Deserialize)]
    struct Settled {
        outcome: Ending,
    }
    #[derive(Deserialize)]
    struct Ending {
        uncertain: Option<IgnoredAny>,
    }
    event.author != Author::Client
        && event.event_type.ends_with("-settled")
        && event.payload.decode().is_ok_and(|Settled { outcome }| outcome.uncertain.is_some())
}

/// An append that waits for its verdict.
pub(crate) struct Sending<'a> {
    journal: &'a Journal,
    span: Span,
    began: Instant,
}

impl<'a> Sending<'a> {
    /// Only an append that is made within a span gets one. A hook's appends are part of its delivery's span.
    pub fn begin(stream: &'a Stream, append: &Append) -> Self {
        let mut span = Span::none();
        if is_exporting() && append.trace.is_some() && !Span::current().is_none() {
            let id = stream.id();
            let types: Vec<_> = append.events.iter().take(8).map(|event| event.event_type.as_str()).collect();
            span = tracing::info_span!(
                "send",
                otel.name = format!("send {}", append.events.last().map_or("", |event| event.event_type.as_str())),
                otel.kind = "producer",
                messaging.system = "nats",
                messaging.operation.name = "send",
                "messaging.operation.type" = "send",
                messaging.destination.name = %id,
                messaging.destination.template = id.kind(),
                messaging.message.id = Empty,
                everturn.project = id.project(),
                everturn.event_types = types.join(","),
                everturn.outcome = Empty,
            );
        }
        Self { journal: stream.journal(), span, began: Instant::now() }
    }

    pub fn end(self, verdict: &Result<Outcome>) {
        match verdict {
            Ok(outcome) => self.record(outcome),
            Err(Error::Unavailable(_)) => record_error(&self.span, "broker_unavailable"),
            Err(Error::Full | Error::OverLimit(_)) => record_error(&self.span, "storage_full"),
            Err(_) => record_error(&self.span, "journal_unusable"),
        }
    }

    fn record(&self, outcome: &Outcome) {
        if let (Outcome::Fenced, Some(meters)) = (outcome, self.journal.0.meters.get()) {
            meters.fenced.increment(1);
        }
        let (name, offset) = match outcome {
            Outcome::Committed(offsets) => ("committed", offsets.first()),
            Outcome::Duplicate(offsets) => ("duplicate", offsets.first()),
            Outcome::Conflict { .. } => ("conflict", None),
            Outcome::Moved { .. } => ("moved", None),
            Outcome::Removed => ("removed", None),
            Outcome::Fenced => ("fenced", None),
        };
        self.span.record("everturn.outcome", name);
        self.span.record("messaging.message.id", offset.map(tracing::field::display));
    }
}

/// An append that its caller gave up on is timed too: those are the slowest.
impl Drop for Sending<'_> {
    fn drop(&mut self) {
        // A span ends when it was last left.
        self.span.in_scope(|| ());
        if let Some(meters) = self.journal.0.meters.get() {
            meters.append_duration.record(self.began.elapsed());
        }
    }
}
