//! Finding a conversation's turns. Any process gives the same answers.

use std::collections::BTreeMap;

use everturn_base::{Event, Recorded, StoredEvent, limits, system::Removed};
use everturn_contracts::{
    conversation::Message,
    turns::{OpenTurn, OpenTurns, Status, Turn},
};
use everturn_journal::{Result, Stream};

use crate::stored_text;

/// Enough for a plain turn, so that looking one up is one read.
const FIRST_READ: usize = 16;
/// A filtered list gives up its page after this many events, and goes on at the next.
const MOST_SCANNED: u64 = 20_000;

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

    pub fn progress(&self) -> Progress<'_> {
        let open = || self.open.0.get(&self.id).map_or(Progress::Missing, Progress::Open);
        self.ended.as_ref().map_or_else(open, Progress::Ended)
    }
}

/// The agent reports the events that a fold skips, so a reader need not.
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

    /// As of the stream's known head: refresh it first to see other processes' writes.
    pub async fn get(&self, id: u64) -> Result<Option<Turn>> {
        Ok(match self.track(id).await?.progress() {
            Progress::Open(open) => Some(self.with_live_text(open).await),
            Progress::Ended(turn) => Some(turn.clone()),
            Progress::Missing => None,
        })
    }

    /// Waits for a turn to end. `None` if there is none, or its conversation is removed meanwhile.
    pub async fn ended(&self, id: u64) -> Result<Option<Turn>> {
        let mut tracker = Tracker::new(id);
        loop {
            self.0.read_next(tracker.position).await?.iter().for_each(|event| tracker.apply(event));
            match tracker.progress() {
                Progress::Open(_) => {}
                Progress::Ended(turn) => return Ok(Some(turn.clone())),
                Progress::Missing => return Ok(None),
            }
        }
    }

    /// Turns older than `before`, newest first.
    ///
    /// With [`Status::Running`], this is how a client that has lost its ids finds the reply under way.
    pub async fn list(&self, status: Option<Status>, before: Option<u64>, limit: usize) -> Result<TurnPage> {
        let head = self.0.refresh().await?;
        let before = before.unwrap_or(u64::MAX).min(head.offset + 1);
        if status.is_some_and(Status::is_open) {
            let view = self.0.view::<OpenTurns>("open-turns").await?;
            let mut open =
                view.state.0.range(..before).rev().filter(|(_, open)| Some(open.turn.status) == status);
            let (mut items, mut last) = (Vec::new(), None);
            for (id, turn) in open.by_ref().take(limit) {
                items.push(self.with_live_text(turn).await);
                last = Some(*id);
            }
            return Ok(TurnPage { items, next: last.filter(|_| open.next().is_some()) });
        }

        let (mut items, mut bytes, mut end) = (Vec::new(), 0, before);
        while end > head.incarnation + 1 {
            if before - end > MOST_SCANNED {
                return Ok(TurnPage { items, next: Some(end) });
            }
            let start = end.saturating_sub(4 * limit as u64 + FIRST_READ as u64).max(head.incarnation + 1);
            for (id, turn) in self.begun_between(start, end).await?.into_iter().rev() {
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

    async fn begun_between(&self, start: u64, end: u64) -> Result<BTreeMap<u64, Turn>> {
        let (mut open, mut turns, mut position) = (OpenTurns::default(), BTreeMap::new(), start - 1);
        while position + 1 < end || !open.0.is_empty() {
            let events = self.0.read(position, (end - start) as usize + FIRST_READ).await?;
            let Some(last) = events.last() else { break };
            position = last.offset;
            for event in events.iter().filter(|event| event.offset < end || event.event_type != Message::TYPE)
            {
                turns.extend(advance(&mut open, event));
            }
        }
        for (id, turn) in &open.0 {
            turns.insert(*id, self.with_live_text(turn).await);
        }
        Ok(turns)
    }

    async fn with_live_text(&self, open: &OpenTurn) -> Turn {
        let mut turn = open.turn.clone();
        if let Some((call, attempt)) = open.call.zip(open.streaming) {
            // Live output is a courtesy: without it the turn is still true.
            turn.add_step(&stored_text(&self.0.live(call, attempt)).await.unwrap_or_default());
        }
        turn
    }
}
