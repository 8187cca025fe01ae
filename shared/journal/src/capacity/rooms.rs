//! Knows how full each log is, and keeps its reserves.
//!
//! New work stops at [`limits::STORAGE_PERCENT`](everturn_base::limits::STORAGE_PERCENT) of a log, work that has begun
//! at [`FINISHING_PERCENT`], and its small commits at [`SMALL_PERCENT`]. The rest is for cleaning up.

use std::{sync::Arc, time::Duration};

use everturn_base::Sequence;
use tokio::time::Instant;

use crate::{Error, Journal, Result, layout::Names};

pub(crate) const FINISHING_PERCENT: u64 = 96;
pub(crate) const SMALL_PERCENT: u64 = 98;
/// A commit up to this size is small. It is enough to record that some work has failed or was cancelled.
pub(crate) const SMALL_BYTES: u64 = 8 * 1024;
/// For new work, a reading plus this process's own writes since stands for a log's size this long.
pub(super) const TRUSTED_FOR: Duration = Duration::from_secs(1);
/// For any work, a log is read again once this process has written one such part of it.
const TRUSTED_PARTS: u64 = 1000;
/// A log that is too full to clean up grows by one such part, once.
const ENLARGED_BY_PART: u64 = 32;

#[derive(Clone, Copy, Debug)]
pub(super) struct Fill {
    pub bytes: u64,
    pub max_bytes: u64,
}

impl Fill {
    /// Returns how much is free below a share of the log.
    pub fn free(self, percent: u64) -> u64 {
        (self.max_bytes / 100 * percent).saturating_sub(self.bytes)
    }
}

/// What the broker said about a log.
#[derive(Clone, Copy)]
struct Reading {
    fill: Fill,
    asked_at: Instant,
    answered_at: Instant,
    /// This process had written this much to the log when it asked.
    written: u64,
}

#[derive(Default)]
pub(super) struct Room {
    reading: Option<Reading>,
    /// This process has written this much to the log in all.
    pub written: u64,
    /// This process has admitted this much, and is about to write it.
    pub reserved: u64,
    /// Whoever counts the log's bytes holds this, so that a process reads no message twice.
    pub counting: Arc<tokio::sync::Mutex<()>>,
}

impl Room {
    /// Returns how full the log is as far as this process knows. One that it has never read counts as boundless.
    pub fn fill(&self) -> Fill {
        let Fill { bytes, max_bytes } =
            self.reading.map_or(Fill { bytes: 0, max_bytes: u64::MAX }, |it| it.fill);
        Fill { bytes: bytes + self.written_since_reading(), max_bytes }
    }

    fn written_since_reading(&self) -> u64 {
        self.written - self.reading.map_or(0, |it| it.written)
    }

    /// Keeps the reading that was asked for last. An earlier one may hold a write that was in flight, which would then
    /// count twice.
    fn take(&mut self, new: Reading) {
        if self.reading.is_none_or(|old| (old.asked_at, old.written) <= (new.asked_at, new.written)) {
            self.reading = Some(new);
        }
    }

    pub fn is_read(&self) -> bool {
        self.reading.is_some()
    }

    pub fn is_recent(&self) -> bool {
        self.reading.is_some_and(|it| it.answered_at.elapsed() < TRUSTED_FOR)
    }

    /// Returns whether the reading is good enough to write `bytes` more of work that has begun. Time plays no part
    /// in that, so a turn on a quiet installation costs no reading.
    pub fn is_close_enough(&self, bytes: u64) -> bool {
        let trusted = self.reading.map_or(0, |it| it.fill.max_bytes / TRUSTED_PARTS);
        self.written_since_reading() + bytes <= trusted.max(SMALL_BYTES)
    }
}

impl Journal {
    /// Asks the broker how full a log is, and returns its last sequence.
    pub(super) async fn read_room(&self, log: &str) -> Result<Sequence> {
        let (written, asked_at) = (self.0.capacity.0.lock().room(log).written, Instant::now());
        let found = self.broker().state(log).await?;
        let fill = Fill { bytes: found.bytes, max_bytes: found.max_bytes };
        self.0.capacity.0.lock().room(log).take(Reading {
            fill,
            asked_at,
            answered_at: Instant::now(),
            written,
        });
        Ok(found.last_sequence)
    }

    /// Returns about how large the whole storage is, by the reading that admitting new work keeps current.
    pub async fn storage_bytes(&self) -> Result<u64> {
        let log = self.bucket().log().to_owned();
        if !self.0.capacity.0.lock().room(&log).is_read() {
            self.read_room(&log).await?;
        }
        Ok(Names::storage_bytes(self.0.capacity.0.lock().room(&log).fill().max_bytes))
    }

    /// Fails with [`Error::Full`] if `bytes` more would fill a log beyond a share of it.
    pub(crate) async fn keep_reserve(&self, log: &str, bytes: u64, percent: u64) -> Result<()> {
        let fits = |room: &Room| room.fill().free(percent) >= bytes;
        let is_known_to_fit = {
            let mut state = self.0.capacity.0.lock();
            let room = state.room(log);
            room.is_close_enough(bytes) && fits(room)
        };
        if is_known_to_fit {
            return Ok(());
        }
        Box::pin(self.read_room(log)).await?;
        if fits(self.0.capacity.0.lock().room(log)) { Ok(()) } else { Err(Error::Full) }
    }

    /// Makes a full log a little larger than its share, so that a removal can be recorded in it. This is safe to
    /// repeat, and adds nothing the second time. It fails with [`Error::Full`] if the broker has no more room.
    ///
    /// The log is never made smaller again, because the broker would drop its oldest messages to fit.
    pub async fn enlarge(&self, log: &str) -> Result<()> {
        // The checkpoints' log is never enlarged, so it shows the size that the operator chose.
        let chosen = self.broker().state(&self.names().checkpoints()).await?.max_bytes;
        let storage = Names::storage_bytes_by_checkpoints(chosen);
        let storage = storage.saturating_add(storage / ENLARGED_BY_PART);
        let buckets = [
            self.bucket().spec(Names::bucket_bytes(storage)),
            self.names().secrets_log(self.0.broker.clone(), storage),
        ];
        let mut specs = self.names().logs(self.layout(), storage).into_iter().chain(buckets);
        let spec = specs.find(|spec| spec.name == log).ok_or(Error::Full)?;
        if self.broker().state(log).await?.max_bytes < spec.max_bytes {
            self.broker().ensure(&spec, true).await?;
            tracing::warn!(
                log,
                max_bytes = spec.max_bytes,
                "a full log was enlarged, so that it can be cleaned up"
            );
        }
        Ok(())
    }

    /// Makes a write that cleaning up depends on, and enlarges its log if that is full.
    pub async fn write_even_if_full<T, F>(
        &self,
        log: &str,
        write: impl Fn() -> F,
    ) -> everturn_broker::Result<T>
    where
        F: Future<Output = everturn_broker::Result<T>>,
    {
        match write().await {
            Err(everturn_broker::Error::Full) => {}
            written => return written,
        }
        match Box::pin(self.enlarge(log)).await {
            Ok(()) => write().await,
            Err(Error::Unavailable(cause)) => Err(everturn_broker::Error::Unavailable(cause)),
            Err(_) => Err(everturn_broker::Error::Full),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_that_lands_during_a_reading_counts_once_after_the_next_whichever_is_answered_first() {
        let now = Instant::now();
        let reading = |asked_after_millis, written| Reading {
            fill: Fill { bytes: 100, max_bytes: 1000 },
            asked_at: now + Duration::from_millis(asked_after_millis),
            answered_at: now + Duration::from_millis(2),
            written,
        };
        let (during, after) = (reading(0, 0), reading(1, 100));
        for answers in [[during, after], [after, during]] {
            let mut room = Room { written: 100, ..Room::default() };
            for answer in answers {
                room.take(answer);
            }
            assert_eq!(room.fill().bytes, 100);
        }
    }
}
