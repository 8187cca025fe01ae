//! Limits what a project writes that lapses by itself: pushed frames and passing blobs. Nobody could subtract those
//! from the counts, so each process remembers what it has let in during their life.

use std::time::Duration;

use everturn_base::limits;
use tokio::time::Instant;

use super::{Log, OverLimit, weight};
use crate::{Error, Result, Stream, layout::LIVE_AGE};

/// Through one process, a project may push one such part of the live log within the life of a frame.
const LIVE_PART: u64 = 4;

/// Adds up bytes for about one lifetime. It keeps two sums, and forgets the older one gradually.
#[derive(Default)]
pub(super) struct Window {
    began_at: Option<Instant>,
    earlier: u64,
    current: u64,
}

impl Window {
    /// Adds `bytes`, unless that would make the sum larger than `most`.
    fn try_add(&mut self, bytes: u64, life: Duration, most: u64) -> bool {
        let mut age = self.began_at.get_or_insert_with(Instant::now).elapsed();
        if age >= life {
            let earlier = if age < life.saturating_mul(2) { self.current } else { 0 };
            (*self, age) = (Self { began_at: Some(Instant::now()), earlier, current: 0 }, Duration::ZERO);
        }
        let remembered = (self.earlier as f64 * (1.0 - age.div_duration_f64(life))) as u64;
        let fits = remembered + self.current + bytes <= most;
        self.current += if fits { bytes } else { 0 };
        fits
    }
}

impl Stream {
    /// Fails if the project has no room to push this much streamed text from outside. The live log drops its oldest
    /// frames when it is full, and those would be other projects'.
    pub async fn check_room_to_push(&self, bytes: usize) -> Result<()> {
        let (journal, project, log) = (self.journal(), self.id().project(), self.names().live());
        self.check_room_to_go_on().await?;
        if !journal.0.capacity.0.lock().room(&log).is_read() {
            journal.read_room(&log).await?;
        }
        let fits = {
            let mut state = journal.0.capacity.0.lock();
            let most = state.room(&log).fill().max_bytes / LIVE_PART;
            state.account(project).pushed.try_add(weight(&self.0.address, bytes), LIVE_AGE, most)
        };
        // An empty push only says that its sender is still at work.
        if fits || bytes == 0 || journal.is_alone(project).await? {
            return Ok(());
        }
        Err(Error::OverLimit(OverLimit::share(OverLimit::STORAGE, "streamed text")))
    }

    /// Fails if the project has no room for a blob that lapses after `life`.
    pub(crate) async fn check_room_to_pass(&self, bytes: u64, life: Duration) -> Result<()> {
        let (journal, project, log) = (self.journal(), self.id().project(), Log::Blobs.name(self.names()));
        journal.keep_reserve(&log, bytes, super::FINISHING_PERCENT).await?;
        let share = journal.quota(project).await?.share;
        let fits = {
            let mut state = journal.0.capacity.0.lock();
            let fill = state.room(&log).fill();
            let most = fill.free(limits::STORAGE_PERCENT).saturating_mul(share.unwrap_or(u64::MAX));
            // Most of these blobs are discarded at once, so their sum matters only when the log is crowded.
            let most = if fill.bytes + bytes <= most { u64::MAX } else { most };
            let fits = state.account(project).passing.try_add(bytes, life, most);
            state.room(&log).written += if fits { bytes } else { 0 };
            fits
        };
        if fits || journal.is_alone(project).await? {
            return Ok(());
        }
        Err(Error::OverLimit(OverLimit::share(OverLimit::STORAGE, "webhooks that wait")))
    }
}
