//! Refusing new work before the storage is full, without polling.

use std::{collections::HashMap, time::Duration};

use everturn_base::limits;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{Error, Journal, Result, Stream};

/// How long a reading, plus this process's own writes since, stands for a log's size.
const TRUSTED_FOR: Duration = Duration::from_secs(1);
/// The broker stores a subject and headers with each message.
const OVERHEAD_BYTES: u64 = 256;

#[derive(Default)]
pub(crate) struct Usage(Mutex<HashMap<String, Room>>);

struct Room {
    bytes: u64,
    read_at: Instant,
}

impl Journal {
    pub(crate) fn note_written(&self, log: &str, bytes: usize) {
        if let Some(room) = self.0.usage.0.lock().get_mut(log) {
            room.bytes = room.bytes.saturating_sub(bytes as u64 + OVERHEAD_BYTES);
        }
    }

    async fn check_room_in(&self, log: String, bytes: u64) -> Result<()> {
        let is_enough = |room: &Room| room.bytes > bytes && room.read_at.elapsed() < TRUSTED_FOR;
        if self.0.usage.0.lock().get(&log).is_some_and(is_enough) {
            return Ok(());
        }
        let state = self.broker().state(&log).await?;
        let room = (state.max_bytes / 100 * limits::STORAGE_PERCENT).saturating_sub(state.bytes);
        self.0.usage.0.lock().insert(log, Room { bytes: room, read_at: Instant::now() });
        if room > bytes { Ok(()) } else { Err(Error::Full) }
    }
}

impl Stream {
    /// Fails with [`Error::Full`] when new work of this size would eat into the reserve.
    pub async fn check_room(&self, bytes: usize) -> Result<()> {
        let (inline, spilled) =
            if bytes < limits::COMMIT_BYTES { (bytes as u64, 0) } else { (0, bytes as u64) };
        let journal = self.journal();
        futures::try_join!(
            journal.check_room_in(self.log(), inline),
            journal.check_room_in(self.names().blobs(), spilled),
            // Timers share it with the heartbeats, without which nothing could free it.
            journal.check_room_in(journal.bucket().log().to_owned(), 0),
            journal.check_room_in(self.names().catalogue(self.0.shard), 0),
        )?;
        Ok(())
    }
}
