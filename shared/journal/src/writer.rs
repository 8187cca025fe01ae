//! The conditional append: one commit in flight for a stream, shared by the appends that waited.

use std::collections::{HashMap, VecDeque};

use bytes::Bytes;
use everturn_base::{Invalid, limits, retry::Backoff};
use everturn_broker::{Error as BrokerError, Expect, Write};
use prost::Message;
use tokio::sync::oneshot;

use crate::{
    Append, Error, Fence, Outcome, Result, Stream,
    commit::{Body, Commit},
    feed::label,
    index::{Fingerprint, Keyed},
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
    reply: oneshot::Sender<Result<Outcome>>,
}

enum Verdict {
    Decided(Outcome),
    Conflict { index: usize, winner: u64 },
}

/// The commit being put together.
struct Draft {
    base: Tip,
    body: Body,
    keys: HashMap<u128, Keyed>,
}

impl Queue {
    /// The appends that can share the next commit.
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
                waiting.append.fence.as_ref().map(|fence| (fence.domain.clone(), fence.epoch))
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
        append: Append,
        prints: Vec<Option<Fingerprint>>,
        is_tombstone: bool,
    ) -> Result<Outcome> {
        let (reply, outcome) = oneshot::channel();
        let was_writing = {
            let mut queue = self.0.queue.lock();
            queue.waiting.push_back(Waiting { append, prints, is_tombstone, reply });
            std::mem::replace(&mut queue.is_writing, true)
        };
        if !was_writing {
            // Its own task, so that one caller who gives up does not strand the others.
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
                    batch.into_iter().for_each(|waiting| drop(waiting.reply.send(Err(error.clone()))))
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
            if draft.body.count() == 0 {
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
        if append.incarnation.is_some_and(|incarnation| incarnation != base.incarnation) {
            return Ok(Verdict::Decided(Outcome::Removed));
        }
        if base.offset < base.imported && !waiting.is_tombstone {
            let reason = "is only partly imported: run the import again, or delete the stream";
            return Err(Invalid::new("stream", reason).into());
        }
        // A keyed tombstone is a dependent's. Even on an empty stream it stops posts that are on their way.
        if waiting.is_tombstone && base.head().is_empty() && append.events[0].key.is_none() {
            return Ok(Verdict::Decided(Outcome::Duplicate(vec![head])));
        }

        let (mut offsets, mut new, mut new_keys) = (Vec::new(), Vec::new(), HashMap::new());
        for (index, (event, print)) in append.events.iter().zip(&waiting.prints).enumerate() {
            let next = head + new.len() as u64 + 1;
            if let Some(print) = print {
                let earlier = match new_keys.get(&print.key).or(draft.keys.get(&print.key)) {
                    Some(earlier) => Some(*earlier),
                    None => self.find_key(print.key).await?,
                };
                match earlier {
                    Some(Keyed { offset, body }) if body == print.body => {
                        offsets.push(offset);
                        continue;
                    }
                    Some(Keyed { offset, .. }) => return Ok(Verdict::Conflict { index, winner: offset }),
                    None => new_keys.insert(print.key, Keyed { offset: next, body: print.body }),
                };
            }
            offsets.push(next);
            new.push(event);
        }
        if new.is_empty() {
            return Ok(Verdict::Decided(Outcome::Duplicate(offsets)));
        }
        if append.expect_offset.is_some_and(|expected| expected != head) {
            return Ok(Verdict::Decided(Outcome::Moved { head }));
        }
        let cause_era = append.cause_era.filter(|era| *era < self.journal().layout().era);
        new.into_iter().for_each(|event| draft.body.push(event, append.trace.as_ref(), cause_era));
        draft.keys.extend(new_keys);
        Ok(Verdict::Decided(Outcome::Committed(offsets)))
    }

    async fn explain(&self, verdict: Verdict) -> Result<Outcome> {
        match verdict {
            Verdict::Decided(outcome) => Ok(outcome),
            Verdict::Conflict { index, winner } => match self.event_at(winner).await? {
                Some(winner) => Ok(Outcome::Conflict { index, winner }),
                None => Err(Error::Unavailable(format!("{} was removed meanwhile", self.id()))),
            },
        }
    }

    /// Returns whether the draft became the next commit.
    async fn commit(&self, draft: Draft, batch: &[Waiting]) -> Result<bool> {
        let Draft { base, body, .. } = draft;
        let fence = batch[0].append.fence.as_ref();
        let encoded = Bytes::from(body.encode_to_vec());
        let mut commit = Commit {
            min_reader: 1,
            id: self.host().random::<16>().to_vec().into(),
            first_offset: base.offset + 1,
            count: body.count(),
            time_micros: self.host().now().as_micros(),
            incarnation: if batch[0].is_tombstone { base.offset + 1 } else { base.incarnation },
            epochs: base.epochs,
            body: Bytes::new(),
            spilled: None,
            era: self.journal().layout().era,
            imported: if batch[0].is_tombstone { 0 } else { base.imported },
        };
        commit.epochs.extend(fence.map(|fence| (fence.domain.clone(), fence.epoch)));
        if encoded.len() > INLINE_BYTES {
            commit.spilled = Some(self.put_blob_in(base.incarnation, &encoded).await?);
        } else {
            commit.body = encoded.clone();
        }
        let events = commit.events(&encoded)?;
        let write = Write {
            subject: self.subject(),
            payload: commit.encode_to_vec().into(),
            label: label(body.types()),
            expect: Expect::Subject(base.sequence),
            time_to_live: None,
        };
        let bytes = write.payload.len();
        let Some(sequence) = self.send(write, &commit.id, base.sequence, fence, batch).await? else {
            return Ok(false);
        };
        self.journal().count_commit(&events);
        self.learn(sequence, &commit, events);
        self.journal().note_written(&self.log(), bytes);
        self.journal().catalogue_if_due(self.0.shard, sequence);
        Ok(true)
    }

    /// Returns the commit's sequence, or `None` if another commit took its place.
    async fn send(
        &self,
        write: Write,
        id: &Bytes,
        base: u64,
        fence: Option<&Fence>,
        batch: &[Waiting],
    ) -> Result<Option<u64>> {
        let mut retries = Backoff::BROKER.start();
        let mut may_have_landed = false;
        loop {
            let sent = if fence.is_some_and(|fence| !fence.lease.is_held()) {
                Err(BrokerError::Unavailable("this worker's lease has lapsed".to_owned()))
            } else {
                self.broker().write(write.clone()).await
            };
            match sent {
                Ok(sequence) => return Ok(Some(sequence)),
                Err(BrokerError::Unconfirmed(_)) => may_have_landed = true,
                Err(_) if may_have_landed => {}
                Err(BrokerError::Conflict) => return Ok(None),
                // An election, or the commit before ours still being replicated.
                Err(BrokerError::Unavailable(_))
                    if self.broker().is_connected() && retries.failures() < STALE_READS => {}
                Err(error) => return Err(error.into()),
            }
            // Only the commit that follows our base decides. Its absence proves nothing.
            if may_have_landed
                && let Ok(next) = self.broker().read(&self.log(), &write.subject, base + 1, 1).await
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
