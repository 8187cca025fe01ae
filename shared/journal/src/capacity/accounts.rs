//! Keeps a process's view of each project's use: the stored counts, and what this process has written since.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::{sync::Mutex, time::Instant};

use super::{Log, State, admission::Grace, counts::Counts, rooms::TRUSTED_FOR, transient::Window};
use crate::{Journal, Result, Stream};

/// A process has its writes counted once they make up one such part of the project's limit, or of the log's free room.
/// Until then other processes do not know of them.
const UNCOUNTED_PART: u64 = 64;
const LEAST_UNCOUNTED_BYTES: u64 = 16 * 1024;
const MOST_UNCOUNTED_BYTES: u64 = 8 << 20;
/// A project that is this far from its limits has its counts read less often.
const FAR_BYTES: u64 = 32 << 20;
const TRUSTED_WHEN_FAR: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Account {
    counts: Option<(Counts, Instant)>,
    /// This is when every log was last counted up to its end before the counts were read.
    pub counted_at: Option<Instant>,
    /// This process has written this much, which the counts may lack.
    uncounted: BTreeMap<Log, u64>,
    /// This process has admitted this much, and is about to write it.
    pub reserved: BTreeMap<Log, u64>,
    is_counting: bool,
    /// This is the project's limit in bytes, when it was last looked up.
    pub limit: Option<u64>,
    /// This process has written this much since it last judged a write of the project.
    pub unjudged: u64,
    /// This is present while the project is known to be too far over its limit to finish its work.
    pub grace: Option<Grace>,
    /// This says whether the installation had another project, and when that was found out.
    pub has_neighbours: Option<(bool, Instant)>,
    /// This many sealed values are about to be stored, and they have this many bytes.
    pub sealing: (u32, u64),
    pub pushed: Window,
    pub passing: Window,
    /// Whoever reads the counts holds this, so that an older reading never replaces a newer one.
    reading: Arc<Mutex<()>>,
    /// Whoever changes the counts holds this, so that a process does not race with itself.
    changing: Arc<Mutex<()>>,
}

impl Account {
    /// Returns whether the counts are recent enough for a project that has this much room left.
    pub fn is_trusted(&self, spare_bytes: u64) -> bool {
        let life = if spare_bytes > FAR_BYTES { TRUSTED_WHEN_FAR } else { TRUSTED_FOR };
        self.counts.as_ref().is_some_and(|(_, read_at)| read_at.elapsed() < life)
    }

    /// Returns whether the counts are exact enough to refuse a write by. While this process's writes are being counted,
    /// some may be both in the counts and on top of them.
    pub fn is_exact(&self) -> bool {
        !self.is_counting && self.counted_at.is_some_and(|at| at.elapsed() < TRUSTED_FOR)
    }

    fn counts(&self) -> impl Iterator<Item = (&String, &super::counts::Count)> {
        self.counts.iter().flat_map(|(counts, _)| &counts.logs)
    }

    /// Returns how much the project holds in one log, or in all of them.
    pub fn bytes(&self, log: Option<Log>) -> u64 {
        let key = log.map(Log::key);
        let counted = self.counts().filter(|(other, _)| key.as_ref().is_none_or(|key| key == *other));
        let own = self.uncounted.iter().chain(&self.reserved);
        let own = own.filter(|(other, _)| log.is_none_or(|log| log == **other));
        counted.map(|(_, count)| count.bytes).chain(own.map(|(_, bytes)| *bytes)).sum()
    }

    /// Returns how much the project holds in one shard's catalogue, or in all of them.
    pub fn entry_bytes(&self, shard: Option<u32>) -> u64 {
        let key = shard.map(|shard| Log::Shard(shard).key());
        let counted = self.counts().filter(|(other, _)| key.as_ref().is_none_or(|key| key == *other));
        counted.map(|(_, count)| count.entry_bytes).sum()
    }
}

impl Journal {
    pub(super) fn changing_lock(&self, project: &str) -> Arc<Mutex<()>> {
        self.0.capacity.0.lock().account(project).changing.clone()
    }

    /// Counts these logs up to their ends, and then reads a project's counts.
    pub(super) async fn read_account(&self, project: &str, logs: &[Log]) -> Result<()> {
        let asked_at = Instant::now();
        let reading = self.0.capacity.0.lock().account(project).reading.clone();
        let _alone = reading.lock().await;
        let (began_at, mut counted) = {
            let mut state = self.0.capacity.0.lock();
            let account = state.account(project);
            // A reading that began while this one waited for its turn does as well.
            let read_at = account.counts.as_ref().map(|(_, read_at)| *read_at);
            if (if logs.is_empty() { read_at } else { account.counted_at }) > Some(asked_at) {
                return Ok(());
            }
            (Instant::now(), account.uncounted.clone())
        };
        counted.retain(|log, _| logs.contains(log));
        futures::future::try_join_all(logs.iter().map(|log| self.count_up(*log))).await?;
        let counts = self.counts_of(project).await?;

        let mut state = self.0.capacity.0.lock();
        let account = state.account(project);
        account.counts = Some((counts, began_at));
        if logs.len() == self.counted_logs().len() {
            account.counted_at = Some(began_at);
        }
        for (log, bytes) in counted {
            account.uncounted.entry(log).and_modify(|uncounted| *uncounted = uncounted.saturating_sub(bytes));
        }
        Ok(())
    }

    /// Counts a log, and then any other that has become due meanwhile, because no later write may come to have it counted.
    async fn count_own_writes(self, project: String, log: Log) {
        let mut due = Some(log);
        while let Some(log) = due {
            if let Log::Shard(shard) = log {
                self.catalogue_and_count(shard).await;
            }
            let counted = self.read_account(&project, &[log]).await;
            if let Err(error) = &counted {
                tracing::debug!(project, %error, "the project's stored bytes were not counted");
            }
            let mut state = self.0.capacity.0.lock();
            // The log that was just counted comes last, so that a busy one keeps no other waiting.
            let mut logs = self.counted_logs();
            logs.sort_by_key(|other| (*other <= log, *other));
            due = logs.into_iter().find(|log| counted.is_ok() && self.is_due(&mut state, &project, *log));
            state.account(&project).is_counting = due.is_some();
        }
    }

    /// Returns whether this process has written enough to a log for a project to have it counted.
    fn is_due(&self, state: &mut State, project: &str, log: Log) -> bool {
        let free = state.room(&log.name(self.names())).fill().free(super::FINISHING_PERCENT);
        let account = state.account(project);
        let most = free.min(account.limit.unwrap_or(u64::MAX)) / UNCOUNTED_PART;
        let most = most.clamp(LEAST_UNCOUNTED_BYTES, MOST_UNCOUNTED_BYTES);
        account.uncounted.get(&log).is_some_and(|uncounted| *uncounted >= most)
    }
}

impl Stream {
    /// Records that this process has written to a log, and has that counted once it is enough to matter.
    pub(crate) fn note_written(&self, log: Log, bytes: u64) {
        let (journal, project) = (&self.0.journal, self.id().project());
        let mut state = journal.0.capacity.0.lock();
        state.room(&log.name(self.names())).written += bytes;
        let account = state.account(project);
        account.unjudged += bytes;
        let uncounted = account.uncounted.entry(log).or_default();
        *uncounted += bytes;
        if *uncounted >= LEAST_UNCOUNTED_BYTES
            && !account.is_counting
            && journal.is_due(&mut state, project, log)
        {
            state.account(project).is_counting = true;
            drop(state);
            self.host().spawn(journal.clone().count_own_writes(project.to_owned(), log)).detach();
        }
    }
}
