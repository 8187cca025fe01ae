use std::{path::PathBuf, sync::Arc};

use clap::value_parser;
use everturn_base::{Host, retry::Backoff};
use everturn_broker::{Access, NatsBroker};
use everturn_journal::{BackupError, Config, Contents, Error, Journal, Site, Source};

/// Every twentieth failure is logged: about one in ten seconds.
const LOG_EVERY: u32 = 20;

/// How to reach the broker, and how to set up a new installation on it.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Broker")]
pub struct BrokerSettings {
    /// The broker or brokers, comma-separated; one may hold `user:password@` [default: nats://127.0.0.1:4222]
    #[arg(long, env = "EVERTURN_NATS_URL", hide_env_values = true)]
    pub nats_url: Option<String>,
    /// The broker's token
    #[arg(long, env = "EVERTURN_NATS_TOKEN", hide_env_values = true)]
    nats_token: Option<String>,
    /// A NATS credentials file
    #[arg(long, env = "EVERTURN_NATS_CREDS")]
    nats_creds: Option<PathBuf>,
    /// The authority that signed the broker's certificate; makes TLS required
    #[arg(long, env = "EVERTURN_NATS_CA")]
    nats_ca: Option<PathBuf>,
    /// A client certificate for the broker
    #[arg(long, env = "EVERTURN_NATS_CERT", requires = "nats_key")]
    nats_cert: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, env = "EVERTURN_NATS_KEY", requires = "nats_cert")]
    nats_key: Option<PathBuf>,
    /// Keeps installations on one broker apart
    #[arg(long, env = "EVERTURN_NAMESPACE", default_value = DEFAULT_NAMESPACE)]
    pub namespace: String,
    /// A namespace that is known to hold a journal; finding it empty is then a loss, and not a first start
    #[arg(long, env = "EVERTURN_JOURNAL_EXISTS_IN", value_name = "NAMESPACE")]
    journal_exists_in: Option<String>,
    /// Copies of everything, for a new installation [default: 3 on a cluster, else 1]
    #[arg(long, env = "EVERTURN_REPLICAS", value_parser = value_parser!(u8).range(1..=5))]
    replicas: Option<u8>,
    /// Set by the first start, and changed only by a restore [default: 64]
    #[arg(long, env = "EVERTURN_PARTITIONS")]
    partitions: Option<u32>,
    /// Set by the first start, and changed only by a restore [default: 4]
    #[arg(long, env = "EVERTURN_SHARDS")]
    shards: Option<u32>,
    /// Disk to reserve on each broker; raising it grows an installation [default: 4096]
    #[arg(long, env = "EVERTURN_STORAGE_MIB", value_parser = value_parser!(u32).range(8..))]
    pub storage_mib: Option<u32>,
}

const DEFAULT_NAMESPACE: &str = "everturn";

impl BrokerSettings {
    /// Returns the default settings for a broker at this address.
    pub fn at(url: &str) -> Self {
        Self {
            nats_url: Some(url.to_owned()),
            nats_token: None,
            nats_creds: None,
            nats_ca: None,
            nats_cert: None,
            nats_key: None,
            namespace: DEFAULT_NAMESPACE.to_owned(),
            journal_exists_in: None,
            replicas: None,
            partitions: None,
            shards: None,
            storage_mib: None,
        }
    }

    /// Opens the journal, and waits for as long as the broker is unavailable. An error means that the settings must
    /// change.
    pub async fn open(&self, host: &Host) -> Result<Journal, Error> {
        let site = retry_while_unavailable(|| self.site(host)).await?;
        retry_while_unavailable(|| site.open()).await
    }

    /// Opens a journal that already exists. It tries only once, and creates nothing.
    pub async fn open_existing(&self, host: &Host) -> Result<Journal, Error> {
        self.site(host).await?.open_existing().await
    }

    /// Waits until a service or a restore has made the journal. It creates nothing.
    pub async fn wait_for_journal(&self, host: &Host) -> Result<(), Error> {
        let site = retry_while_unavailable(|| self.site(host)).await?;
        retry_while_unavailable(|| Journal::open_existing(host.clone(), site.broker.clone(), &site.config))
            .await
            .map(drop)
    }

    /// Brings the installation up to this build's storage format. Returns whether there was anything to do.
    pub async fn upgrade(&self, host: &Host) -> Result<bool, Error> {
        let site = self.site(host).await?;
        let journal = site.open_existing().await?;
        journal.require_no_loss()?;
        let was_older = everturn_fleet::upgrade(&journal, &site.config).await?;
        site.establish_witness().await?;
        Ok(was_older)
    }

    /// Fills the namespace, which must be empty, from a backup.
    pub async fn restore(&self, host: &Host, backup: Source) -> Result<Contents, BackupError> {
        let site = self.site(host).await?;
        let contents = Journal::restore(host.clone(), site.broker.clone(), &site.config, backup).await?;
        site.establish_witness().await?;
        Ok(contents)
    }

    /// Connects to the broker. It tries only once.
    pub async fn site(&self, host: &Host) -> Result<Site, Error> {
        let (broker, read_cursors) = (Arc::new(self.connect(host).await?), everturn_fleet::read_cursors);
        Ok(Site { host: host.clone(), broker, config: self.config(), read_cursors })
    }

    async fn connect(&self, host: &Host) -> Result<NatsBroker, Error> {
        let access = Access {
            urls: self.nats_url.clone().unwrap_or_else(|| "nats://127.0.0.1:4222".to_owned()),
            token: self.nats_token.clone(),
            credentials_file: self.nats_creds.clone(),
            ca_file: self.nats_ca.clone(),
            certificate_and_key: self.nats_cert.clone().zip(self.nats_key.clone()),
            replicas: self.replicas.map(usize::from),
        };
        Ok(NatsBroker::connect(host, &access).await?)
    }

    fn config(&self) -> Config {
        Config {
            namespace: self.namespace.clone(),
            partitions: self.partitions,
            shards: self.shards,
            storage_bytes: self.storage_mib.map(|mebibytes| u64::from(mebibytes) << 20),
            must_exist: self.journal_exists_in.as_ref() == Some(&self.namespace),
        }
    }
}

async fn retry_while_unavailable<T, F: Future<Output = Result<T, Error>>>(
    attempt: impl Fn() -> F,
) -> Result<T, Error> {
    let mut retries = Backoff::BROKER.start();
    loop {
        match attempt().await {
            Err(Error::Unavailable(cause)) => {
                if retries.failures() % LOG_EVERY == 3 {
                    tracing::warn!(cause, "waiting for the journal");
                }
                retries.pause().await;
            }
            done => return done,
        }
    }
}
