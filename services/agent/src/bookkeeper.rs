//! Adds the usage in the commits of this worker's partitions to their projects' ledgers.

use std::{collections::BTreeMap, sync::Arc};

use everturn_agent_contract::ledger::{Charged, Charges, Ledger};
use everturn_sdk::{
    Commit, Follower, JournalError, Nothing, Processor, Recorded, Reducer, Skip, Store, Streams,
};
use futures::StreamExt;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

const PROJECTS_AT_ONCE: usize = 32;
/// A backlog is added this many commits at a time.
const BATCH_COMMITS: usize = 4096;

/// Holds the commits that are still to be added, by project and in the order in which they came.
#[derive(Default)]
pub(crate) struct Bookkeeper(Mutex<BTreeMap<String, Vec<Taken>>>);

#[derive(Clone)]
enum Taken {
    Read(Arc<Charges>),
    /// The commit's events are in a blob, or only a newer build can read them.
    Unread(Arc<Commit>),
}

/// Names the events that the bookkeeper is sent. It folds no stream.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Unfolded;

impl Reducer for Unfolded {
    type Consumes = Charged;

    fn reduce(&mut self, _: &Recorded<Charged>) -> Result<(), Skip> {
        Ok(())
    }
}

impl Processor for Bookkeeper {
    const NAME: &'static str = "ledger";
    const STREAMS: Streams = Streams::All;
    const ALL_HISTORY: bool = true;

    type State = Unfolded;
    type Emits = Nothing;
    type Performs = ();
}

impl Follower for Bookkeeper {
    fn take(&self, commit: &Commit) -> bool {
        let taken = match commit.inline_events().map(|events| Charges::among(commit, &events)) {
            Some(Some(charges)) => Taken::Read(Arc::new(charges)),
            Some(None) => return false,
            None => Taken::Unread(Arc::new(commit.clone())),
        };
        self.0.lock().entry(commit.stream.project().to_owned()).or_default().push(taken);
        true
    }

    async fn store(&self, store: &Store) -> bool {
        let projects = Vec::from_iter(self.0.lock().keys().cloned());
        let adding = futures::stream::iter(projects).map(|project| async move {
            let added = self.add(store, &project).await;
            added.inspect_err(|error| tracing::warn!(project, %error, "the ledger is behind")).is_ok()
        });
        adding
            .buffer_unordered(PROJECTS_AT_ONCE)
            .fold(true, |all, is_added| async move { all && is_added })
            .await
    }
}

impl Bookkeeper {
    /// Forgets commits only once they are in the ledger, since a later one must never be added before an earlier one.
    async fn add(&self, store: &Store, project: &str) -> Result<(), JournalError> {
        let ledger = Ledger::of(store.raw(), project)?;
        let waiting = self.0.lock().get(project).cloned().unwrap_or_default();
        for batch in waiting.chunks(BATCH_COMMITS) {
            let mut commits = Vec::with_capacity(batch.len());
            for taken in batch {
                commits.extend(match taken {
                    Taken::Read(charges) => Some(charges.clone()),
                    Taken::Unread(commit) => Charges::read(store.raw(), commit).await?.map(Arc::new),
                });
            }
            ledger.add(&commits).await?;
            let mut projects = self.0.lock();
            let rest = projects.remove(project).unwrap_or_default().split_off(batch.len());
            projects.extend((!rest.is_empty()).then(|| (project.to_owned(), rest)));
        }
        Ok(())
    }
}
