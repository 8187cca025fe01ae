//! Brings an installation up to this build's storage format.

use everturn_journal::{Config, Error, FORMAT, Journal, Result};
use futures::StreamExt;

use crate::{
    admission::live_worker,
    records::{Heartbeat, Partition, decode, encode, partition_key, worker_key},
};

/// Upgrades the stored data, and returns whether there was anything to do. It is safe to interrupt, and to run
/// again.
///
/// It refuses while a worker is running, since that worker could not record the results of its attempts.
pub async fn upgrade(journal: &Journal, config: &Config) -> Result<bool> {
    if journal.layout().format == FORMAT {
        return Ok(false);
    }
    if let Some(worker) = live_worker(journal, "*").await {
        return Err(Error::Misconfigured(format!(
            "a worker of the older release is still running ({worker}): stop every service, and upgrade again"
        )));
    }
    // An installation that an older release restored is in use, so its tokens must not be held now.
    journal.confirm_restore().await?;
    journal.upgrade(config, async || rename_cursors(journal).await).await?;
    Ok(true)
}

async fn rename_cursors(journal: &Journal) -> Result<()> {
    let bucket = journal.bucket();
    let mut records = bucket.watch(&[partition_key("*", "*")]);
    while let Some(Some(entry)) = records.next().await {
        let ["partition", domain, number] = entry.key.split('.').collect::<Vec<_>>()[..] else { continue };
        let entry = bucket.get(&entry.key).await?;
        let (Some(record), Ok(number)) = (decode::<Partition>(&entry), number.parse()) else { continue };
        let mut cursors = record.cursors.upgraded();
        // An owner that was killed left its latest cursors in its heartbeat alone.
        if let Some(owner) = &record.owner
            && let Some(heartbeat) = Heartbeat::read(&bucket.get(&worker_key(domain, owner)).await?)
            && let Some(latest) = heartbeat.cursors.get(&number)
        {
            cursors = cursors.merge(Some(&latest.upgraded()));
        }
        let upgraded = Partition { cursors, ..Partition::default() };
        if upgraded != record {
            bucket.put(&entry.key, encode(&upgraded), entry.revision).await?;
        }
    }
    Ok(())
}
