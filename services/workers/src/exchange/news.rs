//! Decides which of a worker's leases its open claim should look at.
//!
//! A replica cannot tell a lease that has ended from one whose stream has moved, so the claim reads the truth.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use everturn_sdk::tokio::time::Instant;

/// A worker may go on naming a lease that it has heard about. Telling it again at once would make its claims spin.
const TELL_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// Leases are named by their nonces.
#[derive(Default)]
pub(super) struct News {
    /// This replica has stopped watching these, at these times.
    unwatched: BTreeMap<String, Instant>,
    /// The open claim has been asked to look at these.
    asked: BTreeSet<String>,
    told: BTreeMap<String, Instant>,
}

impl News {
    /// Takes note of a claim or its repetition. Whatever an earlier one was asked may have been lost.
    pub fn begin_round(&mut self, holding: &BTreeSet<String>) {
        self.asked.clear();
        self.told.retain(|_, at| at.elapsed() < TELL_AGAIN_AFTER);
        // A lease may end before the first claim that names it.
        self.unwatched.retain(|lease, at| holding.contains(lease) || at.elapsed() < TELL_AGAIN_AFTER);
    }

    pub fn note_unwatched(&mut self, lease: &str) {
        self.asked.remove(lease);
        self.told.remove(lease);
        self.unwatched.insert(lease.to_owned(), Instant::now());
    }

    pub fn note_live(&mut self, lease: &str) {
        self.unwatched.remove(lease);
    }

    pub fn note_told(&mut self, lease: String) {
        self.told.insert(lease, Instant::now());
    }

    /// Returns the held leases that the claim is now to look at.
    pub fn take(&mut self, holding: &BTreeSet<String>, is_cancelled: impl Fn(&str) -> bool) -> Vec<String> {
        let has_news = |lease: &&String| self.unwatched.contains_key(*lease) || is_cancelled(lease);
        let is_due = |lease: &&String| !self.told.contains_key(*lease) && !self.asked.contains(*lease);
        let leases = Vec::from_iter(holding.iter().filter(has_news).filter(is_due).cloned());
        self.asked.extend(leases.iter().cloned());
        leases
    }
}
