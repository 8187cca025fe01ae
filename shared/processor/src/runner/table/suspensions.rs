//! Wakes a suspended project's streams when the suspension is lifted. Until then they sleep, and cost nothing.

use std::{sync::Arc, time::Duration};

use everturn_base::Timestamp;
use everturn_fleet::{Due, Waiting};

use super::{Admission, State, StreamTable};
use crate::{plan::SuspensionCheck, runner::actor::Owed};

/// How often a worker looks in its cache for the end of a suspension.
const CHECK_EVERY: Duration = Duration::from_millis(500);
/// A watch ends after this long, so that none outlives its project. The streams that still wait start another.
const WATCH_TIME: Duration = Duration::from_secs(6 * 60 * 60);

impl Owed {
    /// Marks the stream's `due` entry, so that the next owner watches for the end of the suspension too.
    pub(in crate::runner) fn wait_for_lifting(&mut self, now: Timestamp) {
        self.timer = Some((self.timer.map_or(now + WATCH_TIME, |(time, _)| time), Waiting::Suspended));
    }
}

impl State {
    /// Returns whether an entry waits for the end of a suspension for which this worker does not watch. Its stream
    /// must be woken, since only its plan knows how to check.
    pub(super) fn is_unwatched(&self, project: &str, due: &Due) -> bool {
        due.waiting == Waiting::Suspended && !self.suspensions.contains_key(project)
    }
}

impl StreamTable {
    pub(in crate::runner) fn watch_suspension(self: &Arc<Self>, project: &str, check: SuspensionCheck) {
        let mut state = self.state.lock();
        if state.suspensions.contains_key(project) {
            return;
        }
        let (table, journal, name) = (Arc::downgrade(self), self.journal.clone(), project.to_owned());
        let watching = async move {
            let lifted = async {
                while check(journal.clone(), name.clone()).await.unwrap_or(true) {
                    tokio::time::sleep(CHECK_EVERY).await;
                }
            };
            let _lifted_or_old = tokio::time::timeout(WATCH_TIME, lifted).await;
            if let Some(table) = table.upgrade() {
                table.end_watch(&name);
            }
        };
        state.suspensions.insert(project.to_owned(), self.journal.host().spawn(watching));
    }

    fn end_watch(self: &Arc<Self>, project: &str) {
        let state = &mut *self.state.lock();
        state.suspensions.remove(project);
        let mut sleeping = Vec::new();
        for (number, partition) in &state.partitions {
            for (_, awake) in partition.awake.iter().filter(|((_, stream), _)| stream.project() == project) {
                awake.mailbox.wake_up.notify_one();
            }
            for (key, (_, slot)) in &partition.asleep {
                if key.1.project() == project
                    && slot.due().is_some_and(|due| due.waiting == Waiting::Suspended)
                {
                    sleeping.push((*number, key.clone()));
                }
            }
        }
        for (number, key) in sleeping {
            self.wake(state, number, &key, Admission::Unasked);
        }
    }
}
