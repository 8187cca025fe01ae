//! Lets a question ask the indexer to catch up, and wait for that.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use everturn_sdk::StreamId;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, timeout},
};

/// A search of conversations may miss what is younger than this.
const LONGEST_LAG: Duration = Duration::from_millis(1200);
/// Past this lag, a search has the indexer catch up behind it, so that the next one need not wait.
const USUAL_LAG: Duration = Duration::from_millis(500);
/// How long a question waits for the indexer to read the journal.
const JOURNAL_WAIT: Duration = Duration::from_secs(5);
/// How long a question waits for files to be read, which can take minutes.
const FOLDER_WAIT: Duration = Duration::from_secs(1);

pub(crate) struct Freshness {
    pub(super) state: watch::Sender<State>,
    /// Tells the indexer that somebody waits.
    pub(super) wanted: Notify,
}

#[derive(Default)]
pub(super) struct State {
    /// The index shows all conversations and memories as they were at this time, or later.
    pub read_at: Option<Instant>,
    /// The folders and memories that are known to have changed since, each with the time when that was learnt.
    pub changed: BTreeMap<StreamId, Instant>,
    /// The folders whose changes have been noticed, and are not indexed yet.
    pub folders: BTreeSet<StreamId>,
    /// The index has held all that the journal had when it was opened.
    pub is_built: bool,
}

impl Freshness {
    pub fn new() -> Self {
        Self { state: watch::Sender::new(State::default()), wanted: Notify::new() }
    }

    async fn until(&self, condition: impl Fn(&State) -> bool) {
        let _never_closed = self.state.subscribe().wait_for(condition).await.map(drop);
    }

    pub async fn built(&self) {
        self.until(|state| state.is_built).await;
    }

    /// Has the indexer read all that the journal holds now, and returns whether it did so in time.
    pub async fn catch_up(&self) -> bool {
        let now = Some(Instant::now());
        self.wanted.notify_one();
        timeout(JOURNAL_WAIT, self.until(|state| state.read_at >= now)).await.is_ok()
    }

    /// Waits briefly until the conversations are recent enough for a search.
    pub async fn for_conversations(&self) {
        let lag = self.state.borrow().read_at.map_or(Duration::MAX, |time| time.elapsed());
        if lag > LONGEST_LAG {
            self.catch_up().await;
        } else if lag > USUAL_LAG {
            self.wanted.notify_one();
        }
    }

    /// Waits briefly for the known changes to some folders or memories, and returns whether all are indexed.
    pub async fn for_streams(&self, streams: &[StreamId]) -> bool {
        let has_changed = |state: &State| streams.iter().any(|stream| state.changed.contains_key(stream));
        if has_changed(&self.state.borrow()) && !self.catch_up().await {
            return false;
        }
        let are_read = |state: &State| !streams.iter().any(|stream| state.folders.contains(stream));
        timeout(FOLDER_WAIT, self.until(are_read)).await.is_ok()
    }
}
