//! A *run* is a sorted list of rows that never changes. It is stored in pages, with an index of their first keys.

use std::{ops::ControlFlow, time::Duration};

use everturn_journal::{Error, Result};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    Ledger,
    month::{Month, decode, encode},
    rows::{Counts, Key, Rows, TableName},
};

pub(super) const INDEX: &str = "index";
/// A page of this many rows fits in a broker's message, however long their ids are.
const PAGE_ROWS: usize = 256;
/// The sums of runs that a process remembers for a project are forgotten when they are this many.
const REMEMBERED_SUMS: usize = 16_384;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Run {
    /// This is the month's name, followed by a random part.
    pub name: String,
    pub rows: usize,
}

impl Ledger {
    pub(super) async fn write_run(&self, month: &Month, rows: Rows) -> Result<Run> {
        let name = format!("{}-{}", month.name, hex::encode(self.stream.journal().host().random::<8>()));
        let rows = Vec::from_iter(rows);
        // The index comes first, since a run that a crash leaves behind is found by it.
        let first_keys = Vec::from_iter(rows.chunks(PAGE_ROWS).map(|page| &page[0].0));
        let mut parts = vec![(INDEX.to_owned(), encode(&first_keys)?)];
        for (number, page) in rows.chunks(PAGE_ROWS).enumerate() {
            parts.push((number.to_string(), encode(&page)?));
        }
        let documents = self.documents(month);
        for (part, content) in parts {
            if let Err(error) = documents.put(&name, &part, content).await {
                documents.discard(&name).await?;
                return Err(error);
            }
        }
        Ok(Run { name, rows: rows.len() })
    }

    pub(super) async fn read_run(&self, month: &Month, run: &Run) -> Result<Vec<(Key, Counts)>> {
        let mut rows = Vec::with_capacity(run.rows);
        let mut keep = |key: &Key, counts| {
            rows.push((key.clone(), counts));
            ControlFlow::Continue(())
        };
        self.scan_run(month, run, &[], &mut keep).await?;
        Ok(rows)
    }

    /// Visits a run's rows in order, from the first whose key is not before `start`.
    pub(super) async fn scan_run(
        &self,
        month: &Month,
        run: &Run,
        start: &[String],
        visit: &mut (dyn FnMut(&Key, Counts) -> ControlFlow<()> + Send),
    ) -> Result<()> {
        let first_keys: Vec<Key> = self.read_part(month, run, INDEX).await?;
        let first_page = first_keys.partition_point(|key| key.as_slice() <= start).saturating_sub(1);
        for number in first_page..first_keys.len() {
            let page: Vec<(Key, Counts)> = self.read_part(month, run, &number.to_string()).await?;
            if scan_rows(&page, start, visit).is_break() {
                break;
            }
        }
        Ok(())
    }

    /// Returns the sum of a table's rows whose keys begin with `prefix`.
    pub(super) async fn sum(&self, month: &Month, table: TableName, prefix: &[String]) -> Result<Counts> {
        let (table, mut sum) = (month.table(table), Counts::default());
        for (_, counts) in table.recent.iter().filter(|(key, _)| key.starts_with(prefix)) {
            sum += *counts;
        }
        for run in &table.runs {
            sum += self.sum_of_run(month, run, prefix).await?;
        }
        Ok(sum)
    }

    async fn sum_of_run(&self, month: &Month, run: &Run, prefix: &[String]) -> Result<Counts> {
        let question = (run.name.clone(), prefix.to_vec());
        if let Some(known) = self.cache.sums.lock().get(&question) {
            return Ok(*known);
        }
        let mut sum = Counts::default();
        let mut add = |key: &Key, counts: Counts| {
            if !key.starts_with(prefix) {
                return ControlFlow::Break(());
            }
            sum += counts;
            ControlFlow::Continue(())
        };
        self.scan_run(month, run, prefix, &mut add).await?;
        let mut sums = self.cache.sums.lock();
        if sums.len() >= REMEMBERED_SUMS {
            sums.clear();
        }
        sums.insert(question, sum);
        Ok(sum)
    }

    async fn read_part<T: DeserializeOwned>(&self, month: &Month, run: &Run, part: &str) -> Result<T> {
        if let Some((_, json)) = self.documents(month).get(&run.name, part).await? {
            return decode(&json);
        }
        Err(if self.month(&month.name, Duration::ZERO).await?.head.has_run(&run.name) {
            Error::Damaged(format!("the ledger lacks a part of its run {}", run.name))
        } else {
            Error::Unavailable("the ledger was rewritten while it was being read".to_owned())
        })
    }
}

pub(super) fn scan_rows(
    rows: &[(Key, Counts)],
    start: &[String],
    visit: &mut (dyn FnMut(&Key, Counts) -> ControlFlow<()> + Send),
) -> ControlFlow<()> {
    let first = rows.partition_point(|(key, _)| key.as_slice() < start);
    rows[first..].iter().try_for_each(|(key, counts)| visit(key, *counts))
}

/// Repeats a reading that a merge of runs may overtake.
pub(super) async fn despite_merges<T, F: Future<Output = Result<T>>>(read: impl Fn() -> F) -> Result<T> {
    const TRIES: usize = 4;
    for _ in 1..TRIES {
        match read().await {
            Err(Error::Unavailable(_)) => {}
            done => return done,
        }
    }
    read().await
}
