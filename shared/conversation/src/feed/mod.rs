//! Presents a stream as rows, with chat and raw events in one order. A reader pages back from the end, and then follows
//! new events.

mod projection;
mod row;

use std::{
    collections::{BTreeMap, VecDeque},
    pin::pin,
};

use everturn_base::{Event, limits, system::Removed};
use everturn_contracts::conversation;
use everturn_journal::{Frame, Result, Stream, memory};
use futures::{
    StreamExt,
    stream::{AbortHandle, SelectAll, abortable},
};

use self::projection::Projection;
pub use self::row::{Asked, Content, Judged, Overlay, PersonReply, Reply, Row, Run, Said, Verdict, Waited};
use crate::{markdown::Growing, output::new_text};

/// A reader keeps the live text and its blocks, and parses the text again beside them.
const OVERLAY_COPIES: usize = 4;

pub struct Page {
    pub rows: Vec<Row>,
    /// The offset of the last event that the rows take into account.
    pub head: u64,
    /// Pass it as `before` for the page of earlier rows.
    pub next: Option<u64>,
}

#[derive(Debug, PartialEq)]
pub enum Update {
    /// The rows that are new or have changed, as of this offset.
    Rows(u64, Vec<Row>),
    Overlay(Overlay),
    /// The stream was removed, so all rows must be discarded. No update follows.
    Removed,
}

fn projection(stream: &Stream, begins: std::ops::Range<u64>) -> Projection {
    Projection::new(begins, stream.id().kind() == conversation::KIND)
}

/// Returns the rows that begin in the last `events` events before an offset. Later events are read only while one of
/// those rows is still open.
pub async fn page(stream: &Stream, before: Option<u64>, events: usize) -> Result<Page> {
    let head = stream.refresh().await?;
    let end = before.unwrap_or(u64::MAX).clamp(head.incarnation + 1, head.offset + 1);
    let mut position = (end - 1).saturating_sub(events as u64).max(head.incarnation);
    let (mut window, mut bytes) = (VecDeque::new(), 0);
    while position + 1 < end {
        let read = stream.read(position, (end - 1 - position) as usize).await?;
        position = read.last().map_or(end - 1, |last| last.offset);
        for event in read {
            bytes += event.payload.json().len();
            window.push_back(event);
            while bytes > limits::PAGE_BYTES && window.len() > 1 {
                bytes -= window.pop_front().map_or(0, |oldest| oldest.payload.json().len());
            }
        }
    }
    let start = window.front().map_or(end, |first| first.offset);
    let mut projection = projection(stream, start..end);
    window.iter().for_each(|event| projection.apply(event));
    while projection.has_open_rows() && position < head.offset {
        let later = stream.read(position, events.min((head.offset - position) as usize)).await?;
        position = later.last().map_or(head.offset, |last| last.offset);
        later.iter().for_each(|event| projection.apply(event));
    }
    Ok(Page {
        rows: projection.take(),
        head: head.offset,
        next: (start > head.incarnation + 1).then_some(start),
    })
}

/// Yields the changes after the offset `seen`, for a reader whose earliest open row is at `open_from`.
pub fn follow(
    stream: &Stream,
    seen: u64,
    open_from: Option<u64>,
) -> impl futures::Stream<Item = Result<Update>> + use<> {
    let stream = stream.clone();
    let start = open_from.map_or(seen, |offset| offset.saturating_sub(1).min(seen));
    async_stream::try_stream! {
        let mut projection = projection(&stream, start + 1..u64::MAX);
        let mut position = start;
        let (mut overlays, mut sources) = (SelectAll::new(), BTreeMap::<_, AbortHandle>::new());
        loop {
            memory::rest();
            let mut news = pin!(stream.wait_past(position));
            loop {
                let overlay = tokio::select! {
                    biased;
                    () = &mut news => break,
                    Some(overlay) = overlays.next() => overlay,
                };
                yield Update::Overlay(overlay);
            }
            for event in stream.read_next(position).await? {
                if event.event_type == Removed::TYPE {
                    yield Update::Removed;
                    return;
                }
                projection.apply(&event);
                position = event.offset;
                if position <= seen {
                    projection.skip();
                }
            }
            if position > seen {
                yield Update::Rows(position, projection.take());
            }
            if position < seen {
                continue;
            }
            let streaming: Vec<_> = projection.streaming().collect();
            sources.extract_if(.., |attempt, _| !streaming.contains(attempt)).for_each(|(_, source)| source.abort());
            if streaming.is_empty() {
                memory::keep(0).await;
            }
            for (offset, attempt) in streaming {
                sources.entry((offset, attempt)).or_insert_with(|| {
                    let (source, handle) = abortable(overlays_of(stream.frames(offset, attempt), offset, attempt).boxed());
                    overlays.push(source);
                    handle
                });
            }
        }
    }
}

fn overlays_of(
    frames: impl futures::Stream<Item = Frame>,
    offset: u64,
    attempt: u32,
) -> impl futures::Stream<Item = Overlay> {
    async_stream::stream! {
        let mut live = Growing::default();
        let mut frames = pin!(frames.ready_chunks(limits::PAGE_ITEMS));
        while let Some(frames) = frames.next().await {
            let before = live.text.len();
            for frame in frames {
                live.text.push_str(new_text(&frame, live.text.len()));
            }
            if live.text.len() > before {
                memory::keep(OVERLAY_COPIES * live.text.len()).await;
                let (kept, markdown) = live.changes();
                yield Overlay { offset, attempt, kept, markdown };
                tokio::time::sleep(live.pause()).await;
            }
        }
    }
}
