//! A throw-away installation: a broker, a gateway and agents, each a process of its own.

use std::{collections::BTreeMap, net::TcpListener, path::Path, process::Stdio, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use everturn_base::Host;
use everturn_fleet::FleetReport;
use everturn_local_broker::{LocalBroker, locate};
use reqwest::Method;
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::{Child, Command};

use super::model::Model;
use crate::client::Client;

pub struct Stack {
    pub client: Client,
    pub model: Arc<Model>,
    /// By the key that each sends to the model.
    agents: BTreeMap<String, Child>,
    agents_started: usize,
    _gateway: Child,
    broker: LocalBroker,
    _folder: tempfile::TempDir,
}

/// With none of the caller's settings, so that no real model or broker is reached.
fn service(name: &str, broker: &LocalBroker) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["serve", name]).env_clear().env("EVERTURN_NATS_URL", broker.url()).env("RUST_LOG", "error");
    command.stdin(Stdio::null()).kill_on_drop(true);
    Ok(command)
}

impl Stack {
    pub async fn start(nats_server: Option<&Path>) -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("everturn-bench-").tempdir()?;
        let broker = LocalBroker::start(&locate(nats_server).await?, folder.path()).await?;
        let (address, token) =
            (TcpListener::bind("127.0.0.1:0")?.local_addr()?, hex::encode(Host::system().random::<16>()));
        let gateway = service("gateway", &broker)?
            .env("EVERTURN_LISTEN", address.to_string())
            .env("EVERTURN_TOKEN", &token)
            .spawn()?;
        let client = Client::new(&format!("http://{address}").parse()?, &token, everturn_contracts::DEFAULT)?;
        let model = Model::start().await?;
        let mut stack = Self {
            client,
            model,
            agents: BTreeMap::new(),
            agents_started: 0,
            _gateway: gateway,
            broker,
            _folder: folder,
        };
        stack.add_agent().await?;
        Ok(stack)
    }

    /// Returns once it has its share of the partitions.
    pub async fn add_agent(&mut self) -> Result<()> {
        let key = format!("agent-{:04}", self.agents_started);
        let mut agent = service("agent", &self.broker)?;
        agent
            .env("EVERTURN_MODEL", "openai/bench")
            .env("OPENAI_BASE_URL", &self.model.url)
            .env("OPENAI_API_KEY", &key);
        self.agents.insert(key, agent.spawn()?);
        self.agents_started += 1;
        self.balanced().await
    }

    /// It is killed when dropped.
    pub fn spawn(&self, domain: &str) -> Result<Child> {
        Ok(service(domain, &self.broker)?.spawn()?)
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

    async fn balanced(&self) -> Result<()> {
        let is_balanced = |report: FleetReport| {
            report.domains.first().is_some_and(|domain| {
                domain.workers.len() == self.agents.len()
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
            .context("the agents did not take their partitions")
    }
}
