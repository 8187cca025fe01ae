//! Keeps a removed stream's commits until the ledger has counted them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use everturn_base::{Sequence, declared::submit};
use everturn_journal::{Delivery, Error, Journal, PurgeGuard, Result, Stream};
use futures::future::BoxFuture;
use tokio::time::Instant;

use super::{Charges, Ledger, TRUSTED_FOR};

const LOOK_EVERY: Duration = Duration::from_millis(250);
/// A purge waits this long for the next batch, so that it usually writes nothing. After that, the agent domain may not
/// be running.
const PATIENCE: Duration = Duration::from_secs(3);

submit!(PurgeGuard(guard));

fn guard(stream: Stream, tombstone: Sequence) -> BoxFuture<'static, Result<()>> {
    Box::pin(async move {
        match wait_until_counted(&stream, tombstone).await {
            // A removal must work whatever state the ledger is in. The worker that took the charges keeps them in
            // memory, and adds them once it can.
            Err(error @ (Error::Full | Error::Damaged(_))) => {
                tracing::warn!(stream = %stream.id(), %error, "a purge did not wait for the ledger");
                Ok(())
            }
            waited => waited,
        }
    })
}

async fn wait_until_counted(stream: &Stream, tombstone: Sequence) -> Result<()> {
    let (journal, began) = (stream.journal(), Instant::now());
    let ledger = Ledger::of(journal, stream.id().project())?;
    // Months are added in order, so nothing before the place of the latest is still to be counted.
    let start = stream.sequence_at(&ledger.this_month().await?.head.counted);
    let (mut after, mut last_of_month) = (start, BTreeMap::new());
    while let commits = stream.commits_between(after, tombstone).await?
        && let Some(last) = commits.last()
    {
        after = last.position();
        for charges in charges_of(journal, &commits).await? {
            last_of_month.insert(charges.month().to_owned(), charges.places.clone());
        }
    }
    for (month, places) in last_of_month {
        while !ledger.month(&month, TRUSTED_FOR).await?.head.counted.covers(&places) {
            if began.elapsed() >= PATIENCE {
                return count_partition(&ledger, stream, start, tombstone).await;
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }
    Ok(())
}

/// Does the agent domain's work for the stream's partition. A partition is counted in order, so that takes in the
/// commits of its other streams too.
async fn count_partition(
    ledger: &Ledger,
    stream: &Stream,
    mut after: Sequence,
    tombstone: Sequence,
) -> Result<()> {
    while let commits = stream.partition_commits_between(after, tombstone).await?
        && let Some(last) = commits.last()
    {
        after = last.position();
        ledger.add(&charges_of(stream.journal(), &commits).await?).await?;
    }
    Ok(())
}

async fn charges_of(journal: &Journal, commits: &[Delivery]) -> Result<Vec<Arc<Charges>>> {
    let mut all = Vec::new();
    for commit in commits {
        all.extend(Charges::read(journal, commit).await?.map(Arc::new));
    }
    Ok(all)
}
