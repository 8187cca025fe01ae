//! The fold of one webhook: what it wants, how far it has got, and what stands in its way.

use std::time::Duration;

use everturn_base::{Recorded, Reducer, Skip, StoredEvent, StreamId, Timestamp};
use everturn_contracts::webhook::{
    self, Advanced, Cursor, Obstacle, Position, Selection, Webhook, WebhookEvent,
};
use everturn_journal::{Delivery, Folded, Stream};
use serde::{Deserialize, Serialize};

/// How much earlier a commit's time may be than that of one before it: clocks differ, and a write can be late.
const DISORDER: Duration = Duration::from_secs(10 * 60);
const SELECTIONS_KEPT: usize = 8;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Subscription {
    /// `None` before the first revision, and after a deletion.
    pub webhook: Option<Webhook>,
    pub revision: u64,
    pub revised_at: Timestamp,
    /// The offset of the last revision, stall or resumption. Each begins a new run of deliveries.
    pub run: u64,
    pub delivered: u64,
    pub delivered_at: Option<Timestamp>,
    pub stall: Option<Stall>,
    since: Timestamp,
    position: Position,
    /// Earlier selections, each with the time at which it was replaced.
    replaced: Vec<(Selection, Timestamp)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stall {
    pub obstacle: Obstacle,
    /// Since the last delivery, revision or resumption.
    pub failures: u32,
    /// `None` when it is parked.
    pub retry_at: Option<Timestamp>,
}

impl Reducer for Subscription {
    type Consumes = WebhookEvent;

    fn reduce(&mut self, recorded: &Recorded<WebhookEvent>) -> Result<(), Skip> {
        let (offset, time) = (recorded.offset, recorded.time);
        match recorded.event.clone() {
            WebhookEvent::Revised(webhook) => self.revise(webhook, offset, time),
            WebhookEvent::Deleted(_) => *self = Self::default(),
            WebhookEvent::Advanced(progress) if progress.run == self.run => {
                self.advance(progress, time);
                self.stall = None;
            }
            WebhookEvent::Stalled(stalled) if stalled.progress.run == self.run => {
                self.advance(stalled.progress, time);
                let failures = self.stall.as_ref().map_or(0, |stall| stall.failures) + 1;
                self.stall = Some(Stall { obstacle: stalled.obstacle, failures, retry_at: stalled.retry_at });
                self.run = offset;
            }
            // A run that was overtaken. What it delivered is delivered again.
            WebhookEvent::Advanced(_) | WebhookEvent::Stalled(_) => {}
            WebhookEvent::Resumed(resumed) => {
                let Some(Stall { obstacle, .. }) = self.stall.take() else { return Ok(()) };
                if let Some(cursor) = self.position.cursors.get_mut(obstacle.shard).filter(|_| resumed.skip) {
                    *cursor = obstacle.past;
                }
                self.run = offset;
            }
        }
        Ok(())
    }
}

impl Subscription {
    pub async fn read(stream: &Stream) -> everturn_journal::Result<Folded<Self>> {
        stream.refresh().await?;
        stream.view("subscription").await
    }

    /// Where to go on. After a restore that is each shard's start, for all but the events that are surely done.
    pub fn position(&self, era: u64) -> Position {
        if self.position.era == era {
            return self.position.clone();
        }
        let anew = |cursor: &Cursor| {
            let done = Timestamp::from_micros(cursor.time.as_micros() - DISORDER.as_micros() as i64);
            Cursor { time: cursor.time, not_before: Some(done.max(self.since)), ..Cursor::default() }
        };
        Position { era, cursors: self.position.cursors.iter().map(anew).collect() }
    }

    /// By a commit's header. No webhook gets what webhooks record, which would never end.
    pub fn may_want(&self, commit: &Delivery) -> bool {
        let Some(Webhook { selection, .. }) = &self.webhook else { return false };
        commit.stream.kind() != webhook::KIND
            && selection.has_stream(&commit.stream.path())
            && commit.may_hold(|event_type| selection.has_type(event_type))
    }

    /// Of a commit that it may want. A selection that was widened does not reach back.
    pub fn wants(&self, stream: &StreamId, event: &StoredEvent) -> bool {
        let has = |selection: &Selection| {
            selection.has_stream(&stream.path()) && selection.has_type(&event.event_type)
        };
        let then = self.replaced.iter().find(|(_, until)| event.time < *until);
        !event.lineage.is_imported
            && self.webhook.as_ref().is_some_and(|webhook| has(&webhook.selection))
            && then.is_none_or(|(selection, _)| has(selection))
    }

    fn revise(&mut self, webhook: Webhook, offset: u64, time: Timestamp) {
        match self.webhook.take() {
            None => (self.since, self.position) = (time, webhook.start.clone()),
            Some(earlier) if earlier.selection != webhook.selection => {
                self.replaced.push((earlier.selection, time));
                self.replaced.drain(..self.replaced.len().saturating_sub(SELECTIONS_KEPT));
            }
            Some(_) => {}
        }
        (self.webhook, self.stall) = (Some(webhook), None);
        (self.revision, self.revised_at, self.run) = (offset, time, offset);
    }

    fn advance(&mut self, progress: Advanced, time: Timestamp) {
        self.position = progress.position;
        if progress.delivered > 0 {
            self.delivered += progress.delivered;
            (self.delivered_at, self.stall) = (Some(time), None);
        }
    }
}
