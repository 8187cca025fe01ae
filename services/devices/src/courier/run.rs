//! One run of a webhook's deliveries. Each shard is a lane with one request at a time, and a stream
//! lies in one shard, so its events keep their order.

use std::{convert::Infallible, time::Duration};

use everturn_base::{Signal, StoredEvent, StreamId, limits};
use everturn_contracts::webhook::{Advanced, Cursor, Obstacle, Stalled};
use everturn_journal::Delivery;
use everturn_notifications::{Subscription, Webhooks};
use everturn_processor::{Backoff, Failure, Fault, Keeper, patiently};
use parking_lot::Mutex;

use super::{
    Courier, FAILURES, PARKED,
    bells::{Ear, WORTH_RECORDING},
    message,
};
use crate::outside::{Outside, permitted, unavailable};

const BACKOFF: Backoff = Backoff { first: Duration::from_secs(5), longest: Duration::from_secs(60 * 60) };
/// Deliveries within this time share one record. Those that a crash leaves unrecorded are made again.
const RECORD_DELAY: Duration = Duration::from_secs(2);

pub(super) struct Run<'a> {
    outside: &'a Outside,
    keeper: &'a Keeper<Courier>,
    subscription: &'a Subscription,
    ear: Ear,
    progress: Mutex<Advanced>,
    /// The commits that were passed since the last record. A delivery counts for many.
    unrecorded: Signal<u32>,
    /// The event that the last run stalled at is out of the way. Until then only its lane works.
    is_clear: Signal<bool>,
}

enum Halt {
    /// At an event, and for at least how long.
    Stalled(Box<Obstacle>, Duration),
    /// The journal is at fault, and the job is started again.
    Failed(Failure),
}

impl From<Failure> for Halt {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl<'a> Run<'a> {
    pub fn new(
        outside: &'a Outside,
        keeper: &'a Keeper<Courier>,
        subscription: &'a Subscription,
        ear: Ear,
    ) -> Self {
        let position = subscription.position(keeper.journal().layout().era);
        Self {
            outside,
            keeper,
            subscription,
            ear,
            progress: Mutex::new(Advanced { run: subscription.run, position, delivered: 0 }),
            unrecorded: Signal::new(0),
            is_clear: Signal::new(subscription.stall.is_none()),
        }
    }

    pub async fn until_stalled(self) -> Result<(), Failure> {
        let shards = self.progress.lock().position.cursors.len().min(self.ear.hears_after.len());
        let lanes = futures::future::try_join_all((0..shards).map(|shard| self.lane(shard)));
        let Err(halt) = futures::future::try_join(lanes, self.keep_record()).await;
        match halt {
            Halt::Stalled(obstacle, least_pause) => self.stall(*obstacle, least_pause).await,
            Halt::Failed(failure) => Err(failure),
        }
    }

    async fn lane(&self, shard: usize) -> Result<Infallible, Halt> {
        let stalled_lane = self.subscription.stall.as_ref().map(|stall| stall.obstacle.shard);
        self.is_clear.wait_for(|is_clear| is_clear || stalled_lane == Some(shard)).await;
        self.read_through(shard, self.ear.hears_after[shard]).await?;
        if !self.is_clear.get() {
            // The event has expired, or its stream is gone.
            self.note_success();
        }
        loop {
            let news = self.ear.next(shard).await;
            self.pass(shard, news.first_wanted.map_or(news.last, |first| first - 1));
            self.count(news.commits);
            self.read_through(shard, news.last).await?;
        }
    }

    async fn read_through(&self, shard: usize, until: u64) -> Result<(), Halt> {
        let (journal, project) = (self.keeper.journal(), self.keeper.stream().id().project());
        loop {
            let cursor = self.cursor(shard);
            let after = cursor.sequence - u64::from(cursor.offset.is_some());
            let commits = patiently(|| journal.commits_of(project, shard, after, until)).await?;
            if commits.is_empty() {
                self.pass(shard, until);
                return Ok(());
            }
            for commit in commits {
                if self.subscription.may_want(&commit) {
                    self.deliver_commit(shard, &commit).await?;
                }
                self.pass(shard, commit.sequence());
                self.count(1);
            }
        }
    }

    async fn deliver_commit(&self, shard: usize, commit: &Delivery) -> Result<(), Halt> {
        let (journal, stream, sequence) = (self.keeper.journal(), &commit.stream, commit.sequence());
        let before = self.cursor(shard);
        let stalled = |offset, past, failure| {
            let (error, pause) = described(failure);
            Halt::Stalled(Box::new(Obstacle { path: stream.path(), offset, error, shard, past }), pause)
        };
        let events = patiently(|| journal.events_in(commit)).await.map_err(|failure| {
            let first = commit.offsets().map_or(0, |offsets| *offsets.start());
            stalled(first, Cursor { sequence, offset: None, ..before }, failure)
        })?;
        for event in events {
            let is_done = (before.sequence == sequence && Some(event.offset) <= before.offset)
                || before.not_before.is_some_and(|time| event.time < time);
            if is_done
                || !self.subscription.wants(stream, &event)
                || message::has_expired(stream, &event, journal.host().now())
            {
                continue;
            }
            let past =
                Cursor { sequence, offset: Some(event.offset), time: event.time.max(before.time), ..before };
            self.deliver(stream, &event).await.map_err(|failure| stalled(event.offset, past, failure))?;
            let mut progress = self.progress.lock();
            progress.position.cursors[shard] = past;
            progress.delivered += 1;
            self.note_success();
        }
        Ok(())
    }

    async fn deliver(&self, stream: &StreamId, event: &StoredEvent) -> Result<(), Failure> {
        let (journal, own) = (self.keeper.journal(), self.keeper.stream().id());
        let deleted = || Failure::permanent("webhook_not_found", "the webhook was deleted");
        let webhook = self.subscription.webhook.as_ref().ok_or_else(deleted)?;
        let webhooks = Webhooks::new(journal, &self.outside.keyring, own.project());
        let keys = webhooks.keys(own.name(), webhook).await.map_err(unavailable)?;
        let url = permitted(journal, own.project(), &webhook.url).await?;
        let request = message::request(url, &keys, stream, event, journal.host().now())?;
        message::judge(&self.outside.post(request).await?)
    }

    fn cursor(&self, shard: usize) -> Cursor {
        self.progress.lock().position.cursors[shard]
    }

    /// Everything up to that commit is done.
    fn pass(&self, shard: usize, sequence: u64) {
        let cursor = &mut self.progress.lock().position.cursors[shard];
        if sequence >= cursor.sequence {
            (cursor.sequence, cursor.offset) = (sequence, None);
        }
    }

    fn count(&self, commits: u32) {
        self.unrecorded.update(|count| count.saturating_add(commits));
    }

    fn note_success(&self) {
        self.is_clear.set(true);
        self.count(WORTH_RECORDING);
    }

    fn take_progress(&self) -> Advanced {
        let mut progress = self.progress.lock();
        self.unrecorded.set(0);
        Advanced { delivered: std::mem::take(&mut progress.delivered), ..progress.clone() }
    }

    async fn keep_record(&self) -> Result<Infallible, Halt> {
        self.is_clear.wait_for(|is_clear| is_clear).await;
        loop {
            self.unrecorded.wait_for(|count| count >= WORTH_RECORDING).await;
            tokio::time::sleep(RECORD_DELAY).await;
            let head = patiently(|| self.keeper.stream().head()).await?;
            self.keeper.record(head.offset, self.take_progress()).await?;
        }
    }

    async fn stall(&self, obstacle: Obstacle, least_pause: Duration) -> Result<(), Failure> {
        let (host, webhook) = (self.keeper.journal().host(), self.keeper.stream().id());
        let earlier = self.subscription.stall.as_ref().filter(|_| !self.is_clear.get());
        let failures = earlier.map_or(0, |stall| stall.failures) + 1;
        let is_parked = failures >= limits::WEBHOOK_FAILURES || obstacle.error.code == message::GONE;
        let pause = BACKOFF.jittered(failures, host).max(least_pause.min(BACKOFF.longest));
        tracing::warn!(%webhook, failures, is_parked, reason = obstacle.error.message, "an event was not delivered");
        metrics::counter!(FAILURES).increment(1);
        metrics::counter!(PARKED).increment(is_parked.into());
        let retry_at = (!is_parked).then(|| host.now() + pause);
        let stalled = Stalled { progress: self.take_progress(), obstacle, retry_at };
        self.keeper.record(self.subscription.run, stalled).await
    }
}

/// Whatever went wrong, the event is sent again.
fn described(failure: Failure) -> (Fault, Duration) {
    match failure {
        Failure::Transient { fault, retry_after } => (fault, retry_after.unwrap_or_default()),
        Failure::Permanent(fault) | Failure::Unknown(fault) => (fault, Duration::ZERO),
        Failure::Deferred { .. } => (Fault::new("interrupted", "no answer came"), Duration::ZERO),
    }
}
