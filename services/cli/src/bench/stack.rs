//! A throw-away installation: a broker, the gateway and every domain, each a process of its own.

use std::{
    collections::BTreeMap,
    net::{SocketAddr, TcpListener},
    path::{Path, PathBuf},
    process::Stdio,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use clap::Subcommand;
use everturn::local_broker::{LocalBroker, locate};
use everturn_base::Host;
use everturn_fleet::FleetReport;
use everturn_service::BrokerSettings;
use reqwest::Method;
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};

use super::{containers::Containers, model::Model, usage::Reading};
use crate::{client::Client, services::Service};

pub const AGENT: &str = "agent";
pub const GATEWAY: &str = "gateway";
pub const TOOLS: &str = "tools";
pub const BROKER: &str = "broker";
/// The name under which this process is measured. It runs the callers and the model.
pub const BENCH: &str = "bench";
const START_TIME: Duration = Duration::from_secs(180);
const STORAGE_MIB: u32 = 65536;

#[derive(clap::Args)]
pub struct Programs {
    /// The nats-server binary [default: found or fetched]
    #[arg(long, global = true, env = "EVERTURN_NATS_SERVER")]
    pub nats_server: Option<PathBuf>,
    /// A folder with each service's own binary, as the image has them [default: this program is each]
    #[arg(long, global = true)]
    binaries: Option<PathBuf>,
}

/// How an installation differs from the usual one.
#[derive(Default)]
pub struct Setup<'a> {
    /// Each service runs in a container that is limited to this many mebibytes.
    pub container_mib: Option<u32>,
    /// Every service gets these variables too.
    pub variables: Vec<(&'static str, String)>,
    /// This backup is restored before the services start.
    pub backup: Option<&'a Path>,
}

pub struct Stack {
    pub client: Client,
    pub model: Arc<Model>,
    /// The limit on simultaneous attempts for the agent workers that are started from now on.
    pub max_attempts: Option<u32>,
    /// The agent workers, by the API key that each sends to the model.
    agents: BTreeMap<String, Child>,
    agents_started: usize,
    others: BTreeMap<String, Child>,
    binaries: Option<PathBuf>,
    pub containers: Option<Containers>,
    variables: Vec<(&'static str, String)>,
    pub address: SocketAddr,
    pub token: String,
    pub broker: LocalBroker,
    _folder: tempfile::TempDir,
}

impl Stack {
    pub async fn start(programs: &Programs) -> Result<Self> {
        Self::start_with(programs, Setup::default()).await
    }

    pub async fn start_with(programs: &Programs, setup: Setup<'_>) -> Result<Self> {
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
            containers: setup.container_mib.map(Containers::new).transpose()?,
            variables: setup.variables,
            address,
            token,
            broker: LocalBroker::start(&locate(programs.nats_server.as_deref()).await?, folder.path())
                .await?,
            _folder: folder,
        };
        if let Some(backup) = setup.backup {
            let mut settings = BrokerSettings::at(stack.broker.url());
            settings.storage_mib = Some(STORAGE_MIB);
            settings.restore(&Host::system(), everturn_journal::Source::file(backup)).await?;
        }
        let services = Service::augment_subcommands(clap::Command::default());
        for name in services.get_subcommands().map(clap::Command::get_name).filter(|name| *name != AGENT) {
            stack.restart(name).await?;
        }
        stack.spawn_agent()?;
        match setup.backup {
            // The services begin to read the backup at once, and that is what the caller wants to watch.
            Some(_) => stack.running().await?,
            None => stack.balanced().await?,
        }
        Ok(stack)
    }

    /// Returns the command for a service. It gets none of the caller's variables, so that no real model or broker is
    /// reached.
    fn service(&self, name: &str) -> Result<Command> {
        let (program, arguments) = match &self.binaries {
            Some(folder) => (folder.join(format!("everturn-{name}")), &[][..]),
            None => (std::env::current_exe()?, &["serve", name][..]),
        };
        anyhow::ensure!(program.is_file(), "there is no program at {}", program.display());
        let mut command = Command::new(program);
        command.args(arguments).env_clear().stdin(Stdio::null()).kill_on_drop(true).envs([
            ("EVERTURN_NATS_URL", self.broker.url()),
            ("EVERTURN_STORAGE_MIB", &STORAGE_MIB.to_string()),
            ("EVERTURN_LISTEN", &self.address.to_string()),
            ("EVERTURN_TOKEN", &self.token),
            ("RUST_LOG", "error"),
        ]);
        command.envs(self.variables.iter().cloned());
        Ok(command)
    }

    fn launch(&mut self, name: &str, mut command: Command) -> Result<Child> {
        match &mut self.containers {
            Some(containers) => containers.run(name, command.as_std()),
            None => Ok(command.spawn()?),
        }
    }

    /// Kills a service with SIGKILL, if it is running. It is not for agent workers.
    pub async fn kill(&mut self, name: &str) -> Result<()> {
        if let Some(mut running) = self.others.remove(name) {
            running.kill().await?;
        }
        Ok(())
    }

    /// Kills a service with SIGKILL and starts it again, without waiting for it to be ready. It is not for agent
    /// workers.
    pub async fn restart(&mut self, name: &str) -> Result<()> {
        self.kill(name).await?;
        let child = self.launch(name, self.service(name)?)?;
        self.others.insert(name.to_owned(), child);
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
        let child = self.launch(AGENT, agent)?;
        self.agents.insert(key, child);
        self.agents_started += 1;
        Ok(())
    }

    /// Starts another agent worker, and returns once that has its share of the partitions.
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

    async fn running(&self) -> Result<()> {
        let waiting = async {
            while !self.services().is_ok_and(|services| services.iter().all(|(_, id)| id.is_some())) {
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        };
        tokio::time::timeout(START_TIME, waiting).await.context("the services did not start")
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
        tokio::time::timeout(START_TIME, waiting).await.context("the domains did not take their partitions")
    }

    /// Returns each service's name and the id of its process.
    pub fn services(&self) -> Result<Vec<(&str, Option<u32>)>> {
        if let Some(containers) = &self.containers {
            return containers.processes();
        }
        let agents = self.agents.values().map(|agent| (AGENT, agent.id()));
        Ok(agents.chain(self.others.iter().map(|(name, child)| (name.as_str(), child.id()))).collect())
    }

    pub fn usage(&self) -> Result<Reading> {
        let broker = self.broker.pid().map(|pid| pid.as_raw_pid().cast_unsigned());
        Reading::take(
            self.services()?.into_iter().chain([(BROKER, broker), (BENCH, Some(std::process::id()))]),
        )
    }
}

/// Runs one of this program's commands on a broker, and returns how long it took. It gets none of the caller's settings.
pub async fn time_command(url: &str, arguments: &[&str], variables: &[(&str, String)]) -> Result<Duration> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(arguments).env_clear().env("EVERTURN_NATS_URL", url).env("TMPDIR", std::env::temp_dir());
    command.envs(variables.iter().cloned()).stdin(Stdio::null()).kill_on_drop(true);
    let began = tokio::time::Instant::now();
    let output = command.output().await?;
    anyhow::ensure!(
        output.status.success(),
        "{arguments:?} failed: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(began.elapsed())
}

pub fn is_service(name: &str) -> bool {
    ![BROKER, BENCH].contains(&name)
}
