//! Reads and changes one month of a ledger.
//!
//! A table's latest rows are in the month's head. When they are too many, they move to a [`Run`]. Runs of like size
//! are merged, so a head stays small, and a row is written only a few times.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use everturn_base::{Sequence, retry::Backoff};
use everturn_journal::{Documents, Error, Marks, Result, Stream};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::time::Instant;

use super::{
    Charges, Ledger,
    rows::{Counts, Key, Rows, TableName, Values, add_rows},
    runs::Run,
};

pub(super) const HEAD: &str = "head";
/// The most rows that one table has in the head.
const RECENT_ROWS: usize = 64;
/// Runs are not merged past this size, which bounds the time and the memory that a merge takes.
const MERGED_ROWS: usize = 16_384;

/// One reading of a month's head.
pub(super) struct Month {
    pub name: String,
    incarnation: u64,
    pub head: Head,
    revision: Sequence,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Head {
    /// This holds the last commit of each partition that is in the sums.
    pub counted: Marks,
    pub tables: BTreeMap<TableName, Table>,
    /// This counts the times that runs which the head did not name were deleted. A run that was begun before that may
    /// be among them, and must not be added.
    pub sweeps: u64,
}

/// The value of a key is the sum of its rows in `recent` and in all the runs.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Table {
    pub recent: Vec<(Key, Counts)>,
    pub runs: Vec<Run>,
}

impl Head {
    pub fn has_run(&self, name: &str) -> bool {
        self.runs().any(|run| run.name == name)
    }

    fn runs(&self) -> impl Iterator<Item = &Run> {
        self.tables.values().flat_map(|table| &table.runs)
    }
}

impl Table {
    fn take_recent_with(&mut self, name: TableName, items: &[&(Values, Counts)]) -> Rows {
        let mut rows = Rows::from_iter(std::mem::take(&mut self.recent));
        add_rows(
            &mut rows,
            items.iter().filter_map(|(values, counts)| Some((name.key_of(values)?, *counts))),
        );
        rows
    }

    /// Returns the latest runs, as far back as each is at most twice the size of those after it.
    fn runs_to_merge(&self) -> &[Run] {
        let (mut first, mut rows) = (self.runs.len(), 0);
        for run in self.runs.iter().rev() {
            if rows > 0 && (run.rows > 2 * rows || run.rows + rows > MERGED_ROWS) {
                break;
            }
            (first, rows) = (first - 1, rows + run.rows);
        }
        &self.runs[first..]
    }
}

impl Month {
    pub async fn read(stream: &Stream, name: &str) -> Result<Self> {
        let mut incarnation = stream.head().await?.incarnation;
        let mut found = stream.documents(incarnation).get(name, HEAD).await?;
        // The project may have been removed, and created again.
        if found.is_none() && stream.refresh().await?.incarnation > incarnation {
            incarnation = stream.head().await?.incarnation;
            found = stream.documents(incarnation).get(name, HEAD).await?;
        }
        let documents = stream.documents(incarnation);
        let (revision, head) = match found {
            Some((revision, json)) => (revision, decode(&json)?),
            None => (Sequence::ZERO, Head { counted: documents.began_after().await?, ..Head::default() }),
        };
        Ok(Self { name: name.to_owned(), incarnation, head, revision })
    }

    pub fn table(&self, name: TableName) -> &Table {
        static EMPTY: Table = Table { recent: Vec::new(), runs: Vec::new() };
        self.head.tables.get(&name).unwrap_or(&EMPTY)
    }
}

impl Ledger {
    pub(super) fn documents(&self, month: &Month) -> Documents {
        self.stream.documents(month.incarnation)
    }

    /// Adds commits to a month. Returns false if another writer came first.
    pub(super) async fn add_to(&self, month: &Month, commits: &[&Charges]) -> Result<bool> {
        let (mut head, mut items) = (month.head.clone(), Vec::new());
        for commit in commits {
            if !head.counted.covers(&commit.places) {
                head.counted.pass(&commit.places);
                items.extend(&commit.items);
            }
        }
        if items.is_empty() {
            return Ok(true);
        }
        let mut new_runs = Vec::new();
        let saving = async {
            for name in TableName::ALL {
                let table = head.tables.entry(name).or_default();
                let rows = table.take_recent_with(name, &items);
                if rows.len() > RECENT_ROWS {
                    let run = self.write_run(month, rows).await?;
                    new_runs.push((name, run.name.clone()));
                    table.runs.push(run);
                } else {
                    table.recent.extend(rows);
                }
            }
            self.save(month, head).await
        };
        let saved = saving.await;
        for (table, run) in new_runs {
            match saved {
                Ok(true) => self.merge_runs(&month.name, table).await?,
                Ok(false) | Err(Error::Full) => self.documents(month).discard(&run).await?,
                // The head may have been written, and then it names the run.
                Err(_) => {}
            }
        }
        saved
    }

    /// Replaces a month's head, and deletes the runs that it no longer names. Returns false if another writer came
    /// first.
    pub(super) async fn save(&self, month: &Month, head: Head) -> Result<bool> {
        let (name, documents, sent_at) = (month.name.clone(), self.documents(month), Instant::now());
        let Some(revision) = documents.replace(&name, HEAD, encode(&head)?, month.revision).await? else {
            return Ok(false);
        };
        let saved = Arc::new(Month { name: name.clone(), incarnation: month.incarnation, head, revision });
        self.cache.months.lock().await.insert(name, (sent_at, saved.clone()));
        let dropped = Vec::from_iter(month.head.runs().filter(|run| !saved.head.has_run(&run.name)));
        for run in dropped {
            self.documents(month).discard(&run.name).await?;
        }
        Ok(true)
    }

    async fn merge_runs(&self, month: &str, table: TableName) -> Result<()> {
        let month = self.month(month, Duration::MAX).await?;
        let runs = month.table(table).runs_to_merge();
        if runs.len() < 2 {
            return Ok(());
        }
        let mut rows = Rows::new();
        for run in runs {
            add_rows(&mut rows, self.read_run(&month, run).await?);
        }
        self.replace_runs(&month, table, runs, rows).await
    }

    /// Puts one run in the place of others, unless another writer replaces any of those first.
    pub(super) async fn replace_runs(
        &self,
        month: &Arc<Month>,
        table: TableName,
        old: &[Run],
        rows: Rows,
    ) -> Result<()> {
        let new = self.write_run(month, rows).await?;
        let (mut latest, mut retries) = (month.clone(), Backoff::BROKER.start());
        while latest.head.sweeps == month.head.sweeps && old.iter().all(|run| latest.head.has_run(&run.name))
        {
            let mut head = latest.head.clone();
            let runs = &mut head.tables.entry(table).or_default().runs;
            let place = runs.iter().take_while(|run| !old.contains(run)).count();
            runs.retain(|run| !old.contains(run));
            runs.insert(place, new.clone());
            if self.save(&latest, head).await? {
                return Ok(());
            }
            retries.pause().await;
            latest = self.month(&month.name, Duration::ZERO).await?;
        }
        self.documents(month).discard(&new.name).await
    }
}

pub(super) fn encode(document: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(document).map_err(unreadable)
}

pub(super) fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(unreadable)
}

/// Leaves out the parser's own message, since that may quote a user's id.
fn unreadable(error: serde_json::Error) -> Error {
    Error::Damaged(format!("a document of the ledger is unreadable at byte {}", error.column()))
}
