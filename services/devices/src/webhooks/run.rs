//! A run delivers a webhook's events until one fails. Each shard sends one request at a time, and a stream
//! lies in one shard, so a stream's events keep their order.

use std::{convert::Infallible, time::Duration};

use everturn_devices_contract::limits;
use everturn_devices_contract::{
    Subscription, Webhooks,
    webhook::{Advanced, Cursor, Obstacle, Stalled},
};
use everturn_sdk::{Backoff, Commit, Failure, Fault, Keeper, Signal, StoredEvent, StreamId};
use parking_lot::Mutex;

use super::{
    FAILURES, PARKED, WebhookSender, message,
    watch::{COMMITS_PER_RECORD, Watch},
};
use crate::outbound::{Outbound, permitted_url, unavailable};

const BACKOFF: Backoff = Backoff { first: Duration::from_secs(5), longest: Duration::from_secs(60 * 60) };
/// Deliveries within this time share one record. Those that a crash leaves unrecorded are made again.
const RECORD_DELAY: Duration = Duration::from_secs(2);

pub(super) struct Run<'a> {
    outbound: &'a Outbound,
    keeper: &'a Keeper<WebhookSender>,
    subscription: &'a Subscription,
    watch: Watch,
    progress: Mutex<Advanced>,
    /// This counts the commits that were passed since the last record. A delivery counts as enough to force a
    /// record.
    unrecorded: Signal<u32>,
    /// This becomes true once the event at which the last run stalled is out of the way. Until then only that
    /// event's shard sends.
    is_unblocked: Signal<bool>,
}

enum Halt {
    /// An event could not be delivered, and the next try must wait at least this long.
    Stalled(Box<Obstacle>, Duration),
    /// The journal failed, so the runner starts the job again.
    Failed(Failure),
}

impl From<Failure> for Halt {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl<'a> Run<'a> {
    pub fn new(
        outbound: &'a Outbound,
        keeper: &'a Keeper<WebhookSender>,
        subscription: &'a Subscription,
        watch: Watch,
    ) -> Self {
        let commits = keeper.store().commits();
        let position = subscription.position(commits.era(), commits.sharding());
        Self {
            outbound,
            keeper,
            subscription,
            watch,
            progress: Mutex::new(Advanced { run: subscription.run, position, delivered: 0 }),
            unrecorded: Signal::new(0),
            is_unblocked: Signal::new(subscription.stall.is_none()),
        }
    }

    pub async fn until_stalled(self) -> Result<(), Failure> {
        let shards = self.progress.lock().position.cursors.len().min(self.watch.starts_after.len());
        let senders = futures::future::try_join_all((0..shards).map(|shard| self.deliver_shard(shard)));
        let Err(halt) = futures::future::try_join(senders, self.record_progress()).await;
        match halt {
            Halt::Stalled(obstacle, least_pause) => self.stall(*obstacle, least_pause).await,
            Halt::Failed(failure) => Err(failure),
        }
    }

    async fn deliver_shard(&self, shard: usize) -> Result<Infallible, Halt> {
        // A restore may have left fewer shards than there were when the webhook stalled.
        let shards = self.watch.starts_after.len();
        let stalled_shard = self.subscription.stall.as_ref().map(|stall| stall.obstacle.shard % shards);
        self.is_unblocked.wait_for(|is_unblocked| is_unblocked || stalled_shard == Some(shard)).await;
        self.read_through(shard, self.watch.starts_after[shard]).await?;
        if !self.is_unblocked.get() {
            // The event has expired, or its stream is gone.
            self.note_success();
        }
        loop {
            let new_commits = self.watch.next(shard).await;
            self.pass(shard, new_commits.first_wanted.map_or(new_commits.last, |first| first - 1));
            self.count(new_commits.commits);
            self.read_through(shard, new_commits.last).await?;
        }
    }

    async fn read_through(&self, shard: usize, until: u64) -> Result<(), Halt> {
        let (store, project) = (self.keeper.store(), self.keeper.stream().id().project());
        loop {
            let cursor = self.cursor(shard);
            let after = cursor.sequence - u64::from(cursor.offset.is_some());
            let commits = store.commits().read(project, shard, after, until).await?;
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

    async fn deliver_commit(&self, shard: usize, commit: &Commit) -> Result<(), Halt> {
        let (store, stream, sequence) = (self.keeper.store(), &commit.stream, commit.sequence());
        let before = self.cursor(shard);
        let stalled = |offset, past, failure| {
            let (error, pause) = fault_and_pause(failure);
            Halt::Stalled(Box::new(Obstacle { path: stream.path(), offset, error, shard, past }), pause)
        };
        let events = store.commits().events(commit).await.map_err(|failure| {
            let first = commit.offsets().map_or(0, |offsets| *offsets.start());
            stalled(first, Cursor { sequence, offset: None, ..before }, failure)
        })?;
        let not_before = before.not_before.max(self.progress.lock().position.formerly_handled_before(commit));
        for event in events {
            let is_done = (before.sequence == sequence && Some(event.offset) <= before.offset)
                || not_before.is_some_and(|time| event.time < time);
            if is_done
                || !self.subscription.wants(stream, &event)
                || message::has_expired(stream, &event, store.host().now())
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
        let (store, own) = (self.keeper.store(), self.keeper.stream().id());
        let deleted = || Failure::permanent("webhook_not_found", "the webhook was deleted");
        let webhook = self.subscription.webhook.as_ref().ok_or_else(deleted)?;
        let webhooks = Webhooks::new(store.raw(), &self.outbound.keyring, own.project());
        let keys = webhooks.keys(own.name(), webhook).await.map_err(unavailable)?;
        let url = permitted_url(store, own.project(), &webhook.url).await?;
        let request = message::request(url, &keys, stream, event, store.host().now());
        message::check_status(&self.outbound.of_project(store, own.project()).send(request).await?)
    }

    fn cursor(&self, shard: usize) -> Cursor {
        self.progress.lock().position.cursors[shard]
    }

    /// Marks everything up to and including that commit as done.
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
        self.is_unblocked.set(true);
        self.count(COMMITS_PER_RECORD);
    }

    fn take_progress(&self) -> Advanced {
        let mut progress = self.progress.lock();
        self.unrecorded.set(0);
        Advanced { delivered: std::mem::take(&mut progress.delivered), ..progress.clone() }
    }

    async fn record_progress(&self) -> Result<Infallible, Halt> {
        self.is_unblocked.wait_for(|is_unblocked| is_unblocked).await;
        loop {
            self.unrecorded.wait_for(|count| count >= COMMITS_PER_RECORD).await;
            tokio::time::sleep(RECORD_DELAY).await;
            let offset = self.keeper.stream().last_offset().await?.unwrap_or_default();
            self.keeper.record(offset, self.take_progress()).await?;
        }
    }

    async fn stall(&self, obstacle: Obstacle, least_pause: Duration) -> Result<(), Failure> {
        let (host, webhook) = (self.keeper.store().host(), self.keeper.stream().id());
        let earlier = self.subscription.stall.as_ref().filter(|_| !self.is_unblocked.get());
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

/// Returns the fault and the shortest pause before the next try. The event is sent again whatever went wrong.
fn fault_and_pause(failure: Failure) -> (Fault, Duration) {
    match failure {
        Failure::Transient { fault, retry_after } => (fault, retry_after.unwrap_or_default()),
        Failure::Permanent(fault) | Failure::Unknown(fault) => (fault, Duration::ZERO),
        Failure::Deferred { .. } => (Fault::new("interrupted", "no answer came"), Duration::ZERO),
    }
}
