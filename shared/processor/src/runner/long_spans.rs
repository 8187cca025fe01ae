//! Sends the spans that reach from one event to a later one, such as a turn's, each once.
//!
//! Hooks run again after a takeover, so the runner must know whether an earlier owner has sent a span. For an event
//! that the processor wrote, the actor that wrote it sends the span, which costs nothing. For any other event, the actor
//! first records beside the stream's checkpoints how far spans have been sent.

use everturn_base::{Author, Offset, Recorded, StoredEvent, TraceContext};
use everturn_telemetry::{Placement, derive_trace, is_exporting, is_sampled};

use super::{Actor, actor::Halt, fold::Fold};
use crate::{Consumed, Processor, Spans, spans::EndedSpan};

const MARK_VERSION: u32 = 1;
/// A read of the mark is tried this often.
const MARK_READS: usize = 3;

#[derive(Default)]
pub(super) struct LongSpans {
    /// This is the offset of the first event that this actor appended. The processor's later ones are its own too.
    pub first_written: Option<u64>,
    /// A fold that begins again must not observe the events up to this one a second time.
    observed_through: Offset,
    /// This is the stored mark, once it has been read.
    sent_through: Option<u64>,
}

impl<P: Processor> Actor<P> {
    /// Returns the trace of what follows from an event: the span that it begins, or else the one that it is part of.
    pub(super) fn trace_following(
        &self,
        stored: &StoredEvent,
        recorded: Option<&Recorded<Consumed<P>>>,
    ) -> Option<TraceContext> {
        if is_exporting() && recorded.is_some_and(|recorded| self.processor.begins_span(&recorded.event)) {
            self.span_begun_by(stored)
        } else {
            stored.trace.clone()
        }
    }

    /// Works like [`Actor::trace_following`], for the event at an offset.
    pub(super) async fn trace_after(&mut self, offset: u64) -> Result<Option<TraceContext>, Halt> {
        let Some(stored) = self.context.stream.event_at(offset).await? else { return Ok(None) };
        let recorded = if is_exporting() { Recorded::decode(&stored).and_then(Result::ok) } else { None };
        Ok(self.trace_following(&stored, recorded.as_ref()))
    }

    fn span_begun_by(&self, event: &StoredEvent) -> Option<TraceContext> {
        let seed = format!("{}#{}@{}", self.context.stream.id(), event.offset, event.time.as_micros());
        derive_trace(event.trace.as_ref(), &seed)
    }

    /// Shows an event to the processor's `observe`, unless it is history. Returns the spans that it ends.
    pub(super) fn observe(
        &mut self,
        fold: &Fold<P>,
        stored: &StoredEvent,
        recorded: &Recorded<Consumed<P>>,
    ) -> Vec<EndedSpan> {
        let is_news = if is_own::<P>(stored) {
            self.long_spans.first_written.is_some_and(|first| stored.offset >= first)
        } else {
            stored.position() > self.progress.position
                && !self.context.mailbox.is_leaving()
                && !stored.lineage.is_imported
                && stored.lineage.written_in() == self.context.stream.journal().layout().era
        };
        if !is_news || !fold.is_born || stored.position() <= self.long_spans.observed_through {
            return Vec::new();
        }
        self.long_spans.observed_through = stored.position();
        let mut spans = Spans::new(self.context.stream.id());
        self.processor.observe(&fold.folded.state, recorded, &mut spans);
        spans.ended
    }

    /// Sends the spans that an event has ended. One that cannot be read is lost, because tracing must stop no work.
    pub(super) async fn send_spans(&mut self, spans: Vec<EndedSpan>, last: &StoredEvent, incarnation: u64) {
        let is_own = is_own::<P>(last);
        // An event's time is from before its append, whose own span should lie within these.
        let ended = if is_own { self.context.host().now() } else { last.time };
        let mut placed = Vec::new();
        for EndedSpan { span, began, link, has_children } in spans {
            let Ok(Some(first)) = self.context.stream.event_at(began).await else { continue };
            let own = if has_children { self.span_begun_by(&first) } else { None };
            if first.lineage.is_imported || !own.as_ref().or(first.trace.as_ref()).is_some_and(is_sampled) {
                continue;
            }
            let link = match link {
                Some(offset) => self.trace_after(offset).await.ok().flatten(),
                None => None,
            };
            placed
                .push((span, Placement { own, parent: first.trace.clone(), link, began: first.time, ended }));
        }
        if !placed.is_empty() && (is_own || self.claim(last.offset, incarnation).await) {
            for (span, placement) in placed {
                span.send(placement);
            }
        }
    }

    /// Returns whether no owner is known to have sent the spans that end at this offset, and records that this one does.
    /// If the broker fails just now, the spans are sent: a rare copy does less harm than a trace with no turn.
    async fn claim(&mut self, offset: u64, incarnation: u64) -> bool {
        let stream = self.context.stream.clone();
        let name = format!("{}/{}/spans", self.context.table.domain.name, P::NAME);
        for _ in 0..MARK_READS {
            if self.long_spans.sent_through.is_none() {
                let mark = stream.load_checkpoint::<u64>(&name, MARK_VERSION).await;
                self.long_spans.sent_through = mark.ok().map(Option::unwrap_or_default);
            }
        }
        if self.long_spans.sent_through >= Some(offset) {
            return false;
        }
        self.context.fence.lease.held().await;
        self.long_spans.sent_through = Some(offset);
        if let Err(error) = stream.save_checkpoint(&name, MARK_VERSION, incarnation, &offset).await {
            tracing::debug!(stream = %stream.id(), %error, "the mark of sent spans was not saved");
        }
        true
    }
}

fn is_own<P: Processor>(event: &StoredEvent) -> bool {
    matches!(&event.author, Author::Processor(name) if name == P::NAME)
}
