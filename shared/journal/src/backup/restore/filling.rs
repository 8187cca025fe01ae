//! Writes to new logs in batches, several logs at a time.
//!
//! The logs are new, so the nth message for a log gets sequence n. That is why a restore can be run again, or twice at
//! once: each write is conditional on its place.

use std::collections::VecDeque;

use everturn_base::{Sequence, limits::MIB};
use everturn_broker::{BATCH_MESSAGES, Broker, Error as BrokerError, Expect, Write};
use futures::{FutureExt, future::BoxFuture};

use crate::{Error, Journal, Result, blobs::BATCH_BYTES, capacity::weight, scan::retry_briefly};

/// The batches that are being gathered hold at most this much in all.
const GATHERED_BYTES: usize = 32 * MIB;
const BATCHES_IN_FLIGHT: usize = 8;

/// One log that is being filled.
struct Log {
    name: String,
    /// This is the sequence of the last message that the restore has had for this log.
    passed: Sequence,
    /// An earlier try had written the log up to this sequence.
    found: Sequence,
    batch: Vec<Write>,
    batch_bytes: usize,
}

/// Logs are known by their index among those that [`Filling::begin`] was given.
pub(super) struct Filling {
    journal: Journal,
    logs: Vec<Log>,
    gathered_bytes: usize,
    in_flight: VecDeque<(usize, BoxFuture<'static, Option<Result<()>>>)>,
}

impl Filling {
    pub async fn begin(journal: &Journal, names: Vec<String>) -> Result<Self> {
        let heads = heads_of(journal, &names).await?;
        let log =
            |(name, found)| Log { name, passed: Sequence::ZERO, found, batch: Vec::new(), batch_bytes: 0 };
        let logs = names.into_iter().zip(heads).map(log).collect();
        Ok(Self { journal: journal.clone(), logs, gathered_bytes: 0, in_flight: VecDeque::new() })
    }

    /// Returns the sequence that a log's next message gets.
    pub fn next_sequence(&self, index: usize) -> Sequence {
        self.logs[index].passed.next()
    }

    pub async fn push(&mut self, index: usize, write: Write) -> Result<()> {
        let log = &mut self.logs[index];
        let expect = Expect::Log(log.passed);
        log.passed = log.passed.next();
        if log.passed <= log.found {
            return Ok(());
        }
        let bytes = weight(&write.subject, write.payload.len()) as usize
            + write.label.as_ref().map_or(0, String::len);
        log.batch.push(Write { expect, ..write });
        log.batch_bytes += bytes;
        self.gathered_bytes += bytes;
        if log.batch.len() == BATCH_MESSAGES || log.batch_bytes >= BATCH_BYTES {
            self.send(index).await?;
        }
        if self.gathered_bytes > GATHERED_BYTES {
            let largest = (0..self.logs.len()).max_by_key(|other| self.logs[*other].batch_bytes);
            self.send(largest.unwrap_or(index)).await?;
        }
        Ok(())
    }

    /// Returns once the broker has stored everything.
    pub async fn finish(mut self) -> Result<()> {
        for index in 0..self.logs.len() {
            self.send(index).await?;
        }
        while !self.in_flight.is_empty() {
            self.wait_for_oldest().await?;
        }
        let names = Vec::from_iter(self.logs.iter().map(|log| log.name.clone()));
        let heads = heads_of(&self.journal, &names).await?;
        match self.logs.iter().zip(heads).find(|(log, head)| *head < log.passed) {
            Some((log, _)) => {
                Err(Error::Damaged(format!("the broker has lost writes to {}; restore again", log.name)))
            }
            None => Ok(()),
        }
    }

    /// Sends a log's batch, after the one before it has been stored.
    async fn send(&mut self, index: usize) -> Result<()> {
        if self.logs[index].batch.is_empty() {
            return Ok(());
        }
        while self.in_flight.len() >= BATCHES_IN_FLIGHT || self.is_sending(index) {
            self.wait_for_oldest().await?;
        }
        let log = &mut self.logs[index];
        self.gathered_bytes -= std::mem::take(&mut log.batch_bytes);
        let (journal, name, batch) = (self.journal.clone(), log.name.clone(), std::mem::take(&mut log.batch));
        let after = log.passed.back(batch.len() as u64);
        let storing = async move { retry_briefly(|| store(journal.broker(), &name, after, &batch)).await };
        self.in_flight.push_back((index, self.journal.host().run(storing).boxed()));
        Ok(())
    }

    fn is_sending(&self, index: usize) -> bool {
        self.in_flight.iter().any(|(other, _)| *other == index)
    }

    async fn wait_for_oldest(&mut self) -> Result<()> {
        let Some((_, storing)) = self.in_flight.pop_front() else { return Ok(()) };
        storing.await.unwrap_or_else(|| Err(Error::Unavailable("the process is ending".to_owned())))
    }
}

async fn store(broker: &dyn Broker, log: &str, mut after: Sequence, mut batch: &[Write]) -> Result<()> {
    loop {
        match broker.write_all(batch).await {
            Err(BrokerError::Conflict) => {}
            Err(BrokerError::Full) => {
                return Err(Error::Misconfigured(format!(
                    "{log} is full: raise EVERTURN_STORAGE_MIB, and run the restore again"
                )));
            }
            written => return Ok(written?),
        }
        // An unconfirmed try has landed, or another restore of this backup is ahead.
        let found = broker.state(log).await?.last_sequence;
        if found <= after {
            return Err(Error::Unavailable(format!("the broker disagrees about the end of {log}")));
        }
        (batch, after) = (batch.get(found.since(after) as usize..).unwrap_or_default(), found);
    }
}

async fn heads_of(journal: &Journal, logs: &[String]) -> Result<Vec<Sequence>> {
    let mut readings = Vec::new();
    for log in logs {
        readings
            .push(retry_briefly(move || async move { Ok(journal.broker().state(log).await?.last_sequence) }));
    }
    futures::future::try_join_all(readings).await
}
