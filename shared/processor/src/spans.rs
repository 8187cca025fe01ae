//! Defines the spans that reach from one event of a stream to a later one.

use everturn_base::StreamId;
use everturn_telemetry::{PastSpan, is_exporting};

/// The spans that one event has ended.
pub struct Spans<'a> {
    stream: &'a StreamId,
    pub(crate) ended: Vec<EndedSpan>,
}

pub(crate) struct EndedSpan {
    pub span: PastSpan,
    /// The offset of the event at which it began.
    pub began: u64,
    /// The offset of an event to whose span it links.
    pub link: Option<u64>,
    /// It is the span that its first event [begins](crate::Processor::begins_span).
    pub has_children: bool,
}

impl<'a> Spans<'a> {
    pub(crate) fn new(stream: &'a StreamId) -> Self {
        Self { stream, ended: Vec::new() }
    }

    /// Returns the stream that holds the event.
    pub fn stream(&self) -> &'a StreamId {
        self.stream
    }

    /// Ends the span that the event at the offset `began` [begins](crate::Processor::begins_span).
    pub fn end(&mut self, began: u64, link: Option<u64>, span: impl FnOnce() -> PastSpan) {
        self.ended.extend(is_exporting().then(|| EndedSpan {
            span: span(),
            began,
            link,
            has_children: true,
        }));
    }

    /// Adds a span with nothing under it, which reaches from the event at the offset `began` to this one.
    pub fn add(&mut self, began: u64, link: Option<u64>, span: impl FnOnce() -> PastSpan) {
        self.ended.extend(is_exporting().then(|| EndedSpan {
            span: span(),
            began,
            link,
            has_children: false,
        }));
    }
}
