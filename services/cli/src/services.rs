//! The services, each alone for `everturn serve`, and all domains together for `everturn dev`.

use std::process::ExitCode;

use anyhow::Result;
use everturn_agent::AgentSettings;
use everturn_devices::DevicesSettings;
use everturn_gateway::{Gateway, GatewaySettings};
use everturn_scheduler::SchedulerSettings;
use everturn_secrets::{Keyring, WithKeyring};
use everturn_service::{DomainCommand, Process, ProcessSettings, WorkerOptions, main};
use everturn_tools::ToolsSettings;
use everturn_workspace::WorkspaceSettings;
use futures::FutureExt;

#[derive(clap::Subcommand)]
pub enum Service {
    /// The HTTP API
    Gateway {
        #[command(flatten)]
        process: ProcessSettings,
        #[command(flatten)]
        gateway: GatewaySettings,
        #[command(flatten)]
        keyring: Keyring,
    },
    /// The agent domain
    Agent(DomainCommand<AgentSettings>),
    /// The tools domain
    Tools(DomainCommand<WithKeyring<ToolsSettings>>),
    /// The scheduler domain
    Scheduler(DomainCommand<SchedulerSettings>),
    /// The workspace domain
    Workspace(DomainCommand<WorkspaceSettings>),
    /// The devices domain
    Devices(DomainCommand<WithKeyring<DevicesSettings>>),
    /// The email domain
    Email(DomainCommand<Keyring>),
    /// The GitHub domain
    Github(DomainCommand<Keyring>),
    /// The projects domain
    Projects(DomainCommand<Keyring>),
    /// The Slack domain
    Slack(DomainCommand<Keyring>),
    /// The Telegram domain
    Telegram(DomainCommand<Keyring>),
}

impl Service {
    pub fn main(self) -> ExitCode {
        match self {
            Self::Gateway { process, gateway, keyring } => {
                main("everturn-gateway", process, async |process| {
                    Gateway::bind(gateway)?.serve(process, keyring).await
                })
            }
            Self::Agent(command) => command.main("agent", everturn_agent::run),
            Self::Tools(command) => command.main("tools", everturn_tools::run),
            Self::Scheduler(command) => command.main("scheduler", everturn_scheduler::run),
            Self::Workspace(command) => command.main("workspace", everturn_workspace::run),
            Self::Devices(command) => command.main("devices", everturn_devices::run),
            Self::Email(command) => command.main("email", everturn_email::run),
            Self::Github(command) => command.main("github", everturn_github::run),
            Self::Projects(command) => command.main("projects", everturn_projects::run),
            Self::Slack(command) => command.main("slack", everturn_slack::run),
            Self::Telegram(command) => command.main("telegram", everturn_telegram::run),
        }
    }
}

#[derive(clap::Args)]
pub struct Domains {
    #[command(flatten)]
    pub agent: AgentSettings,
    #[command(flatten)]
    pub worker: WorkerOptions,
    #[command(flatten)]
    pub tools: ToolsSettings,
    #[command(flatten)]
    pub scheduler: SchedulerSettings,
    #[command(flatten)]
    pub devices: DevicesSettings,
    #[command(flatten)]
    pub workspace: WorkspaceSettings,
}

impl Domains {
    pub async fn run(self, process: &Process, keyring: &Keyring) -> Result<()> {
        let worker = &self.worker;
        let tools = WithKeyring { settings: self.tools, keyring: keyring.clone() };
        let devices = WithKeyring { settings: self.devices, keyring: keyring.clone() };
        let domains = [
            everturn_agent::run(process, self.agent, worker).boxed_local(),
            everturn_tools::run(process, tools, worker).boxed_local(),
            everturn_scheduler::run(process, self.scheduler, worker).boxed_local(),
            everturn_workspace::run(process, self.workspace, worker).boxed_local(),
            everturn_devices::run(process, devices, worker).boxed_local(),
            everturn_email::run(process, keyring.clone(), worker).boxed_local(),
            everturn_github::run(process, keyring.clone(), worker).boxed_local(),
            everturn_projects::run(process, keyring.clone(), worker).boxed_local(),
            everturn_slack::run(process, keyring.clone(), worker).boxed_local(),
            everturn_telegram::run(process, keyring.clone(), worker).boxed_local(),
        ];
        futures::future::try_join_all(domains).await.map(drop)
    }
}
