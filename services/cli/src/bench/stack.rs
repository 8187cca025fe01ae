//! A throw-away installation: a broker, the gateway and every domain, each a process of its own.

use std::{
    collections::BTreeMap,
    net::{SocketAddr, TcpListener},
    path::PathBuf,
    process::Stdio,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use clap::Subcommand;
use everturn_base::Host;
use everturn_fleet::FleetReport;
use everturn_local_broker::{LocalBroker, locate};
use reqwest::Method;
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};

use super::{model::Model, usage::Reading};
use crate::{client::Client, services::Service};

pub const AGENT: &str = "agent";
pub const GATEWAY: &str = "gateway";
pub const BROKER: &str = "broker";
/// This process: the callers and the model.
pub const BENCH: &str = "bench";
const STORAGE_MIB: &str = "65536";

#[derive(clap::Args)]
pub struct Programs {
    /// The nats-server binary [default: found or fetched]
    #[arg(long, global = true, env = "EVERTURN_NATS_SERVER")]
    nats_server: Option<PathBuf>,
    /// A folder with each service's own binary, as the image has them [default: this program is each]
    #[arg(long, global = true)]
    binaries: Option<PathBuf>,
}

pub struct Stack {
    pub client: Client,
    pub model: Arc<Model>,
    /// For the agents that are added from now on.
    pub max_attempts: Option<u32>,
    /// By the key that each sends to the model.
    agents: BTreeMap<String, Child>,
    agents_started: usize,
    others: BTreeMap<String, Child>,
    binaries: Option<PathBuf>,
    address: SocketAddr,
    token: String,
    pub broker: LocalBroker,
    _folder: tempfile::TempDir,
}

impl Stack {
    pub async fn start(programs: &Programs) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("everturn-bench-").tempdir()?;
        let (address, token) =
            (TcpListener::bind("127.0.0.1:0")?.local_addr()?, hex::encode(Host::system().random::<16>()));
        let mut stack = Self {
            client: Client::new(&format!("http://{address}").parse()?, &token, everturn_contracts::DEFAULT)?,
            model: Model::start().await?,
            max_attempts: None,
            agents: BTreeMap::new(),
            agents_started: 0,
            others: BTreeMap::new(),
            binaries: programs.binaries.clone(),
            address,
            token,
            broker: LocalBroker::start(&locate(programs.nats_server.as_deref()).await?, folder.path())
                .await?,
            _folder: folder,
        };
        let services = Service::augment_subcommands(clap::Command::default());
        for name in services.get_subcommands().map(clap::Command::get_name).filter(|name| *name != AGENT) {
            stack.restart(name).await?;
        }
        stack.add_agent().await?;
        Ok(stack)
    }

    /// With none of the caller's settings, so that no real model or broker is reached.
    fn service(&self, name: &str) -> Result<Command> {
        let (program, arguments) = match &self.binaries {
            Some(folder) => (folder.join(format!("everturn-{name}")), &[][..]),
            None => (std::env::current_exe()?, &["serve", name][..]),
        };
        anyhow::ensure!(program.is_file(), "there is no program at {}", program.display());
        let mut command = Command::new(program);
        command.args(arguments).env_clear().stdin(Stdio::null()).kill_on_drop(true).envs([
            ("EVERTURN_NATS_URL", self.broker.url()),
            ("EVERTURN_STORAGE_MIB", STORAGE_MIB),
            ("EVERTURN_LISTEN", &self.address.to_string()),
            ("EVERTURN_TOKEN", &self.token),
            ("RUST_LOG", "error"),
        ]);
        Ok(command)
    }

    /// With kill -9, for any service but the agent. It does not wait for the new process.
    pub async fn restart(&mut self, name: &str) -> Result<()> {
        if let Some(running) = self.others.get_mut(name) {
            running.kill().await?;
        }
        self.others.insert(name.to_owned(), self.service(name)?.spawn()?);
        Ok(())
    }

    pub fn spawn_agent(&mut self) -> Result<()> {
        let key = format!("agent-{:04}", self.agents_started);
        let mut agent = self.service(AGENT)?;
        agent
            .env("EVERTURN_MODEL", "openai/bench")
            .env("OPENAI_BASE_URL", &self.model.url)
            .env("OPENAI_API_KEY", &key)
            .envs(self.max_attempts.map(|most| ("EVERTURN_MAX_ATTEMPTS", most.to_string())));
        self.agents.insert(key, agent.spawn()?);
        self.agents_started += 1;
        Ok(())
    }

    /// Returns once it has its share of the partitions.
    pub async fn add_agent(&mut self) -> Result<()> {
        self.spawn_agent()?;
        self.balanced().await
    }

    pub fn agents(&self) -> usize {
        self.agents.len()
    }

    pub async fn kill_agent(&mut self, key: &str) -> Result<()> {
        Ok(self.agents.remove(key).context("an unknown agent called the model")?.kill().await?)
    }

    pub async fn drain_oldest_agent(&mut self) -> Result<()> {
        let (_, mut agent) = self.agents.pop_first().context("there is no agent")?;
        kill_process(
            agent.id().and_then(|id| Pid::from_raw(id.cast_signed())).context("an agent has ended")?,
            Signal::TERM,
        )?;
        anyhow::ensure!(agent.wait().await?.success(), "an agent failed to drain");
        self.balanced().await
    }

    pub async fn balanced(&self) -> Result<()> {
        let is_balanced = |report: FleetReport| {
            report.domains.len() == self.others.len()
                && report.domains.iter().all(|domain| {
                    domain.workers.len() == if domain.name == AGENT { self.agents.len() } else { 1 }
                        && domain.partitions.iter().all(|partition| !partition.is_moving)
                })
        };
        let waiting = async {
            loop {
                tokio::time::sleep(Duration::from_millis(500)).await;
                if self.client.json(self.client.root(Method::GET, "fleet")).await.is_ok_and(is_balanced) {
                    return;
                }
            }
        };
        tokio::time::timeout(Duration::from_secs(60), waiting)
            .await
            .context("the domains did not take their partitions")
    }

    pub fn usage(&self) -> Result<Reading> {
        let broker = self.broker.pid().map(|pid| pid.as_raw_pid().cast_unsigned());
        let agents = self.agents.values().map(|agent| (AGENT, agent.id()));
        let others = self.others.iter().map(|(name, child)| (name.as_str(), child.id()));
        Reading::take(agents.chain(others).chain([(BROKER, broker), (BENCH, Some(std::process::id()))]))
    }
}

pub fn is_service(name: &str) -> bool {
    ![BROKER, BENCH].contains(&name)
}
