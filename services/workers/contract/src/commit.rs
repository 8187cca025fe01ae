//! Decides a commit from a board, and appends it only if the conversation has not moved meanwhile.

use std::sync::Arc;

use everturn_base::{Author, Event, Lineage, Recorded, Reducer, StoredEvent, Timestamp, TraceContext};
use everturn_contracts::work::ATTEMPT;
use everturn_descriptor::api::{Result, store::gateway};
use everturn_journal::{Append, Folded, NewEvent, Outcome as Appended, Stream, stored_text};

use crate::{Board, Written};

/// A commit that is being decided. Each event is folded as it is added, so later rules see the earlier ones' effects.
pub(crate) struct Draft {
    pub board: Arc<Board>,
    pub now: Timestamp,
    /// The offset of the last event, whether it is stored or only added.
    offset: u64,
    events: Vec<NewEvent>,
    author: Author,
}

impl Draft {
    /// Adds an event, and returns the offset that it will have.
    pub fn add<E: Event>(&mut self, event: &E) -> Result<u64> {
        Ok(self.push(NewEvent::new(self.author.clone(), event)?))
    }

    pub fn add_written(&mut self, event: Written) -> Result<u64> {
        match event {
            Written::Released(released) => self.add(&released),
            Written::RunEnded(ended) => self.add(&ended),
            Written::Settled(settled) => Ok(self.push(NewEvent::settlement(gateway(), &settled)?)),
        }
    }

    pub fn add_all(&mut self, written: impl IntoIterator<Item = Written>) -> Result<()> {
        written.into_iter().try_for_each(|event| self.add_written(event).map(drop))
    }

    fn push(&mut self, event: NewEvent) -> u64 {
        self.offset += 1;
        let stored = StoredEvent {
            offset: self.offset,
            time: self.now,
            event_type: event.event_type.clone(),
            payload: event.payload.clone(),
            key: None,
            author: self.author.clone(),
            chain: Vec::new(),
            trace: None,
            lineage: Lineage { era: Lineage::FIRST_ERA, cause_era: Lineage::FIRST_ERA, is_imported: false },
        };
        if let Some(Ok(recorded)) = Recorded::decode(&stored) {
            let _never_skipped = Arc::make_mut(&mut self.board).reduce(&recorded);
        }
        self.events.push(event);
        self.offset
    }
}

pub(crate) async fn view(stream: &Stream) -> Result<Folded<Board>> {
    Ok(stream.view::<Board>("work-board").await?)
}

/// Returns how many of a conversation's signals no wait has taken yet.
pub async fn pending_signals(stream: &Stream) -> Result<usize> {
    Ok(view(stream).await?.state.signals.len())
}

/// Applies a rule to the board, and appends what it adds. The events join the trace `trace`.
///
/// A successful append proves that the board was current, so the usual step costs no read. An answer that writes
/// nothing has no such proof, and is given only from a board that was read afresh.
pub(crate) async fn decide<T>(
    stream: &Stream,
    trace: Option<&TraceContext>,
    rule: impl Fn(&mut Draft) -> Result<T>,
) -> Result<T> {
    decide_as(gateway(), stream, trace, rule).await
}

/// Works like [`decide`], for another author than the gateway.
pub(crate) async fn decide_as<T>(
    author: Author,
    stream: &Stream,
    trace: Option<&TraceContext>,
    rule: impl Fn(&mut Draft) -> Result<T>,
) -> Result<T> {
    let mut is_fresh = false;
    loop {
        let Folded { offset, incarnation, state } = view(stream).await?;
        let mut draft = Draft {
            board: state,
            now: stream.journal().host().now(),
            offset,
            events: Vec::new(),
            author: author.clone(),
        };
        for step in draft.board.cancelled_live_steps() {
            // The text is only a courtesy to the reader, so a failure to read it must not hold up the cancellation.
            let output = stored_text(&stream.live(step, ATTEMPT)).await.unwrap_or_default();
            draft.close_cancelled(step, output)?;
        }
        let answer = rule(&mut draft);
        let Draft { events, .. } = draft;
        if answer.is_err() || events.is_empty() {
            if is_fresh {
                return answer;
            }
        } else {
            let append = Append {
                expect_offset: Some(offset),
                incarnation: Some(incarnation),
                trace: trace.cloned(),
                ..Append::of(events)
            };
            if matches!(stream.append_to_finish(append).await?, Appended::Committed(_)) {
                return answer;
            }
        }
        stream.refresh().await?;
        is_fresh = true;
    }
}
