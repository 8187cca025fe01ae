//! Keeps what one process knows of the lasting logs, and stores it.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use everturn_base::{Sequence, Signal, retry::Backoff};
use everturn_broker::{Bucket, EVERYTHING, Error as BrokerError, Expect, Keeping, Question, Upkeep, Write};
use futures::{StreamExt, stream::BoxStream};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{
    Loss, ReadCursors,
    witness::{Anchor, Mark, Shelf, Witness},
};
use crate::{
    Error, Layout, Result,
    layout::{FORMAT, Names, Space},
};

/// A process rests this long after it has stored the witness, however much it writes.
const BETWEEN_SAVES: Duration = Duration::from_secs(2);
/// An election in each log makes a burst of upheavals, which then share an examination.
const BETWEEN_EXAMINATIONS: Duration = Duration::from_millis(500);
const MOST_CONFLICTS: u32 = 32;

pub(crate) struct Guard {
    /// Nothing that is written through this one is held back.
    pub(super) broker: Arc<dyn Upkeep>,
    pub(super) names: Names,
    pub(super) layout: Layout,
    pub(super) bucket: Bucket,
    pub(super) shards: Vec<String>,
    pub(super) shelves: [Shelf; 3],
    pub(super) read_cursors: ReadCursors,
    pub(super) known: Mutex<Witness>,
    /// These logs look as if they had lost data, so nothing is written to them until that is settled.
    pub(super) suspects: Mutex<BTreeSet<String>>,
    /// This is what was known when an examination began that has not yet reached a verdict on every log.
    pub(super) unexamined: tokio::sync::Mutex<Option<Witness>>,
    pub(super) has_loss: Signal<bool>,
    pub(super) examine_soon: Notify,
    pub(super) save_soon: Notify,
}

/// What a process listens to for as long as it uses the journal.
pub(super) struct Ears {
    pub alarms: BoxStream<'static, ()>,
    pub roll_calls: BoxStream<'static, Question>,
}

impl Guard {
    pub(super) fn new(
        broker: Arc<dyn Upkeep>,
        names: Names,
        known: Witness,
        read_cursors: ReadCursors,
    ) -> Arc<Self> {
        let (bucket, secrets) = (names.bucket(broker.clone()), names.secrets(broker.clone()));
        Arc::new(Self {
            layout: known.layout,
            shards: (0..known.layout.shards).map(|shard| names.shard(shard)).collect(),
            shelves: Shelf::all(&names, &bucket, &secrets),
            known: Mutex::new(known),
            broker,
            names,
            bucket,
            read_cursors,
            suspects: Mutex::default(),
            unexamined: Default::default(),
            has_loss: Signal::new(false),
            examine_soon: Notify::new(),
            save_soon: Notify::new(),
        })
    }

    /// Returns the names of the logs that cannot be rebuilt.
    pub(super) fn logs(&self) -> impl Iterator<Item = &String> {
        self.shards.iter().chain(self.shelves.iter().map(|shelf| &shelf.log))
    }

    pub(super) fn is_shard(&self, log: &str) -> bool {
        self.shards.iter().any(|shard| shard == log)
    }

    pub(super) fn losses(&self) -> Vec<Loss> {
        let losses = self.known.lock().losses.clone();
        losses.into_iter().map(|(log, problem)| Loss { log, problem }).collect()
    }

    /// Stops this process's writes for good.
    pub(super) fn declare_loss(&self, log: &str, problem: String) {
        let mut known = self.known.lock();
        if known.losses.contains_key(log) {
            return;
        }
        tracing::error!(
            log,
            problem,
            "the broker has lost data, so this process does no more work; run `everturn doctor`"
        );
        known.losses.insert(log.to_owned(), problem);
        drop(known);
        self.has_loss.set(true);
        self.save_soon.notify_one();
    }

    /// Declares that a log has stored a write at a `sequence` that it had `reached` before the write began. An
    /// acknowledgement is never stale, so that is proof of a loss.
    pub(super) fn declare_reuse(&self, log: &str, sequence: Sequence, reached: Sequence) {
        self.declare_loss(
            log,
            format!("it stored a message at {sequence}, although it had reached {reached}"),
        );
        self.examine_soon.notify_one();
    }

    pub(super) fn alarm_subject(&self) -> String {
        self.names.subject(Space::Questions, "loss")
    }

    /// Every process that uses the journal answers here.
    pub(super) fn roll_call_subject(&self) -> String {
        self.names.subject(Space::Questions, "running")
    }

    pub(super) async fn listen(&self) -> Result<Ears> {
        // Each webhook's delivery purges a blob, and every process would be sent that request.
        let watched = Vec::from_iter(self.logs().filter(|log| **log != self.names.blobs()).cloned());
        let upheavals = self.broker.upheavals(&watched).await?;
        let alarms = self.broker.broadcasts(self.alarm_subject()).await?.map(drop);
        Ok(Ears {
            alarms: futures::stream::select(upheavals, alarms).boxed(),
            roll_calls: self.broker.listen(self.roll_call_subject()).await?,
        })
    }

    /// Examines the logs and stores the witness whenever there is reason to. While nothing happens, it sends nothing.
    pub(super) async fn watch(self: Arc<Self>, Ears { mut alarms, roll_calls }: Ears) {
        let hearing = async {
            while alarms.next().await.is_some() {
                self.examine_soon.notify_one();
            }
        };
        let answering = self.clone().answer_roll_calls(roll_calls);
        let examining = async {
            loop {
                self.examine_soon.notified().await;
                let examined = match self.examine().await {
                    Ok(()) => self.replace_derived_logs().await,
                    failed => failed,
                };
                if let Err(error) = examined {
                    tracing::debug!(%error, "the logs were not all examined");
                    self.examine_soon.notify_one();
                }
                tokio::time::sleep(BETWEEN_EXAMINATIONS).await;
            }
        };
        let saving = async {
            loop {
                self.save_soon.notified().await;
                let saved = if self.has_loss.get() {
                    self.record_loss().await
                } else {
                    self.save(&self.shelves[0]).await
                };
                if matches!(saved, Err(Error::Unavailable(_))) {
                    self.save_soon.notify_one();
                }
                tokio::time::sleep(BETWEEN_SAVES).await;
            }
        };
        let _never = futures::future::join4(hearing, answering, examining, saving).await;
    }

    pub(super) async fn answer_roll_calls(self: Arc<Self>, mut roll_calls: BoxStream<'static, Question>) {
        while let Some(Question { reply_to, .. }) = roll_calls.next().await {
            self.broker.answer(reply_to, Default::default()).await;
        }
    }

    /// Makes again the logs whose loss is harmless, since nothing works while one is missing.
    async fn replace_derived_logs(&self) -> Result<()> {
        if self.has_loss.get() || self.layout.format < FORMAT {
            return Ok(());
        }
        let storage_bytes = self.known.lock().storage_bytes;
        for log in self.names.logs(self.layout, storage_bytes) {
            if log.keeping != Keeping::Durable && self.broker.find(&log.name).await?.is_none() {
                self.broker.ensure(&log, false).await?;
            }
        }
        Ok(())
    }

    /// Writes every copy of the witness. Only once all three exist may one say so.
    pub(super) async fn save_everywhere(&self) -> Result<()> {
        loop {
            for shelf in &self.shelves {
                self.save(shelf).await?;
            }
            if std::mem::replace(&mut self.known.lock().is_everywhere, true) {
                return Ok(());
            }
        }
    }

    /// Stores the losses wherever that is still possible, and tells the other processes.
    pub(super) async fn record_loss(&self) -> Result<()> {
        let in_bucket = async {
            // Without a record, the next service to start would take an empty broker for a new installation.
            if self.broker.find(self.bucket.log()).await?.is_none() {
                let storage_bytes = self.known.lock().storage_bytes;
                self.broker.ensure(&self.bucket.spec(Names::bucket_bytes(storage_bytes)), false).await?;
            }
            self.save(&self.shelves[0]).await
        };
        let (saved, ..) =
            futures::future::join3(in_bucket, self.save(&self.shelves[1]), self.save(&self.shelves[2])).await;
        self.broker.broadcast(self.alarm_subject(), Default::default()).await;
        saved
    }

    /// Adds what this process knows to one copy, unless that holds it already.
    pub(super) async fn save(&self, shelf: &Shelf) -> Result<()> {
        let (is_bucket, mut conflicts) = (shelf.log == self.bucket.log(), Backoff::BROKER.start());
        while conflicts.failures() < MOST_CONFLICTS {
            let (stored, sequence) = shelf.read(&*self.broker).await?;
            if stored.as_ref().is_some_and(|stored| stored.layout.era > self.layout.era) {
                return Ok(());
            }
            let stored = stored.filter(|stored| stored.layout.era == self.layout.era);
            if stored.is_none() && self.has_loss.get() && !is_bucket {
                // The log may be a restore's by now, whose sequences must not be disturbed.
                return Ok(());
            }
            if stored.is_none() && !self.has_loss.get() && self.known.lock().is_everywhere {
                // A new copy would hide that the old one has gone.
                self.examine_soon.notify_one();
                return Err(Error::Unavailable(format!("{} lacks its witness", shelf.log)));
            }
            if !self.has_loss.get() {
                self.find_anchors(stored.as_ref()).await?;
            }
            let own = self.known.lock().clone();
            let mut merged = stored.clone().unwrap_or_else(|| own.clone());
            merged.absorb(&own);
            // Writing a copy moves its log's mark, so such a change alone is no reason to write one.
            let without_own_marks = |witness: &Witness| {
                let mut witness = witness.clone();
                for other in &self.shelves[..if is_bucket { 1 } else { self.shelves.len() }] {
                    witness.marks.remove(&other.log);
                }
                witness
            };
            if stored.is_some_and(|stored| without_own_marks(&stored) == without_own_marks(&merged)) {
                return Ok(());
            }
            let payload =
                serde_json::to_vec(&merged).map_err(|error| Error::Damaged(error.to_string()))?.into();
            let write = Write {
                subject: shelf.subject.clone(),
                payload,
                expect: Expect::Subject(sequence),
                ..Write::default()
            };
            let reached = own.mark(&shelf.log).sequence;
            match self.broker.write(write).await {
                Err(BrokerError::Conflict) => conflicts.pause().await,
                // This write may have brought the log back to its mark, so the next round stores the loss beside it.
                Ok(sequence) if sequence <= reached && !self.has_loss.get() => {
                    self.declare_reuse(&shelf.log, sequence, reached);
                }
                written => return Ok(written.map(drop)?),
            }
        }
        Err(Error::Unavailable("others keep writing the witness".to_owned()))
    }

    /// Gives an anchor to each shard that is known to hold a commit.
    async fn find_anchors(&self, stored: Option<&Witness>) -> Result<()> {
        for log in &self.shards {
            let is_needed = {
                let known = self.known.lock();
                known.marks.contains_key(log) && !known.anchors.contains_key(log)
            };
            if !is_needed {
                continue;
            }
            let mut anchor = stored.and_then(|stored| stored.anchors.get(log)).cloned();
            if anchor.is_none() {
                anchor =
                    self.broker.read(log, EVERYTHING, Sequence::FIRST, 1).await?.pop().map(|first| Anchor {
                        address: Names::rest(&first.subject).to_owned(),
                        mark: Mark::of_commit(first.sequence, &first.payload),
                    });
            }
            self.known.lock().anchors.extend(anchor.map(|anchor| (log.clone(), anchor)));
        }
        Ok(())
    }
}
