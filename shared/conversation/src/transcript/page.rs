//! Reads a page of a transcript, from either end. It reads the page's own events, and the rest of the turns that cross
//! its edges.

use std::{collections::VecDeque, ops::Range, sync::Arc};

use everturn_base::{StoredEvent, limits};
use everturn_contracts::turns::OpenTurns;
use everturn_journal::{Result, Stream};

use super::{
    Item, Position,
    item::{Key, key_at, offset_of},
    projection::{Projection, origin_of},
};
use crate::output::{FIRST_READ, MOST_SCANNED, live_text};

/// A plain turn has four events, and gives two items.
const EVENTS_PER_ITEM: u64 = 2;

#[derive(Clone, Copy)]
pub struct Paging {
    /// The `next` of the previous page.
    pub cursor: Option<u64>,
    pub limit: usize,
    /// The first page is the newest, and each next one is earlier.
    pub is_backward: bool,
    /// The messages with the policy `context` are wanted too.
    pub has_context: bool,
}

pub struct Page {
    /// The items, oldest first.
    pub items: Vec<Item>,
    pub next: Option<u64>,
    /// Following from here misses no change to the transcript.
    pub position: Position,
}

pub async fn page(stream: &Stream, paging: Paging) -> Result<Page> {
    stream.refresh().await?;
    let now = stream.view::<OpenTurns>("open-turns").await?;
    let mut page = Page { items: Vec::new(), next: None, position: Position::new(now.offset, &now.state) };
    let mut left = key_at(now.incarnation + 1)..key_at(now.offset + 1);
    match paging.cursor {
        Some(cursor) if paging.is_backward => left.end = left.end.min(cursor),
        Some(cursor) => left.start = left.start.max(cursor),
        None => {}
    }
    let (mut bytes, mut scanned) = (0, 0);
    while !left.is_empty() && page.next.is_none() {
        if scanned > MOST_SCANNED {
            page.next = Some(if paging.is_backward { left.end } else { left.start });
            break;
        }
        // Where items are sparse, the windows grow, so that a long turn is folded only a few times.
        let size = (EVENTS_PER_ITEM * paging.limit as u64 + FIRST_READ as u64).max(scanned);
        let window = Window::read(stream, &left, size, paging.is_backward).await?;
        let mut items = window.items(stream, now.offset).await?;
        scanned += window.events.len() as u64;
        if paging.is_backward {
            left.end = window.keys.start;
            items.reverse();
        } else {
            left.start = window.keys.end;
        }
        for (key, item) in items.into_iter().filter(|(_, item)| paging.has_context || !item.is_context) {
            if page.items.len() == paging.limit || bytes > limits::PAGE_BYTES {
                page.next = Some(key + u64::from(paging.is_backward));
                break;
            }
            bytes += item.bytes();
            page.items.push(item);
        }
    }
    if paging.is_backward {
        page.items.reverse();
    }
    Ok(page)
}

/// Consecutive events, and the keys of the items that may begin in them.
struct Window {
    events: VecDeque<Arc<StoredEvent>>,
    keys: Range<Key>,
}

impl Window {
    /// Reads up to `size` events at one end of `left`, which is not empty. It keeps fewer if they are large.
    async fn read(stream: &Stream, left: &Range<Key>, size: u64, is_backward: bool) -> Result<Self> {
        let (mut first, mut last) = (offset_of(left.start), offset_of(left.end - 1));
        if is_backward {
            first = first.max((last + 1).saturating_sub(size));
        } else {
            last = last.min(first + size - 1);
        }
        let (mut events, mut bytes, mut position) = (VecDeque::<Arc<StoredEvent>>::new(), 0, first - 1);
        while position < last {
            for event in next_events(stream, &mut position, last).await? {
                if event.offset > last {
                    break;
                }
                bytes += event.payload.json().len();
                if !is_backward && bytes > limits::PAGE_BYTES {
                    last = event.offset;
                }
                events.push_back(event);
                while is_backward
                    && bytes > limits::PAGE_BYTES
                    && events.len() > 1
                    && let Some(oldest) = events.pop_front()
                {
                    (first, bytes) = (oldest.offset + 1, bytes - oldest.payload.json().len());
                }
            }
        }
        Ok(Self { events, keys: key_at(first).max(left.start)..key_at(last + 1).min(left.end) })
    }

    /// Returns its items as they were at the offset `head`, with their live text.
    async fn items(&self, stream: &Stream, head: u64) -> Result<Vec<(Key, Item)>> {
        let (first, last) = (offset_of(self.keys.start), offset_of(self.keys.end - 1));
        let mut projection = Projection::new(stream, self.keys.clone());
        let origin = origin_of(stream, first, &self.events).await?;
        let mut position = origin.saturating_sub(1);
        while position + 1 < first {
            for event in next_events(stream, &mut position, first - 1).await? {
                projection.apply(&event).await?;
            }
        }
        for event in &self.events {
            projection.apply(event).await?;
        }
        position = last;
        while position < head && projection.open().next().is_some() {
            let until = head.min(position + (position - last).max(FIRST_READ as u64));
            for event in next_events(stream, &mut position, until).await? {
                projection.apply(&event).await?;
            }
        }
        let mut items = projection.take();
        for (key, item) in &mut items {
            let attempt = projection.open().find(|(open, ..)| open == key).and_then(|(.., attempt)| attempt);
            if let Some(attempt) = attempt {
                item.add_step(&live_text(stream, attempt).await);
            }
        }
        items.retain(|(_, item)| !item.is_empty());
        Ok(items)
    }
}

/// Makes one read of the events after `position`, none of them later than `last`, and moves `position` past them.
pub(super) async fn next_events(
    stream: &Stream,
    position: &mut u64,
    last: u64,
) -> Result<Vec<Arc<StoredEvent>>> {
    let mut events = stream.read(*position, ((last - *position) as usize).min(limits::PAGE_ITEMS)).await?;
    events.retain(|event| event.offset <= last);
    *position = events.last().map_or(last, |event| event.offset);
    Ok(events)
}
