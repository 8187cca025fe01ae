//! `everturn dev`

mod folder;
mod welcome;

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::Result;
use everturn::local_broker::{LocalBroker, locate};
use everturn_base::Host;
use everturn_gateway::{ConsoleSettings, Gateway, GatewaySettings};
use everturn_secrets::Keyring;
use everturn_service::{BrokerSettings, LEAST_MEMORY_MIB, Process, ProcessSettings};
use everturn_telemetry::Telemetry;
use reqwest::Url;

use crate::services::Domains;

pub use folder::Folder;

/// The drain is short, because a person is waiting, and whatever is cut off is completed at the next start.
const DRAIN_SECONDS: u32 = 5;

#[derive(clap::Args)]
pub struct Dev {
    /// Where the broker's data and the token are kept [default: everturn/dev in the user's data folder]
    #[arg(long, env = "EVERTURN_DATA_DIR")]
    data_dir: Option<PathBuf>,
    /// The gateway's address
    #[arg(long, env = "EVERTURN_LISTEN", default_value = everturn_gateway::DEFAULT_LISTEN)]
    listen: SocketAddr,
    /// The admin bearer token [default: made once, and kept in the data folder]
    #[arg(long, env = "EVERTURN_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// A second root token, which is accepted during a rotation
    #[arg(long, env = "EVERTURN_TOKEN_PREVIOUS", hide_env_values = true)]
    previous_token: Option<String>,
    /// The nats-server binary [default: found or fetched]
    #[arg(long, env = "EVERTURN_NATS_SERVER")]
    nats_server: Option<PathBuf>,
    /// Where to serve /healthz, /readyz and /metrics; off when unset
    #[arg(long, env = "EVERTURN_OPS_LISTEN")]
    ops_listen: Option<SocketAddr>,
    /// Disk that the journal may use [default: 4096]
    #[arg(long, env = "EVERTURN_STORAGE_MIB", value_parser = clap::value_parser!(u32).range(8..))]
    storage_mib: Option<u32>,
    /// The memory that the services may use together [default: the container's limit, else 512]
    #[arg(long, env = "EVERTURN_MEMORY_MIB", value_parser = clap::value_parser!(u32).range(i64::from(LEAST_MEMORY_MIB)..))]
    memory_mib: Option<u32>,
    #[command(flatten)]
    cors: everturn_gateway::Cors,
    #[command(flatten)]
    console: ConsoleSettings,
    #[command(flatten)]
    keyring: Keyring,
    #[command(flatten)]
    domains: Domains,
}

impl Dev {
    pub fn main(self, json: bool) -> ExitCode {
        let run = || {
            let telemetry =
                Telemetry::install("everturn", "warn,everturn_broker=error,everturn::local_broker=info")?;
            everturn_service::runtime()?.block_on(self.run(&telemetry, json))
        };
        everturn_service::report(run())
    }

    async fn run(mut self, telemetry: &Telemetry, json: bool) -> Result<()> {
        let folder = Folder::claim(self.data_dir.as_deref())?;
        let token = self.token.filter(|token| !token.trim().is_empty()).or_else(|| folder.saved_token());
        let token = token.unwrap_or_else(|| hex::encode(Host::system().random::<24>()));
        let keyring = self.keyring.or(Keyring::of(folder.secret_key()?));
        let link = self.console.allow_link();
        let settings = GatewaySettings {
            listen: self.listen,
            token: Some(token.clone()),
            previous_token: self.previous_token,
            cors: self.cors,
            console: self.console,
        };
        let gateway = Gateway::bind(settings)?;
        let url = url_of(gateway.address()?)?;
        self.domains.tools.callback_url.get_or_insert_with(|| url.clone());

        self.domains.search.engine.search_dir.get_or_insert_with(|| folder.path.join("search"));
        let binary = locate(self.nats_server.as_deref()).await?;
        let store = folder.path.join("nats");
        let mut broker = LocalBroker::start(&binary, &store).await?;
        folder.note_broker(broker.url())?;
        let mut settings = BrokerSettings::at(broker.url());
        settings.storage_mib = self.storage_mib;
        // No other service can be using this folder's broker. A new folder has no journal yet.
        match settings.upgrade(&Host::system()).await {
            Ok(_) | Err(everturn_journal::Error::Unavailable(_)) => {}
            Err(error) => return Err(error.into()),
        }
        let settings = ProcessSettings {
            ops_listen: self.ops_listen,
            probe: false,
            drain_seconds: DRAIN_SECONDS,
            memory_mib: self.memory_mib,
            broker: settings,
        };
        let process = Process::start(settings, telemetry).await?;

        let welcome = welcome::Welcome {
            url: &url,
            console: url.join(&link)?,
            folder: &folder,
            is_default_folder: self.data_dir.is_none(),
            model: self.domains.agent.model.clone(),
        };
        let services = async {
            tokio::try_join!(gateway.serve(&process, keyring.clone()), self.domains.run(&process, &keyring))
        };
        let welcoming = async {
            while !process.is_ready() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            welcome.print(json)?;
            std::future::pending().await
        };
        folder.announce(&url, token.trim())?;
        let ended = tokio::select! {
            biased;
            served = services => served.map(drop),
            failed = welcoming => failed,
            failed = keep_running(&mut broker, &binary, &store) => failed,
        };
        broker.stop().await;
        ended
    }
}

/// Restarts the broker whenever it dies. It returns only when the broker cannot be started again.
async fn keep_running(broker: &mut LocalBroker, binary: &Path, store: &Path) -> Result<()> {
    loop {
        // The wait must stay outside the macro, which evaluates nothing when warnings are filtered out.
        let cause = broker.exited().await;
        tracing::warn!("starting the broker again: {cause}");
        tokio::time::sleep(Duration::from_secs(1)).await;
        broker.restart(binary, store).await?;
    }
}

fn url_of(mut address: SocketAddr) -> Result<Url> {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    Ok(format!("http://{address}").parse()?)
}
