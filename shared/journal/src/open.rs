//! Agrees on the layout with other processes, and creates what is missing on the broker.

use std::sync::Arc;

use everturn_base::{Era, Host, Timestamp};
use everturn_broker::{Broker, Bucket, LogSpec};
use serde::{Deserialize, Serialize};

use crate::{
    Error, Journal, Layout, Result, Shared,
    backup::overwrite,
    layout::{FORMAT, Names},
};

pub(crate) const LAYOUT_KEY: &str = "layout";
const DEFAULT_PARTITIONS: u32 = 64;
const DEFAULT_SHARDS: u32 = 4;
pub(crate) const MOST_PARTITIONS: u32 = 1024;
const DEFAULT_STORAGE_BYTES: u64 = 4 << 30;

/// What is left unset is taken from the installation, or from the defaults for a new one.
#[derive(Clone, Debug)]
pub struct Config {
    pub namespace: String,
    pub partitions: Option<u32>,
    pub shards: Option<u32>,
    /// This is the disk space for one replica of everything. Raising it grows an existing installation.
    pub storage_bytes: Option<u64>,
    /// The namespace is known to have held a journal, so a broker without one has lost it.
    pub must_exist: bool,
}

/// What the present era was made from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub era: Era,
    /// All that was stored in that era before this time is still there. After an accepted loss, nobody knows such a time.
    pub whole_until: Option<Timestamp>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LayoutRecord {
    #[serde(flatten)]
    pub layout: Layout,
    /// While a restore is under way, this is the checksum of its backup.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restoring: Option<String>,
    /// Once a restore has ended, this is the checksum of its backup.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restored: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
    /// An upgrade to this layout's format has begun, and has not ended.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_upgrading: bool,
}

impl LayoutRecord {
    pub fn complete(layout: Layout) -> Self {
        Self { layout, restoring: None, restored: None, origin: None, is_upgrading: false }
    }

    pub fn decode(record: &[u8]) -> Result<Self> {
        serde_json::from_slice(record).map_err(unreadable)
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        serde_json::to_vec(self).map_err(unreadable)
    }
}

impl Config {
    pub fn new(namespace: &str) -> Self {
        Self {
            namespace: namespace.to_owned(),
            partitions: None,
            shards: None,
            storage_bytes: None,
            must_exist: false,
        }
    }

    pub(crate) fn names(&self) -> Result<Names> {
        let is_plain = self.namespace.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        if !is_plain || !(1..=32).contains(&self.namespace.len()) {
            return Err(Error::Misconfigured(
                "a namespace is 1 to 32 letters, digits and hyphens".to_owned(),
            ));
        }
        Ok(Names { namespace: self.namespace.clone() })
    }

    pub(crate) fn storage(&self) -> u64 {
        self.storage_bytes.unwrap_or(DEFAULT_STORAGE_BYTES)
    }

    pub(crate) fn new_layout(&self) -> Result<Layout> {
        let partitions = self.partitions.unwrap_or(DEFAULT_PARTITIONS);
        let shards = self.shards.unwrap_or(DEFAULT_SHARDS.min(partitions));
        if !(1..=MOST_PARTITIONS).contains(&partitions) || !(1..=partitions).contains(&shards) {
            return Err(Error::Misconfigured(format!(
                "there must be 1 to {MOST_PARTITIONS} partitions, and from 1 shard to as many as partitions"
            )));
        }
        Ok(Layout { format: FORMAT, era: Era::FIRST, partitions, shards, resharded: None })
    }

    pub(crate) fn accept(&self, record: &[u8]) -> Result<Layout> {
        match LayoutRecord::decode(record)? {
            // Until its upgrade has ended, a journal is treated as being in the format before.
            LayoutRecord { layout, restoring: None, is_upgrading, .. } => {
                Ok(Layout { format: layout.format - u32::from(is_upgrading), ..self.check(layout)? })
            }
            LayoutRecord { restoring: Some(_), .. } => Err(Error::Misconfigured(format!(
                "the namespace {} is half restored: wait for `everturn restore`, or run it again",
                self.namespace
            ))),
        }
    }

    pub(crate) fn check(&self, stored: Layout) -> Result<Layout> {
        if stored.format > FORMAT {
            return Err(Error::needs_format("this journal", stored.format));
        }
        if stored.format == 0 || stored.shards == 0 || stored.partitions < stored.shards {
            return Err(Error::Damaged("its layout record makes no sense".to_owned()));
        }
        for (what, wanted, is) in
            [("partitions", self.partitions, stored.partitions), ("shards", self.shards, stored.shards)]
        {
            if let Some(wanted) = wanted.filter(|wanted| *wanted != is) {
                return Err(Error::Misconfigured(format!(
                    "this journal has {is} {what}, not {wanted}: only a restore into a new namespace can change that"
                )));
            }
        }
        Ok(stored)
    }
}

impl Journal {
    /// Opens the journal, and creates it if it is missing. It is safe to call from any number of processes at
    /// once, and again after any error.
    pub async fn open(host: Host, broker: Arc<dyn Broker>, config: &Config) -> Result<Self> {
        let names = config.names()?;
        ensure_bucket(&broker, &names, config, config.storage_bytes.is_some()).await?;
        let layout = agree_on_layout(&names.bucket(broker.clone()), config).await?;
        layout.require_current_format()?;
        ensure_logs(&broker, &names, config, layout).await?;
        Ok(Self::new(host, broker, names, layout))
    }

    /// Opens the journal of an existing installation, and creates nothing.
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

    /// Brings a journal that [`Journal::open_existing`] found in an older format up to this build's. No commit
    /// is rewritten. `convert` runs once no older build can append, and must be safe to repeat, as all of this is.
    pub async fn upgrade(&self, config: &Config, convert: impl AsyncFnOnce() -> Result<()>) -> Result<()> {
        let (bucket, layout) = (self.bucket(), Layout { format: FORMAT, ..self.layout() });
        let entry = bucket.get(LAYOUT_KEY).await?;
        if config.accept(&entry.value.unwrap_or_default())?.format == FORMAT {
            return Ok(());
        }
        // From here on, an older build refuses to start.
        let begun = LayoutRecord { is_upgrading: true, ..LayoutRecord::complete(layout) };
        bucket.put(LAYOUT_KEY, begun.encode()?, entry.revision).await?;
        // From here on, one that is still running finds nothing that takes its commits.
        ensure_logs(&self.0.broker, self.names(), config, layout).await?;
        convert().await?;
        self.count_everything().await?;
        overwrite(&bucket, LAYOUT_KEY, &LayoutRecord::complete(layout).encode()?.into()).await
    }

    /// Returns what this journal was restored from, or what it was before a loss was accepted.
    pub async fn origin(&self) -> Result<Option<Origin>> {
        let record = self.bucket().get(LAYOUT_KEY).await?.value.unwrap_or_default();
        Ok(LayoutRecord::decode(&record)?.origin)
    }

    pub(crate) fn new(host: Host, broker: Arc<dyn Broker>, names: Names, layout: Layout) -> Self {
        Self(
            Arc::new(Shared {
                loading: everturn_base::FairPool::new(host.budget().reads().capacity()),
                host,
                broker,
                names,
                layout,
                streams: Default::default(),
                pages: Default::default(),
                definitions: Default::default(),
                capacity: Default::default(),
                meters: Default::default(),
                watch: Default::default(),
                attached: Default::default(),
                producers: Default::default(),
                cataloguing: (0..layout.shards).map(|_| Default::default()).collect(),
            }),
            None,
        )
    }
}

pub(crate) async fn ensure_bucket(
    broker: &Arc<dyn Broker>,
    names: &Names,
    config: &Config,
    resize: bool,
) -> Result<()> {
    let log = names.bucket(broker.clone()).spec(Names::bucket_bytes(config.storage()));
    ensure(&**broker, &log, config, resize).await
}

pub(crate) async fn ensure_logs(
    broker: &Arc<dyn Broker>,
    names: &Names,
    config: &Config,
    layout: Layout,
) -> Result<()> {
    let mut logs = names.logs(layout, config.storage());
    logs.push(names.secrets_log(broker.clone(), config.storage()));
    let each = logs.iter().map(|log| ensure(&**broker, log, config, config.storage_bytes.is_some()));
    futures::future::try_join_all(each).await.map(drop)
}

pub(crate) async fn ensure(broker: &dyn Broker, log: &LogSpec, config: &Config, resize: bool) -> Result<()> {
    match broker.ensure(log, resize).await {
        Err(everturn_broker::Error::Full) => Err(Error::Misconfigured(format!(
            "the broker has no room for {}: give JetStream more, or ask for less than {} MiB of storage",
            log.name,
            config.storage() >> 20
        ))),
        other => Ok(other?),
    }
}

async fn agree_on_layout(bucket: &Bucket, config: &Config) -> Result<Layout> {
    loop {
        let entry = bucket.get(LAYOUT_KEY).await?;
        if let Some(value) = entry.value {
            return config.accept(&value);
        }
        let proposal = LayoutRecord::complete(config.new_layout()?).encode()?;
        match bucket.put(LAYOUT_KEY, proposal, entry.revision).await {
            Ok(_) | Err(everturn_broker::Error::Conflict) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

fn unreadable(error: serde_json::Error) -> Error {
    Error::Damaged(format!("its layout record is unreadable: {error}"))
}
