//! Fills an empty namespace from a backup, with the backup's numbers of partitions and shards or with others.
//!
//! - [`placing`] decides where each record goes.
//! - [`merging`] interleaves shards that are joined.
//! - [`activations`] moves the points from which processors act.
//! - [`filling`] writes to the broker, in a way that can be repeated.

mod activations;
mod filling;
mod merging;
mod placing;

use std::sync::Arc;

use bytes::Bytes;
use everturn_base::{Host, Sequence};
use everturn_broker::{Broker, Bucket};

use self::placing::Placing;
use super::{
    Contents, Result, Source,
    file::{ALTERED, Header},
};
use crate::{
    Config, Error, Journal, Layout, Origin, Resharded,
    layout::Names,
    open::{LAYOUT_KEY, LayoutRecord, ensure_bucket, ensure_logs},
    scan::retry_briefly,
};

const IS_USED: &str = "is not empty: restore into a new one, before any service starts on it";

impl Journal {
    /// Restores a backup. It checks the whole file before it writes anything. Until it has ended, no service can
    /// open the namespace. Once it has, restoring the same backup again changes nothing.
    pub async fn restore(
        host: Host,
        broker: Arc<dyn Broker>,
        config: &Config,
        backup: Source,
    ) -> Result<Contents> {
        let contents = backup.check().await?;
        let mut file = backup.open().await?;
        let (names, Header { layout: old, storage_bytes, .. }) = (config.names()?, &file.header);
        let (old, storage_bytes) = (*old, config.storage_bytes.or(Some(*storage_bytes)));
        let config = Config { storage_bytes, ..config.clone() };
        let proposal = LayoutRecord {
            restoring: Some(contents.checksum.clone()),
            origin: Some(Origin { era: old.era, whole_until: Some(contents.taken_at) }),
            ..LayoutRecord::complete(next_layout(&host, &config, old)?)
        };

        let claimed = claim(&broker, &names, &config, &proposal).await?;
        let journal = Self::new(host, broker, names, claimed.layout);
        if claimed.restoring.is_none() {
            // A broker that has lost shards since must not pass for restored.
            let commits = journal.shard_heads().await?.into_iter().map(Sequence::get).sum::<u64>();
            return if commits < contents.commits {
                Err(refusal(&config, IS_USED).into())
            } else {
                Ok(contents)
            };
        }
        retry_briefly(|| ensure_logs(&journal.0.broker, journal.names(), &config, claimed.layout)).await?;
        let mut placing = Placing::begin(&journal, old).await?;
        while let Some(record) = file.next().await? {
            placing.take(record).await?;
        }
        if file.contents != contents {
            return Err(ALTERED);
        }
        placing.finish().await?;
        journal.inherit_family(file.header.family.as_deref()).await?;
        retry_briefly(|| journal.end_restore()).await?;
        Ok(contents)
    }

    /// Lets services open the namespace, unless another try has done so.
    async fn end_restore(&self) -> crate::Result<()> {
        let entry = self.bucket().get(LAYOUT_KEY).await?;
        let mut record = LayoutRecord::decode(&entry.value.unwrap_or_default())?;
        if let Some(checksum) = record.restoring.take() {
            record.restored = Some(checksum);
            self.bucket().put(LAYOUT_KEY, record.encode()?, entry.revision).await?;
        }
        Ok(())
    }
}

/// Returns the layout of the installation that is restored from one with the layout `old`.
fn next_layout(host: &Host, config: &Config, old: Layout) -> crate::Result<Layout> {
    Config { partitions: None, shards: None, ..config.clone() }.check(old)?;
    let partitions = config.partitions.unwrap_or(old.partitions);
    let shards = config.shards.unwrap_or(old.shards.min(partitions));
    let new = Config { partitions: Some(partitions), shards: Some(shards), ..config.clone() }.new_layout()?;

    let era = old.next_era(host.now());
    let first_partitions = old.resharded.map_or(old.partitions, |earlier| earlier.first_partitions);
    let is_same = (partitions, shards) == (old.partitions, old.shards);
    let resharded = if is_same { old.resharded } else { Some(Resharded { era, first_partitions }) };
    Ok(Layout { era, resharded, ..new })
}

/// Marks the namespace as being restored from this backup, unless an earlier try has. Returns its record.
async fn claim(
    broker: &Arc<dyn Broker>,
    names: &Names,
    config: &Config,
    proposal: &LayoutRecord,
) -> crate::Result<LayoutRecord> {
    let (bucket, secrets) = (names.bucket(broker.clone()), names.secrets(broker.clone()));
    retry_briefly(async || {
        // Not resized yet: it may belong to an installation that is about to be refused.
        ensure_bucket(broker, names, config, false).await?;
        let entry = bucket.get(LAYOUT_KEY).await?;
        if let Some(value) = entry.value {
            let found = LayoutRecord::decode(&value)?;
            if found.restoring.as_ref().or(found.restored.as_ref()) == proposal.restoring.as_ref() {
                config.check(found.layout)?;
                return Ok(found);
            }
            let is_half = found.restoring.is_some();
            return Err(refusal(
                config,
                if is_half { "is half restored from another backup" } else { IS_USED },
            ));
        }
        let mut logs = Vec::from_iter((0..proposal.layout.shards).map(|shard| names.shard(shard)));
        logs.extend([names.blobs(), secrets.log().to_owned()]);
        for log in logs {
            if broker.state(&log).await.is_ok_and(|state| state.last_sequence > Sequence::ZERO) {
                // Another try may have begun meanwhile.
                return Err(match bucket.get(LAYOUT_KEY).await?.value {
                    Some(_) => Error::Unavailable("another process is using the namespace".to_owned()),
                    None => refusal(config, IS_USED),
                });
            }
        }
        bucket.put(LAYOUT_KEY, proposal.encode()?, entry.revision).await?;
        Ok(proposal.clone())
    })
    .await
}

fn refusal(config: &Config, why: &str) -> Error {
    Error::Misconfigured(format!("the namespace {} {why}", config.namespace))
}

/// Sets a key, whatever its revision.
pub(crate) async fn overwrite(bucket: &Bucket, key: &str, value: &Bytes) -> crate::Result<()> {
    retry_briefly(async || {
        let entry = bucket.get(key).await?;
        if entry.value.as_ref() != Some(value) {
            bucket.put(key, value.to_vec(), entry.revision).await?;
        }
        Ok(())
    })
    .await
}
