//! Finds the stream whose hooks kill workers, by an abort, a stack overflow or a lack of memory.
//!
//! A worker that dies this way can record nothing, so it must say beforehand what it is about to do. That takes
//! synced writes, and is done only in a partition whose owners keep dying. There each stream with inherited work
//! has a *trial*, one stream at a time: the worker counts its own death in the stream's `due` entry, runs one
//! pass, and takes the count back. A count that stays is a death during that pass. One such death may be chance,
//! so a stream is stopped only after several in a row.

use std::time::Duration;

use everturn_base::{Offset, limits};
use everturn_fleet::Due;
use tokio::sync::OwnedMutexGuard;

use super::{Actor, actor::Halt};
use crate::Processor;

/// One death is an ordinary crash, and its successor must be quick.
const OWNER_DEATHS_BEFORE_TRIALS: u32 = 2;
/// A suspect waits this long before its trial, so that it is not blamed again for an attempt that the last stream
/// has launched.
const QUIET_TIME: Duration = Duration::from_millis(500);

pub(super) struct Trial {
    /// How many workers in a row have died in this stream's trials.
    pub deaths: u32,
    is_needed: bool,
    has_begun: bool,
    lock: Option<OwnedMutexGuard<()>>,
}

impl Trial {
    pub fn of(due: Option<&Due>, owner_deaths: u32) -> Self {
        let counted = due.map_or(0, |due| due.deaths);
        let was_handed_over = due.and_then(|due| due.owner_deaths).is_some_and(|then| owner_deaths <= then);
        let deaths = counted.saturating_sub(was_handed_over.into());
        Self { deaths, is_needed: counted > 0, has_begun: false, lock: None }
    }

    pub fn is_needed(&self) -> bool {
        self.is_needed
    }

    pub fn has_failed(&self) -> bool {
        self.deaths >= limits::HOOK_DEATHS
    }

    /// Notes that the pass has ended, if only in a panic, and the worker is alive.
    pub fn note_survival(&mut self) {
        if std::mem::take(&mut self.has_begun) {
            (self.deaths, self.is_needed) = (0, false);
        }
    }

    pub fn release_lock(&mut self) {
        self.lock = None;
    }
}

impl<P: Processor> Actor<P> {
    /// Puts the stream on trial if its inherited work may have killed earlier owners. Call it once the first mail
    /// has been taken. Work that arrived under this owner has killed no earlier one.
    pub(super) fn suspect_inherited_work(&mut self) {
        if self.progress.must_refresh && self.context.owner_deaths > 0 {
            self.context.mailbox.note_inherited_work();
            self.trial.is_needed |= self.context.owner_deaths >= OWNER_DEATHS_BEFORE_TRIALS;
        }
    }

    pub(super) async fn begin_trial(&mut self) -> Result<(), Halt> {
        self.trial.lock = Some(self.context.table.trial_lock.clone().lock_owned().await);
        if self.trial.deaths > 0 {
            tokio::time::sleep(QUIET_TIME).await;
        }
        // The entry is due at once, so whoever finds it folds the stream before anything is taken as done.
        let due = Due {
            open: self.observations.open,
            deaths: self.trial.deaths + 1,
            owner_deaths: Some(self.context.owner_deaths),
            ..self.progress.to_due()
        };
        self.store_due(Some(due)).await?;
        self.trial.has_begun = true;
        Ok(())
    }

    /// Stops a stream that has kept killing workers. It then waits for another build or for an operator, and has
    /// one more trial.
    pub(super) async fn stop_as_deadly(&mut self) -> Result<(), Halt> {
        let tried_through = self.context.slot.due().map_or(Offset::ZERO, |due| due.through);
        self.trip(Halt::Deadly).await?;
        self.trial.deaths = limits::HOOK_DEATHS - 1;
        // A removal that came since the last trial must still lift the stop.
        if let Some(stop) = &mut self.stop {
            stop.read_through = tried_through;
        }
        Ok(())
    }
}
