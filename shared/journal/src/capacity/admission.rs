//! Judges whether a project may write, by its limit and by its share of each log.

use everturn_base::limits;

use super::{
    FINISHING_PERCENT, Log, OverLimit, SMALL_BYTES, State,
    quota::{Quota, is_internal, is_operators},
};
use crate::{Append, Error, Journal, Outcome, Result, Stream, writer::INLINE_BYTES};

/// Work that has begun may take a project over its limit by one such part of it.
const FINISHING_PART: u64 = 8;
/// Beyond that, each process lets a project write one such part of a shard to wind its work down, and as much again to
/// clean up.
const GRACE_PART: u64 = 100;
const LEAST_GRACE_BYTES: u64 = 256 * 1024;
/// A stream's timers are not counted. Each stream is taken to have one, of this many times its catalogue entry's size.
const TIMER_TO_ENTRY: u64 = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    New,
    Begun,
}

/// Room that is promised to a write. Hold it until the write has ended, so that writes which are admitted at the same
/// time cannot all count on the same room.
pub struct Reservation {
    journal: Journal,
    project: String,
    log: Log,
    bytes: u64,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut state = self.journal.0.capacity.0.lock();
        state.room(&self.log.name(self.journal.names())).reserved -= self.bytes;
        *state.account(&self.project).reserved.entry(self.log).or_default() -= self.bytes;
    }
}

/// What a project has written since it went too far over its limit to finish its work.
#[derive(Default)]
pub(super) struct Grace {
    winding_down: u64,
    cleaning_up: u64,
    /// This is the least that the project has held meanwhile.
    least_held: u64,
}

/// One of the logs that a write bears on.
#[derive(Clone, Copy)]
enum Store {
    Counted(Log),
    Catalogue(u32),
    /// Timers share this bucket with the heartbeats. If those could not be written, no worker could free any room.
    Fleet,
}

impl Store {
    fn name(self, journal: &Journal) -> String {
        match self {
            Self::Counted(log) => log.name(journal.names()),
            Self::Catalogue(shard) => journal.names().catalogue(shard),
            Self::Fleet => journal.bucket().log().to_owned(),
        }
    }

    fn holds(self) -> &'static str {
        match self {
            Self::Counted(Log::Shard(_)) => "events",
            Self::Counted(Log::Blobs) => "files and large events",
            Self::Catalogue(_) => "streams",
            Self::Fleet => "timers",
        }
    }
}

struct Request<'a> {
    project: &'a str,
    stage: Stage,
    log: Log,
    bytes: u64,
    /// Each store is paired with its log's name.
    stores: Vec<(Store, String)>,
}

enum Refusal {
    Full,
    /// The verdict depends on the project's counts, and they are missing or too old.
    NeedsCounts,
    Over(OverLimit),
}

impl Request<'_> {
    fn bytes_in(&self, store: Store) -> u64 {
        if matches!(store, Store::Counted(log) if log == self.log) { self.bytes } else { 0 }
    }

    /// Reserves the room if the write is admitted. With `has_counts`, the counts have just been read.
    fn judge(&self, state: &mut State, quota: Quota, has_counts: bool) -> std::result::Result<(), Refusal> {
        let percent = if self.stage == Stage::New { limits::STORAGE_PERCENT } else { FINISHING_PERCENT };
        // Each bound is what the project would hold, the most that it may, and where. `None` stands for all logs.
        let mut bounds = Vec::new();
        if let Some(limit) = quota.bytes {
            let margin = if self.stage == Stage::New { 0 } else { limit / FINISHING_PART };
            let held = state.account(self.project).bytes(None) + self.bytes.max(1);
            bounds.push((held, limit.saturating_add(margin), None));
        }
        for (store, name) in &self.stores {
            let (room, bytes) = (state.room(name), self.bytes_in(*store));
            let reserved = room.reserved;
            let (all, free) = (room.fill().bytes + reserved, room.fill().free(percent));
            let free = free.checked_sub(reserved + bytes).filter(|free| *free > 0).ok_or(Refusal::Full)?;
            let most = quota.share.map_or(u64::MAX, |share| free.saturating_mul(share));
            // While the whole log holds less than the project may, the project's counts do not matter.
            if all + bytes > most && !matches!(store, Store::Counted(Log::Blobs) if bytes == 0) {
                let account = state.account(self.project);
                let held = match *store {
                    Store::Counted(log) => account.bytes(Some(log)),
                    Store::Catalogue(shard) => account.entry_bytes(Some(shard)),
                    Store::Fleet => account.entry_bytes(None) * TIMER_TO_ENTRY,
                };
                bounds.push((held.min(all) + bytes, most, Some(*store)));
            }
        }
        let account = state.account(self.project);
        let spare = bounds.iter().map(|(held, most, _)| most.saturating_sub(*held)).min();
        if !has_counts && spare.is_some_and(|spare| !account.is_trusted(spare)) {
            return Err(Refusal::NeedsCounts);
        }
        match bounds.into_iter().find(|(held, most, _)| held > most) {
            Some((_, _, Some(store))) => {
                Err(Refusal::Over(OverLimit::share(OverLimit::STORAGE, store.holds())))
            }
            Some((_, _, None)) => {
                let mebibytes = quota.bytes.unwrap_or_default() >> 20;
                let met = format!("this project would store more than its {mebibytes} MiB");
                Err(Refusal::Over(OverLimit { limit: OverLimit::STORAGE, met }))
            }
            None => {
                *account.reserved.entry(self.log).or_default() += self.bytes;
                if let Some((_, name)) = self.stores.iter().find(|(store, _)| self.bytes_in(*store) > 0) {
                    state.room(name).reserved += self.bytes;
                }
                Ok(())
            }
        }
    }
}

impl Stream {
    /// Fails if new work of this size would take the project over its limit, with [`Error::OverLimit`], or would eat
    /// into the reserve, with [`Error::Full`].
    pub async fn check_room(&self, bytes: usize) -> Result<()> {
        self.reserve_room(bytes).await.map(drop)
    }

    /// Works like [`Stream::check_room`], and keeps the room for the caller's append.
    pub async fn reserve_room(&self, bytes: usize) -> Result<Reservation> {
        self.reserve(Stage::New, self.log_for(bytes), bytes as u64).await
    }

    /// Works like [`Stream::reserve_room`], for blobs of this size in all.
    pub async fn reserve_room_for_blobs(&self, bytes: usize) -> Result<Reservation> {
        self.reserve(Stage::New, Log::Blobs, bytes as u64).await
    }

    /// Fails if work that has begun has no room for a further step. It asks the broker nothing until this process has
    /// written a few pages for the project.
    pub async fn check_room_to_go_on(&self) -> Result<()> {
        self.journal().keep_reserve(&self.log(), 1, FINISHING_PERCENT).await?;
        self.check_margin(0).await
    }

    /// Appends events from outside that end or steer work which has begun. They may take the project a little over its
    /// limit.
    pub async fn append_to_finish(&self, append: Append) -> Result<Outcome> {
        let bytes = append.bytes();
        if append.cleans_up() {
            self.append(append).await
        } else if bytes as u64 <= SMALL_BYTES {
            self.within_grace(false, bytes, self.append(append)).await
        } else {
            let _room = self.reserve(Stage::Begun, self.log_for(bytes), bytes as u64).await?;
            self.append(append).await
        }
    }

    /// Fails if work that has begun has no room for a blob. While the project has room reserved for blobs, it was
    /// within its limit a moment ago, and this blob may be the one that the room is for.
    pub(crate) async fn check_room_to_put(&self, bytes: u64) -> Result<()> {
        let is_reserved = {
            let mut state = self.journal().0.capacity.0.lock();
            state.account(self.id().project()).reserved.get(&Log::Blobs).is_some_and(|all| *all >= bytes)
        };
        if is_reserved {
            return self.journal().keep_reserve(&self.names().blobs(), bytes, FINISHING_PERCENT).await;
        }
        self.reserve(Stage::Begun, Log::Blobs, bytes).await.map(drop)
    }

    fn log_for(&self, bytes: usize) -> Log {
        if bytes <= INLINE_BYTES { Log::Shard(self.0.shard) } else { Log::Blobs }
    }

    /// Fails if the project is too far over its limit to finish its work, or the shard is too full for that.
    async fn check_margin(&self, bytes: u64) -> Result<()> {
        let (capacity, project) = (&self.journal().0.capacity.0, self.id().project());
        {
            let mut state = capacity.lock();
            let account = state.account(project);
            if account.grace.is_none() && account.unjudged + bytes <= SMALL_BYTES {
                return Ok(());
            }
        }
        let verdict = self.reserve(Stage::Begun, Log::Shard(self.0.shard), 0).await.map(drop);
        let mut state = capacity.lock();
        let account = state.account(project);
        match verdict {
            Ok(()) => (account.grace, account.unjudged) = (None, 0),
            // The operator's own writes are bounded by the reserves alone.
            Err(Error::Full) if is_operators(project) => return Ok(()),
            Err(Error::Full | Error::OverLimit(_)) => {
                let held = account.bytes(None);
                let grace = account.grace.get_or_insert(Grace { least_held: held, ..Grace::default() });
                // Cleaning up that frees room may go on for as long as it does.
                if held < grace.least_held {
                    *grace = Grace { least_held: held, ..Grace::default() };
                }
            }
            Err(_) => {}
        }
        verdict
    }

    /// Runs an append that a project may make even far over its limit, until such appends add up. Without that bound,
    /// a project could fill a shard with its failures or its erasures.
    pub(crate) async fn within_grace(
        &self,
        cleans_up: bool,
        bytes: usize,
        appending: impl Future<Output = Result<Outcome>>,
    ) -> Result<Outcome> {
        let over_limit = match self.check_margin(bytes as u64).await {
            Ok(()) => return appending.await,
            Err(error @ (Error::Full | Error::OverLimit(_))) => error,
            // A project whose limits cannot be read can still wind down and clean up.
            Err(Error::Damaged(_) | Error::TooNew(_)) => return appending.await,
            Err(error) => return Err(error),
        };
        let spend = |bytes: u64| {
            let mut state = self.journal().0.capacity.0.lock();
            let most = (state.room(&self.log()).fill().max_bytes / GRACE_PART).max(LEAST_GRACE_BYTES);
            let Some(grace) = &mut state.account(self.id().project()).grace else { return true };
            let spent = if cleans_up { &mut grace.cleaning_up } else { &mut grace.winding_down };
            *spent += bytes;
            *spent < most
        };
        if !spend(0) {
            return Err(over_limit);
        }
        let outcome = appending.await?;
        if matches!(outcome, Outcome::Committed(_)) {
            spend(super::weight(&self.0.address, bytes));
        }
        Ok(outcome)
    }

    async fn reserve(&self, stage: Stage, log: Log, bytes: u64) -> Result<Reservation> {
        let (journal, project, shard) = (&self.0.journal, self.id().project(), self.0.shard);
        // The operator must be able to suspend a project, or to change its limits, when new work is refused.
        let stage = if is_internal(project) { Stage::Begun } else { stage };
        let stores = match stage {
            Stage::New => vec![
                Store::Counted(Log::Shard(shard)),
                Store::Counted(Log::Blobs),
                Store::Catalogue(shard),
                Store::Fleet,
            ],
            Stage::Begun => vec![Store::Counted(log)],
        };
        let stores = stores.into_iter().map(|store| (store, store.name(journal))).collect();
        Box::pin(journal.admit(&Request { project, stage, log, bytes, stores })).await?;
        Ok(Reservation { journal: journal.clone(), project: project.to_owned(), log, bytes })
    }
}

impl Journal {
    /// Judges a write by what this process knows. Before it refuses one, it makes sure by asking the broker.
    async fn admit(&self, request: &Request<'_>) -> Result<()> {
        let project = request.project;
        let mut quota = self.quota(project).await?;
        let (mut has_rooms, mut has_counts, mut is_exact) =
            (self.read_rooms(request, false).await?, false, false);
        loop {
            let (verdict, was_counted, is_still_exact) = {
                let mut state = self.0.capacity.0.lock();
                let verdict = request.judge(&mut state, quota, has_counts);
                let account = state.account(project);
                (verdict, account.counted_at.is_some(), account.is_exact())
            };
            let Err(refusal) = verdict else { return Ok(()) };
            match refusal {
                Refusal::Full | Refusal::Over(_) if !has_rooms => {
                    has_rooms = self.read_rooms(request, true).await?
                }
                Refusal::Full => return Err(Error::Full),
                _ if quota.share.is_some() && self.is_alone(project).await? => quota.share = None,
                Refusal::Over(over) if is_exact || is_still_exact => {
                    return Err(Error::OverLimit(over));
                }
                Refusal::NeedsCounts if was_counted => {
                    self.read_account(project, &[]).await?;
                    has_counts = true;
                }
                Refusal::NeedsCounts | Refusal::Over(_) => {
                    self.read_account(project, &self.counted_logs()).await?;
                    (has_counts, is_exact) = (true, true);
                }
            }
        }
    }

    /// Reads how full the request's logs are: all of them, or those whose readings are too old. Returns whether it has
    /// read all.
    async fn read_rooms(&self, request: &Request<'_>, is_forced: bool) -> Result<bool> {
        let mut stale = Vec::new();
        for (store, name) in &request.stores {
            let mut state = self.0.capacity.0.lock();
            let room = state.room(name);
            let is_trusted = match request.stage {
                Stage::New => room.is_recent(),
                Stage::Begun => room.is_read() && room.is_close_enough(request.bytes_in(*store)),
            };
            if is_forced || !is_trusted {
                stale.push(name);
            }
        }
        let has_all = stale.len() == request.stores.len();
        futures::future::try_join_all(stale.into_iter().map(|name| self.read_room(name))).await?;
        Ok(has_all)
    }
}
