//! Filling an empty namespace from a backup.
//!
//! The logs are new, so the backup's nth message for a log gets sequence n. That is why a restore can
//! be run again, or twice at once: each write is conditional on its place.

use std::{
    collections::BTreeMap,
    io::{Read, Seek},
    sync::Arc,
};

use bytes::Bytes;
use everturn_base::Host;
use everturn_broker::{Broker, Bucket, Error as BrokerError, Expect, Write};
use serde::{Deserialize, Serialize};

use super::{
    Contents, Result,
    file::{ALTERED, Header, Kind, Reader, Record},
};
use crate::{
    Config, Error, Journal, Layout,
    layout::{Names, Space},
    open::{LAYOUT_KEY, LayoutRecord, ensure_bucket, ensure_logs},
    scan::outlasting,
};

/// The fleet's record of when a processor was first deployed. Its hooks must see the same events as before.
#[derive(Serialize, Deserialize)]
struct Activation {
    heads: Vec<u64>,
    #[serde(flatten)]
    rest: serde_json::Map<String, serde_json::Value>,
}

/// One log that is being filled.
struct Filling {
    log: String,
    /// The backup's messages so far.
    passed: u64,
    /// What an earlier try had written.
    found: u64,
}

impl Journal {
    /// Checks the whole file before it writes anything. Until it has ended, no service can open the namespace.
    pub async fn restore(
        host: Host,
        broker: Arc<dyn Broker>,
        config: &Config,
        mut backup: impl Read + Seek,
    ) -> Result<Contents> {
        let contents = Contents::of(&mut backup)?;
        backup.rewind()?;
        let mut file = Reader::begin(backup)?;
        let (names, Header { layout, storage_bytes, .. }) = (config.names()?, &file.header);
        let config =
            Config { storage_bytes: config.storage_bytes.or(Some(*storage_bytes)), ..config.clone() };
        let era = layout.era.saturating_add(1).max(host.now().as_micros().unsigned_abs());
        let proposal = LayoutRecord {
            layout: Layout { era, ..config.check(*layout)? },
            restoring: Some(contents.checksum.clone()),
        };

        let layout = claim(&broker, &names, &config, &proposal).await?;
        outlasting(|| ensure_logs(&broker, &names, &config, layout)).await?;
        let journal = Self::new(host, broker, names, layout);
        journal.fill(&mut file).await?;
        if file.contents != contents {
            return Err(ALTERED);
        }
        let done = LayoutRecord { layout, restoring: None };
        overwrite(&journal.bucket(), LAYOUT_KEY, &done.encode()?.into()).await?;
        Ok(contents)
    }

    async fn fill(&self, file: &mut Reader<impl Read>) -> Result<()> {
        let mut blobs = self.filling(self.names().blobs()).await?;
        let mut shards = Vec::new();
        for shard in 0..self.layout().shards {
            shards.push(self.filling(self.names().shard(shard)).await?);
        }
        // Each with its heads on this broker.
        let mut activations = BTreeMap::<String, (Activation, Vec<u64>)>::new();
        while let Some(record) = file.next()? {
            match record.kind() {
                Kind::Secret => overwrite(&self.secrets(), &record.name, &record.payload).await?,
                Kind::Activation if let Ok(activation) = serde_json::from_slice(&record.payload) => {
                    activations.insert(record.name, (activation, vec![0; shards.len()]));
                }
                Kind::Commit => {
                    let (shard, sequence) = (record.shard as usize, record.sequence);
                    self.write_next(&mut shards[shard], Space::Journal, record).await?;
                    for (before, heads) in activations.values_mut() {
                        if before.heads.get(shard).is_some_and(|head| sequence <= *head) {
                            heads[shard] = shards[shard].passed;
                        }
                    }
                }
                Kind::Blob => self.write_next(&mut blobs, Space::Blobs, record).await?,
                Kind::Header | Kind::Activation => {}
            }
        }
        for (key, (before, heads)) in activations {
            let activation =
                serde_json::to_vec(&Activation { heads, ..before }).map_err(std::io::Error::other)?;
            overwrite(&self.bucket(), &key, &activation.into()).await?;
        }
        for Filling { log, passed, .. } in shards.into_iter().chain([blobs]) {
            if self.filling(log.clone()).await?.found < passed {
                return Err(
                    Error::Damaged(format!("the broker has lost writes to {log}; restore again")).into()
                );
            }
        }
        Ok(())
    }

    async fn filling(&self, log: String) -> crate::Result<Filling> {
        let found = outlasting(async || Ok(self.broker().state(&log).await?)).await?.last_sequence;
        Ok(Filling { log, passed: 0, found })
    }

    async fn write_next(&self, filling: &mut Filling, space: Space, record: Record) -> crate::Result<()> {
        let write = Write {
            subject: self.names().subject(space, &record.name),
            payload: record.payload,
            label: record.label,
            expect: Expect::Log(filling.passed),
            time_to_live: None,
        };
        filling.passed += 1;
        let (log, place) = (&filling.log, filling.passed);
        if place <= filling.found {
            return Ok(());
        }
        outlasting(async || match self.broker().write(write.clone()).await {
            // An unconfirmed try has landed, or another restore of this file is ahead.
            Err(BrokerError::Conflict) if self.broker().state(log).await?.last_sequence >= place => Ok(()),
            written => Ok(written.map(drop)?),
        })
        .await
    }
}

/// Marks the namespace as being restored from this file, unless an earlier try has. Returns its layout.
async fn claim(
    broker: &Arc<dyn Broker>,
    names: &Names,
    config: &Config,
    proposal: &LayoutRecord,
) -> crate::Result<Layout> {
    let bucket = names.bucket(broker.clone());
    let refuse = |why| Err(Error::Misconfigured(format!("the namespace {} {why}", config.namespace)));
    let is_used = "is not empty: restore into a new one, before any service starts on it";
    outlasting(async || {
        // Not resized yet: it may belong to an installation that is about to be refused.
        ensure_bucket(broker, names, config, false).await?;
        let entry = bucket.get(LAYOUT_KEY).await?;
        if let Some(value) = entry.value {
            return match LayoutRecord::decode(&value)? {
                found if found.restoring == proposal.restoring => Ok(found.layout),
                LayoutRecord { restoring: Some(_), .. } => refuse("is half restored from another backup"),
                LayoutRecord { restoring: None, .. } => refuse(is_used),
            };
        }
        for log in (0..proposal.layout.shards).map(|shard| names.shard(shard)).chain([names.blobs()]) {
            if broker.state(&log).await.is_ok_and(|state| state.last_sequence > 0) {
                return refuse(is_used);
            }
        }
        bucket.put(LAYOUT_KEY, proposal.encode()?, entry.revision).await?;
        Ok(proposal.layout)
    })
    .await
}

/// An empty value deletes the key.
async fn overwrite(bucket: &Bucket, key: &str, value: &Bytes) -> crate::Result<()> {
    outlasting(async || {
        let entry = bucket.get(key).await?;
        if entry.value.unwrap_or_default() == value {
            return Ok(());
        }
        match value.is_empty() {
            true => bucket.delete(key, entry.revision).await?,
            false => bucket.put(key, value.to_vec(), entry.revision).await?,
        };
        Ok(())
    })
    .await
}
