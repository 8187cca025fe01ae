//! Agreeing on the layout, and creating what is missing on the broker.

use std::sync::Arc;

use everturn_base::Host;
use everturn_broker::{Broker, Bucket, LogSpec};

use crate::{
    Error, Journal, Layout, Result, Shared,
    layout::{FORMAT, Names},
};

const LAYOUT_KEY: &str = "layout";
const DEFAULT_PARTITIONS: u32 = 64;
const DEFAULT_SHARDS: u32 = 4;
const MOST_PARTITIONS: u32 = 1024;
const DEFAULT_STORAGE_BYTES: u64 = 4 << 30;

/// What is left unset is taken from the installation, or from the defaults for a new one.
#[derive(Clone, Debug)]
pub struct Config {
    pub namespace: String,
    pub partitions: Option<u32>,
    pub shards: Option<u32>,
    /// Disk for one replica of everything. Raising it grows an existing installation.
    pub storage_bytes: Option<u64>,
}

impl Config {
    pub fn new(namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), partitions: None, shards: None, storage_bytes: None }
    }

    fn names(&self) -> Result<Names> {
        let is_plain = self.namespace.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        if !is_plain || !(1..=32).contains(&self.namespace.len()) {
            return Err(Error::Misconfigured(
                "a namespace is 1 to 32 letters, digits and hyphens".to_owned(),
            ));
        }
        Ok(Names { namespace: self.namespace.clone() })
    }

    fn new_layout(&self) -> Result<Layout> {
        let partitions = self.partitions.unwrap_or(DEFAULT_PARTITIONS);
        let shards = self.shards.unwrap_or(DEFAULT_SHARDS.min(partitions));
        if !(1..=MOST_PARTITIONS).contains(&partitions) || !(1..=partitions).contains(&shards) {
            return Err(Error::Misconfigured(format!(
                "there must be 1 to {MOST_PARTITIONS} partitions, and from 1 shard to as many as partitions"
            )));
        }
        Ok(Layout { format: FORMAT, era: 1, partitions, shards })
    }

    fn accept(&self, record: &[u8]) -> Result<Layout> {
        let stored: Layout = serde_json::from_slice(record).map_err(unreadable)?;
        if stored.format > FORMAT {
            return Err(Error::TooNew { needs: stored.format });
        }
        if stored.shards == 0 || stored.partitions < stored.shards {
            return Err(Error::Damaged("its layout record makes no sense".to_owned()));
        }
        for (what, wanted, is) in
            [("partitions", self.partitions, stored.partitions), ("shards", self.shards, stored.shards)]
        {
            if let Some(wanted) = wanted.filter(|wanted| *wanted != is) {
                return Err(Error::Misconfigured(format!(
                    "this journal has {is} {what}, and cannot be changed to {wanted}"
                )));
            }
        }
        Ok(stored)
    }
}

impl Journal {
    /// Safe to call from any number of processes at once, and again after any error.
    pub async fn open(host: Host, broker: Arc<dyn Broker>, config: &Config) -> Result<Self> {
        let names = config.names()?;
        let storage_bytes = config.storage_bytes.unwrap_or(DEFAULT_STORAGE_BYTES);
        let ensure = async |log: LogSpec| match broker.ensure(&log, config.storage_bytes.is_some()).await {
            Err(everturn_broker::Error::Full) => Err(Error::Misconfigured(format!(
                "the broker has no room for {}: give JetStream more, or ask for less than {} MiB of storage",
                log.name,
                storage_bytes >> 20
            ))),
            other => Ok(other?),
        };

        let bucket = names.bucket(broker.clone());
        ensure(bucket.spec(Names::bucket_bytes(storage_bytes))).await?;
        let layout = agree_on_layout(&bucket, config).await?;
        let mut logs = names.logs(layout, storage_bytes);
        logs.push(names.secrets(broker.clone()).spec(Names::secrets_bytes(storage_bytes)));
        futures::future::try_join_all(logs.into_iter().map(ensure)).await?;
        Ok(Self::new(host, broker, names, layout))
    }

    /// For looking at an installation: it creates nothing.
    pub async fn open_existing(host: Host, broker: Arc<dyn Broker>, config: &Config) -> Result<Self> {
        let names = config.names()?;
        let missing = |cause| {
            Error::Unavailable(format!("found no journal in the namespace {}: {cause}", config.namespace))
        };
        let entry =
            names.bucket(broker.clone()).get(LAYOUT_KEY).await.map_err(|error| missing(error.to_string()))?;
        let layout =
            config.accept(&entry.value.ok_or_else(|| missing("it has no layout record".to_owned()))?)?;
        Ok(Self::new(host, broker, names, layout))
    }

    fn new(host: Host, broker: Arc<dyn Broker>, names: Names, layout: Layout) -> Self {
        Self(Arc::new(Shared {
            host,
            broker,
            names,
            layout,
            streams: Default::default(),
            pages: Default::default(),
            usage: Default::default(),
            cataloguing: (0..layout.shards).map(|_| Default::default()).collect(),
        }))
    }
}

async fn agree_on_layout(bucket: &Bucket, config: &Config) -> Result<Layout> {
    loop {
        let entry = bucket.get(LAYOUT_KEY).await?;
        if let Some(value) = entry.value {
            return config.accept(&value);
        }
        let proposal = serde_json::to_vec(&config.new_layout()?).map_err(unreadable)?;
        match bucket.put(LAYOUT_KEY, proposal, entry.revision).await {
            Ok(_) | Err(everturn_broker::Error::Conflict) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

fn unreadable(error: serde_json::Error) -> Error {
    Error::Damaged(format!("its layout record is unreadable: {error}"))
}
