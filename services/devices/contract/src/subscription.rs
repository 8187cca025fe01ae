//! The state of one webhook: which events it selects, how far it has got, and any event that it cannot deliver.

use std::time::Duration;

use everturn_base::{Recorded, Reducer, Skip, StoredEvent, StreamId, Timestamp};
use everturn_journal::{Delivery, Folded, Stream};
use serde::{Deserialize, Serialize};

use crate::webhook::{
    self, Advanced, Cursor, FormerPosition, Obstacle, Position, Selection, Webhook, WebhookEvent,
};

/// How much earlier a commit's time may be than that of one before it: clocks differ, and a write can be late.
const DISORDER: Duration = Duration::from_secs(10 * 60);
const SELECTIONS_KEPT: usize = 8;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Subscription {
    /// The current revision. It is `None` before the first revision, and after a deletion.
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
    /// The number of failed attempts since the last delivery, revision or resumption.
    pub failures: u32,
    /// When the next attempt is made. It is `None` if the webhook is parked.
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
            // This event belongs to a run that a later one has replaced. What that run delivered is delivered again.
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

impl Position {
    /// Returns the time before which a commit's events were handled while its stream was in another shard.
    pub fn formerly_handled_before(&self, commit: &Delivery) -> Option<Timestamp> {
        let time =
            |former: &FormerPosition| former.not_before.get(commit.shard_in(former.era)? as usize).copied();
        self.former.iter().filter_map(time).max()
    }
}

impl Subscription {
    pub async fn read(stream: &Stream) -> everturn_journal::Result<Folded<Self>> {
        stream.refresh().await?;
        stream.view("subscription").await
    }

    /// Returns the position from which to continue. After a restore, each shard is read again from its start, and only
    /// the events that were certainly handled are skipped.
    /// The journal has had its present `shards` since the era `sharded_in`.
    pub fn position(&self, era: u64, (shards, sharded_in): (usize, u64)) -> Position {
        let Position { era: taken_in, cursors, mut former } = self.position.clone();
        if taken_in == era {
            return Position { era, cursors, former };
        }
        let done = |cursor: &Cursor| {
            Timestamp::from_micros(cursor.time.as_micros() - DISORDER.as_micros() as i64).max(self.since)
        };
        let anew = |time, not_before| Cursor { time, not_before: Some(not_before), ..Cursor::default() };
        if taken_in >= sharded_in {
            let cursors = cursors.iter().map(|cursor| anew(cursor.time, done(cursor))).collect();
            return Position { era, cursors, former };
        }
        former.push(FormerPosition { era: taken_in, not_before: cursors.iter().map(done).collect() });
        Position { era, cursors: vec![anew(self.since, self.since); shards], former }
    }

    /// Judges from a commit's header whether the webhook may want any of its events. No webhook gets the events that
    /// webhooks themselves record, because that would loop for ever. Nor does any get those of evaluations' cases and trials,
    /// which its receiver would take for real conversations.
    pub fn may_want(&self, commit: &Delivery) -> bool {
        let Some(Webhook { selection, .. }) = &self.webhook else { return false };
        commit.stream.kind() != webhook::KIND
            && !everturn_contracts::recording::is_trial(&commit.stream)
            && commit.stream.kind() != "cases"
            && selection.has_stream(&commit.stream.path())
            && commit.may_hold(|event_type| selection.has_type(event_type))
    }

    /// Returns whether the webhook wants an event of a commit that passed `may_want`. Widening a selection does not add
    /// events from before the change.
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
