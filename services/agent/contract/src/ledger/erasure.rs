//! Takes a user's id out of the ledger.

use std::{collections::BTreeSet, ops::ControlFlow, time::Duration};

use everturn_contracts::conversation::Principal;
use everturn_journal::Result;

use super::{
    Ledger,
    month::HEAD,
    month_of,
    rows::{Counts, Dimension, Key, Rows, TableName, add_rows},
    runs::INDEX,
};

impl Ledger {
    /// Turns a principal's usage into usage with no user, so that every total stays. Purge the principal's
    /// conversations first, since only then have they all been counted. It is safe to repeat.
    pub async fn erase(&self, principal: &Principal) -> Result<()> {
        let documents = self.stream.documents(self.stream.refresh().await?.incarnation);
        let (user, tenant) = (principal.user.clone(), principal.tenant.clone().unwrap_or_default());
        let prefixes =
            [(TableName::Users, [user.clone(), tenant.clone()]), (TableName::UsersByTenant, [tenant, user])];
        for month in BTreeSet::from_iter(documents.names_with(HEAD).await?) {
            for (table, prefix) in &prefixes {
                while self.erase_some(&month, *table, prefix).await? {}
            }
        }
        // A crash may have left runs that no head names, and those may hold the id too.
        for run in documents.names_with(INDEX).await? {
            self.discard_if_unused(&run).await?;
        }
        Ok(())
    }

    /// Tries to rewrite one place that has rows with this prefix. Returns false if there is none.
    async fn erase_some(&self, month: &str, name: TableName, prefix: &[String]) -> Result<bool> {
        let month = self.month(month, Duration::ZERO).await?;
        let table = month.table(name);
        if table.recent.iter().any(|(key, _)| key.starts_with(prefix)) {
            let mut head = month.head.clone();
            let rows = without_user(name, prefix, table.recent.clone());
            head.tables.entry(name).or_default().recent = Vec::from_iter(rows);
            self.save(&month, head).await?;
            return Ok(true);
        }
        for run in &table.runs {
            let mut is_found = false;
            let mut look = |key: &Key, _| {
                is_found = key.starts_with(prefix);
                ControlFlow::Break(())
            };
            self.scan_run(&month, run, prefix, &mut look).await?;
            if is_found {
                let rows = without_user(name, prefix, self.read_run(&month, run).await?);
                self.replace_runs(&month, name, std::slice::from_ref(run), rows).await?;
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn discard_if_unused(&self, run: &str) -> Result<()> {
        loop {
            let month = self.month(month_of(run), Duration::ZERO).await?;
            if month.head.has_run(run) {
                return Ok(());
            }
            // Its writer may still be at work, and this keeps that writer from adding it.
            let mut head = month.head.clone();
            head.sweeps += 1;
            if self.save(&month, head).await? {
                return self.documents(&month).discard(run).await;
            }
        }
    }
}

fn without_user(table: TableName, prefix: &[String], rows: Vec<(Key, Counts)>) -> Rows {
    let column = table.columns().iter().position(|column| *column == Dimension::User);
    let rename = |(mut key, counts): (Key, Counts)| {
        if let Some(column) = column.filter(|_| key.starts_with(prefix)) {
            key[column].clear();
        }
        (key, counts)
    };
    let mut renamed = Rows::new();
    add_rows(&mut renamed, rows.into_iter().map(rename));
    renamed
}
