//! Looks up a conversation's turns. Every process gives the same answers.

use std::collections::BTreeMap;

use everturn_base::{Event, Recorded, StoredEvent, limits, system::Removed};
use everturn_contracts::{
    conversation::Message,
    turns::{OpenTurn, OpenTurns, Status, Turn},
};
use everturn_journal::{Result, Stream, memory};

use super::live_text;

/// How many events the first read takes. It is enough for a plain turn, so that looking one up costs one read.
pub(crate) const FIRST_READ: usize = 16;
/// A filtered list ends its page after scanning this many events, and the next page continues from there.
pub(crate) const MOST_SCANNED: u64 = 20_000;

#[derive(Clone)]
pub struct Turns(pub Stream);

pub struct TurnPage {
    pub items: Vec<Turn>,
    /// Pass it as `before` for the next page.
    pub next: Option<u64>,
}

/// One turn, followed from its message on.
pub(crate) struct Tracker {
    id: u64,
    pub position: u64,
    open: OpenTurns,
    ended: Option<Turn>,
}

pub(crate) enum Progress<'a> {
    Open(&'a OpenTurn),
    Ended(&'a Turn),
    /// There is no such message, or its conversation was removed.
    Missing,
}

impl Tracker {
    pub fn new(id: u64) -> Self {
        Self { id, position: id.saturating_sub(1), open: OpenTurns::default(), ended: None }
    }

    pub fn apply(&mut self, event: &StoredEvent) {
        self.position = event.offset;
        if self.ended.is_none() {
            self.ended = advance(&mut self.open, event)
                .into_iter()
                .find(|(id, _)| *id == self.id)
                .map(|(_, turn)| turn);
        }
    }

    /// Returns the bytes of text that it holds.
    pub fn bytes(&self) -> usize {
        self.open.0.values().map(|open| open.turn.text.len()).sum()
    }

    pub fn progress(&self) -> Progress<'_> {
        let open = || self.open.0.get(&self.id).map_or(Progress::Missing, Progress::Open);
        self.ended.as_ref().map_or_else(open, Progress::Ended)
    }
}

/// Applies an event, and returns the turns that it ended. An event that the reducer skips is ignored here, because the
/// agent domain reports it.
fn advance(open: &mut OpenTurns, event: &StoredEvent) -> Vec<(u64, Turn)> {
    if event.event_type == Removed::TYPE {
        open.0.clear();
    }
    Recorded::decode(event).and_then(|event| open.advance(&event.ok()?).ok()).unwrap_or_default()
}

impl Turns {
    /// Folds a turn as far as the stream's known head.
    async fn track(&self, id: u64) -> Result<Tracker> {
        let mut tracker = Tracker::new(id);
        let mut limit = FIRST_READ;
        loop {
            let events = self.0.read(tracker.position, limit).await?;
            events.iter().for_each(|event| tracker.apply(event));
            if events.is_empty() || !matches!(tracker.progress(), Progress::Open(_)) {
                return Ok(tracker);
            }
            limit = limits::PAGE_ITEMS;
        }
    }

    /// Returns a turn as of the last event that this process knows. Refresh the stream first to see other processes'
    /// writes.
    pub async fn get(&self, id: u64) -> Result<Option<Turn>> {
        Ok(match self.track(id).await?.progress() {
            Progress::Open(open) => Some(self.with_live_text(open).await),
            Progress::Ended(turn) => Some(turn.clone()),
            Progress::Missing => None,
        })
    }

    /// Waits for a turn to end. Returns `None` if there is no such turn, or its conversation is removed meanwhile.
    pub async fn ended(&self, id: u64) -> Result<Option<Turn>> {
        self.ended_or(id, |_| false).await
    }

    /// Works like [`Turns::ended`], but also returns a turn that asks a question, since only the waiter can answer it.
    pub async fn ended_or_asking(&self, id: u64) -> Result<Option<Turn>> {
        self.ended_or(id, |turn| turn.question().is_some()).await
    }

    async fn ended_or(&self, id: u64, is_enough: fn(&Turn) -> bool) -> Result<Option<Turn>> {
        let mut tracker = Tracker::new(id);
        loop {
            memory::keep(tracker.bytes()).await;
            self.0.read_next(tracker.position).await?.iter().for_each(|event| tracker.apply(event));
            match tracker.progress() {
                Progress::Open(open) if is_enough(&open.turn) => return Ok(Some(open.turn.clone())),
                Progress::Open(_) => {}
                Progress::Ended(turn) => return Ok(Some(turn.clone())),
                Progress::Missing => return Ok(None),
            }
        }
    }

    /// Returns a page of the turns older than `before`, newest first.
    ///
    /// With [`Status::Running`], this is how a client that has lost its ids finds the reply under way.
    pub async fn list(&self, status: Option<Status>, before: Option<u64>, limit: usize) -> Result<TurnPage> {
        let head = self.0.refresh().await?;
        let before = before.unwrap_or(u64::MAX).min(head.offset + 1);
        if status.is_some_and(Status::is_open) {
            let view = self.0.view::<OpenTurns>("open-turns").await?;
            let mut open =
                view.state.0.range(..before).rev().filter(|(_, open)| Some(open.turn.status) == status);
            let (mut items, mut bytes, mut last) = (Vec::new(), 0, None);
            for (id, turn) in open.by_ref().take(limit) {
                let turn = self.with_live_text(turn).await;
                (bytes, last) = (bytes + turn.text.len(), Some(*id));
                items.push(turn);
                if bytes > limits::PAGE_BYTES {
                    break;
                }
            }
            return Ok(TurnPage { items, next: last.filter(|_| open.next().is_some()) });
        }

        let (mut items, mut bytes, mut end) = (Vec::new(), 0, before);
        while end > head.incarnation + 1 {
            if before - end > MOST_SCANNED {
                return Ok(TurnPage { items, next: Some(end) });
            }
            let start = end.saturating_sub(4 * limit as u64 + FIRST_READ as u64).max(head.incarnation + 1);
            let (start, turns) = self.begun_between(start, end).await?;
            for (id, turn) in turns.into_iter().rev() {
                if status.is_none_or(|status| turn.status == status) {
                    if items.len() == limit || bytes > limits::PAGE_BYTES {
                        return Ok(TurnPage { items, next: Some(id + 1) });
                    }
                    bytes += turn.text.len();
                    items.push(turn);
                }
            }
            end = start;
        }
        Ok(TurnPage { items, next: None })
    }

    /// Returns the turns that began from one offset up to another. If they fill more than two pages, it leaves out the
    /// oldest, so it also returns the offset from which it has them all.
    async fn begun_between(&self, mut start: u64, end: u64) -> Result<(u64, BTreeMap<u64, Turn>)> {
        let (limit, mut bytes) = ((end - start) as usize + FIRST_READ, 0);
        let (mut open, mut turns, mut position) = (OpenTurns::default(), BTreeMap::new(), start - 1);
        while position + 1 < end || !open.0.is_empty() {
            let events = self.0.read(position, limit).await?;
            let Some(last) = events.last() else { break };
            position = last.offset;
            for event in events.iter().filter(|event| event.offset < end || event.event_type != Message::TYPE)
            {
                for (id, turn) in advance(&mut open, event) {
                    bytes += turn.text.len();
                    turns.insert(id, turn);
                }
                while bytes > 2 * limits::PAGE_BYTES
                    && turns.len() > 1
                    && let Some((id, turn)) = turns.pop_first()
                {
                    (start, bytes) = (id + 1, bytes - turn.text.len());
                    open.0 = open.0.split_off(&start);
                }
            }
        }
        for (id, turn) in &open.0 {
            turns.insert(*id, self.with_live_text(turn).await);
        }
        Ok((start, turns))
    }

    async fn with_live_text(&self, open: &OpenTurn) -> Turn {
        let mut turn = open.turn.clone();
        if let Some(attempt) = open.call.zip(open.streaming) {
            turn.add_step(&live_text(&self.0, attempt).await);
        }
        turn
    }
}
