//! Implements the conditional append. A stream has one commit in flight at a time, and the appends that waited
//! share the next.

use std::collections::{HashMap, VecDeque};

use bytes::Bytes;
use everturn_base::{Incarnation, Invalid, Offset, Sequence, limits, retry::Backoff, routing::Audience};
use everturn_broker::{Error as BrokerError, Expect, Write};
use prost::Message;
use tokio::sync::oneshot;

use crate::{
    Append, Error, Fence, Lease, Outcome, Result, Stream,
    audiences::Audiences,
    capacity::{FINISHING_PERCENT, Log, SMALL_BYTES, SMALL_PERCENT, weight},
    commit::{Body, Commit},
    feed::label,
    index::{Fingerprint, Keyed},
    layout::FORMAT,
    stream::Tip,
    sync::STALE_READS,
};

/// Leaves room in a message for the envelope and the label.
pub(crate) const INLINE_BYTES: usize = limits::COMMIT_BYTES - 16 * 1024;

#[derive(Default)]
pub(crate) struct Queue {
    waiting: VecDeque<Waiting>,
    is_writing: bool,
}

struct Waiting {
    append: Append,
    prints: Vec<Option<Fingerprint>>,
    is_tombstone: bool,
    /// The append is not sent while this lease is not held.
    lease: Option<Lease>,
    reply: oneshot::Sender<Result<Outcome>>,
}

enum Verdict {
    Decided(Outcome),
    Conflict { index: usize, winner: Offset },
}

/// The commit being put together.
struct Draft {
    base: Tip,
    body: Body,
    keys: HashMap<u128, Keyed>,
}

impl Queue {
    /// Returns the appends that can share the next commit.
    fn next_batch(&mut self) -> Option<Vec<Waiting>> {
        let Some(first) = self.waiting.pop_front() else {
            self.is_writing = false;
            return None;
        };
        let (mut count, mut bytes) = (first.append.events.len(), first.append.bytes());
        let mut batch = vec![first];
        while let Some(next) = self.waiting.front() {
            count += next.append.events.len();
            bytes += next.append.bytes();
            let writer = |waiting: &Waiting| {
                let fence = waiting.append.fence.as_ref();
                let fence = fence.map(|fence| (fence.domain.clone(), fence.epoch));
                (fence, waiting.lease.clone(), waiting.append.cleans_up())
            };
            let is_apart = next.is_tombstone || batch[0].is_tombstone || writer(next) != writer(&batch[0]);
            if is_apart || count > limits::EVENTS_PER_COMMIT || bytes > INLINE_BYTES / 2 {
                break;
            }
            batch.extend(self.waiting.pop_front());
        }
        Some(batch)
    }
}

impl Stream {
    pub(crate) async fn enqueue(
        &self,
        mut append: Append,
        prints: Vec<Option<Fingerprint>>,
        is_tombstone: bool,
    ) -> Result<Outcome> {
        let mut lease = append.fence.as_ref().map(|fence| fence.lease.clone());
        if let Some(work) = &self.journal().1 {
            work.fence.lease.held().await;
            lease = Some(work.fence.lease.clone());
            if work.stream == *self.id() {
                append.fence = Some(work.fence.clone());
            }
        }
        let (reply, outcome) = oneshot::channel();
        let was_writing = {
            let mut queue = self.0.queue.lock();
            queue.waiting.push_back(Waiting { append, prints, is_tombstone, lease, reply });
            std::mem::replace(&mut queue.is_writing, true)
        };
        if !was_writing {
            // The queue is written by its own task, so that one caller who gives up does not strand the others.
            self.host().spawn(self.clone().write_queue()).detach();
        }
        // The sender is dropped only when the runtime shuts down, which is no verdict.
        match outcome.await {
            Ok(outcome) => outcome,
            Err(_) => std::future::pending().await,
        }
    }

    async fn write_queue(self) {
        loop {
            let Some(mut batch) = self.0.queue.lock().next_batch() else { return };
            match self.write_batch(&mut batch).await {
                Ok(verdicts) => {
                    for (waiting, verdict) in batch.into_iter().zip(verdicts) {
                        let _gone = waiting.reply.send(self.explain(verdict).await);
                    }
                }
                Err(error) => {
                    for waiting in batch {
                        let _gone = waiting.reply.send(Err(error.clone()));
                    }
                }
            }
        }
    }

    async fn write_batch(&self, batch: &mut Vec<Waiting>) -> Result<Vec<Verdict>> {
        let mut is_fresh = false;
        let mut stalls = Backoff::BROKER.start();
        loop {
            batch.retain(|waiting| !waiting.reply.is_closed());
            if batch.is_empty() {
                return Ok(Vec::new());
            }
            self.head().await?;
            let mut draft = Draft { base: self.tip(), body: Body::default(), keys: HashMap::new() };
            let mut verdicts = Vec::new();
            for waiting in batch.iter() {
                verdicts.push(self.judge(waiting, &mut draft).await?);
            }
            // A commit that lands proves that the verdicts were current. With none, ask the leader.
            let base = draft.base.sequence;
            if draft.body.is_empty() {
                if is_fresh {
                    return Ok(verdicts);
                }
                self.refresh().await?;
            } else if self.commit(draft, batch).await? {
                return Ok(verdicts);
            } else {
                self.refresh().await?;
                if self.tip().sequence == base {
                    stalls.pause().await;
                }
                if stalls.failures() > STALE_READS {
                    self.journal().suspect_loss();
                    return Err(Error::Unavailable(format!(
                        "the broker disagrees about the head of {}",
                        self.id()
                    )));
                }
            }
            is_fresh = true;
        }
    }

    /// Judges one append as if those before it in the draft were committed, and adds what is new.
    async fn judge(&self, waiting: &Waiting, draft: &mut Draft) -> Result<Verdict> {
        let (append, base) = (&waiting.append, &draft.base);
        let head = base.offset + u64::from(draft.body.count());
        let is_outranked =
            |fence: &Fence| base.epochs.get(&fence.domain).is_some_and(|seen| *seen > fence.epoch);
        if append.fence.as_ref().is_some_and(is_outranked) {
            return Ok(Verdict::Decided(Outcome::Fenced));
        }
        if append.incarnation.is_some_and(|incarnation| Incarnation::new(incarnation) != base.incarnation) {
            return Ok(Verdict::Decided(Outcome::Removed));
        }
        if base.offset < base.imported && !waiting.is_tombstone {
            let reason = "is only partly imported: run the import again, or delete the stream";
            return Err(Invalid::new("stream", reason).into());
        }
        // A keyed tombstone is a dependent's. Even on an empty stream it stops posts that are on their way.
        if waiting.is_tombstone && base.head().is_empty() && append.events[0].key.is_none() {
            return Ok(Verdict::Decided(Outcome::Duplicate(vec![head.get()])));
        }

        let (mut offsets, mut new, mut new_keys) = (Vec::new(), Vec::new(), HashMap::new());
        for (index, (event, print)) in append.events.iter().zip(&waiting.prints).enumerate() {
            let next = head.next() + new.len() as u64;
            if let Some(print) = print {
                let earlier = match new_keys.get(&print.key).or(draft.keys.get(&print.key)) {
                    Some(earlier) => Some(*earlier),
                    None => self.find_key(print.key).await?,
                };
                match earlier {
                    Some(Keyed { offset, body }) if body == print.body => {
                        offsets.push(offset.get());
                        continue;
                    }
                    Some(Keyed { offset, .. }) => return Ok(Verdict::Conflict { index, winner: offset }),
                    None => new_keys.insert(print.key, Keyed { offset: next, body: print.body }),
                };
            }
            offsets.push(next.get());
            new.push(event);
        }
        if new.is_empty() {
            return Ok(Verdict::Decided(Outcome::Duplicate(offsets)));
        }
        if append.expect_offset.is_some_and(|expected| Offset::new(expected) != head) {
            return Ok(Verdict::Decided(Outcome::Moved { head: head.get() }));
        }
        let cause_era = append.cause_era.filter(|era| *era < self.journal().layout().era);
        for event in new {
            draft.body.push(event, append.trace.as_ref(), cause_era);
        }
        draft.keys.extend(new_keys);
        Ok(Verdict::Decided(Outcome::Committed(offsets)))
    }

    async fn explain(&self, verdict: Verdict) -> Result<Outcome> {
        match verdict {
            Verdict::Decided(outcome) => Ok(outcome),
            Verdict::Conflict { index, winner } => match self.event_at(winner.get()).await? {
                Some(winner) => Ok(Outcome::Conflict { index, winner }),
                None => Err(Error::Unavailable(format!("{} was removed meanwhile", self.id()))),
            },
        }
    }

    /// Sends the draft, and returns whether it became the next commit.
    async fn commit(&self, draft: Draft, batch: &[Waiting]) -> Result<bool> {
        let Draft { base, body, .. } = draft;
        let fence = batch[0].append.fence.as_ref();
        let encoded = Bytes::from(body.encode_to_vec());
        let is_tombstone = batch[0].is_tombstone;
        let first_offset = base.offset.next();
        let incarnation = if is_tombstone { Incarnation::begun_by(first_offset) } else { base.incarnation };
        let mut commit = Commit {
            min_reader: FORMAT,
            id: self.host().random::<16>().to_vec().into(),
            first_offset: first_offset.get(),
            count: body.count(),
            time_micros: self.host().now().as_micros(),
            incarnation: incarnation.get(),
            epochs: base.epochs,
            era: self.journal().layout().era.get(),
            imported: if is_tombstone { 0 } else { base.imported.get() },
            audiences: base.audiences.filter(|_| !is_tombstone),
            ..Commit::default()
        };
        if is_tombstone {
            // These are read after the base, so they cover the cause of every event that the tombstone removes.
            commit.shard_heads =
                self.journal().try_shard_heads().await?.into_iter().map(Sequence::get).collect();
        }
        commit.epochs.extend(fence.map(|fence| (fence.domain.clone(), fence.epoch)));
        if !batch[0].append.cleans_up() {
            self.keep_reserves(encoded.len()).await?;
        }
        if encoded.len() > INLINE_BYTES {
            commit.spilled = Some(self.write_blob(base.incarnation, &encoded, None).await?);
        } else {
            commit.body = encoded.clone();
        }
        let events = commit.events(&encoded)?;
        let audience = self.audience_of(&commit, &events).await?;
        let write = self.conditional_write(&mut commit, &body, &audience, base.sequence)?;
        let bytes = weight(&write.subject, write.payload.len());
        let Some(sequence) = self.send(write, &commit.id, base.sequence, batch).await? else {
            return Ok(false);
        };
        self.journal().count_commit(&events);
        self.journal().0.definitions.forget(self.id());
        self.learn(sequence, &commit, events);
        self.note_written(Log::Shard(self.0.shard), bytes);
        self.journal().catalogue_if_due(self.0.shard, sequence);
        Ok(true)
    }

    /// Fails with [`Error::Full`] if a body of this size would take room that is kept for cleaning up.
    async fn keep_reserves(&self, body_bytes: usize) -> Result<()> {
        let (journal, bytes) = (self.journal(), body_bytes as u64);
        if body_bytes > INLINE_BYTES {
            journal.keep_reserve(&self.names().blobs(), bytes, FINISHING_PERCENT).await?;
            return journal.keep_reserve(&self.log(), 1, SMALL_PERCENT).await;
        }
        let percent = if bytes <= SMALL_BYTES { SMALL_PERCENT } else { FINISHING_PERCENT };
        journal.keep_reserve(&self.log(), bytes, percent).await
    }

    /// Returns the write that stores `commit` only if the stream's last commit is still at sequence `base`.
    pub(crate) fn conditional_write(
        &self,
        commit: &mut Commit,
        body: &Body,
        audience: &Audience,
        base: Sequence,
    ) -> Result<Write> {
        self.journal().layout().require_current_format()?;
        Ok(Write {
            subject: self.names().intake(&Audiences::assign(commit, audience), &self.0.address),
            payload: commit.encode_to_vec().into(),
            label: label(body.types()),
            expect: Expect::Matching(self.any_subject(), base),
            time_to_live: None,
        })
    }

    /// Returns the commit's sequence, or `None` if another commit took its place.
    async fn send(
        &self,
        write: Write,
        id: &Bytes,
        base: Sequence,
        batch: &[Waiting],
    ) -> Result<Option<Sequence>> {
        let mut retries = Backoff::BROKER.start();
        let mut may_have_landed = false;
        loop {
            let sent = if let Some(lease) = &batch[0].lease
                && !lease.resumes().await
            {
                Err(BrokerError::Unavailable("this worker's lease has lapsed".to_owned()))
            } else if batch[0].append.cleans_up() {
                self.journal().write_even_if_full(&self.log(), || self.broker().write(write.clone())).await
            } else {
                self.broker().write(write.clone()).await
            };
            match sent {
                Ok(sequence) => return Ok(Some(sequence)),
                Err(BrokerError::Unconfirmed(_)) => may_have_landed = true,
                Err(_) if may_have_landed => {}
                Err(BrokerError::Conflict) => return Ok(None),
                // The broker may be electing a leader, or still replicating the commit before ours.
                Err(BrokerError::Unavailable(_))
                    if self.broker().is_connected() && retries.failures() < STALE_READS => {}
                Err(error) => return Err(error.into()),
            }
            // Only the commit that follows our base decides. Its absence proves nothing.
            if may_have_landed
                && let Ok(next) = self.broker().read(&self.log(), &self.any_subject(), base.next(), 1).await
                && let Some(next) = next.first()
            {
                let is_ours = Commit::decode(next.payload.clone()).is_ok_and(|commit| commit.id == id);
                return Ok(is_ours.then_some(next.sequence));
            }
            if batch.iter().all(|waiting| waiting.reply.is_closed()) {
                return Err(Error::Unavailable("nobody waits for this commit".to_owned()));
            }
            retries.pause().await;
        }
    }
}
