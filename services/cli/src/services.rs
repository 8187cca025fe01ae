//! The services, each alone for `everturn serve`, and all domains together for `everturn dev`.

use std::process::ExitCode;

use anyhow::Result;
use everturn_agent::AgentSettings;
use everturn_devices::DevicesSettings;
use everturn_gateway::{Gateway, GatewaySettings};
use everturn_scheduler::SchedulerSettings;
use everturn_secrets::Keyring;
use everturn_service::{Process, ProcessSettings, WorkerOptions, main};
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
    Agent {
        #[command(flatten)]
        process: ProcessSettings,
        #[command(flatten)]
        agent: AgentSettings,
    },
    /// The tools domain
    Tools {
        #[command(flatten)]
        common: Common,
        #[command(flatten)]
        tools: ToolsSettings,
    },
    /// The scheduler domain
    Scheduler {
        #[command(flatten)]
        process: ProcessSettings,
        #[command(flatten)]
        scheduler: SchedulerSettings,
        #[command(flatten)]
        worker: WorkerOptions,
    },
    /// The workspace domain
    Workspace {
        #[command(flatten)]
        process: ProcessSettings,
        #[command(flatten)]
        workspace: WorkspaceSettings,
        #[command(flatten)]
        worker: WorkerOptions,
    },
    /// The devices domain
    Devices {
        #[command(flatten)]
        common: Common,
        #[command(flatten)]
        devices: DevicesSettings,
    },
    /// The email domain
    Email(Common),
    /// The GitHub domain
    Github(Common),
    /// The projects domain
    Projects(Common),
    /// The Slack domain
    Slack(Common),
    /// The Telegram domain
    Telegram(Common),
}

/// The settings of a domain that uses secrets.
#[derive(clap::Args)]
pub struct Common {
    #[command(flatten)]
    process: ProcessSettings,
    #[command(flatten)]
    keyring: Keyring,
    #[command(flatten)]
    worker: WorkerOptions,
}

impl Service {
    pub fn main(self) -> ExitCode {
        match self {
            Self::Gateway { process, gateway, keyring } => {
                main("everturn-gateway", process, async |process| {
                    Gateway::bind(gateway)?.serve(process, keyring).await
                })
            }
            Self::Agent { process, agent } => {
                main("everturn-agent", process, async |process| everturn_agent::run(process, agent).await)
            }
            Self::Tools { common: Common { process, keyring, worker }, tools } => {
                main("everturn-tools", process, async |process| {
                    everturn_tools::run(process, tools, keyring, &worker).await
                })
            }
            Self::Scheduler { process, scheduler, worker } => {
                main("everturn-scheduler", process, async |process| {
                    everturn_scheduler::run(process, scheduler, &worker).await
                })
            }
            Self::Workspace { process, workspace, worker } => {
                main("everturn-workspace", process, async |process| {
                    everturn_workspace::run(process, workspace, &worker).await
                })
            }
            Self::Devices { common: Common { process, keyring, worker }, devices } => {
                main("everturn-devices", process, async |process| {
                    everturn_devices::run(process, devices, keyring, &worker).await
                })
            }
            Self::Slack(Common { process, keyring, worker }) => {
                main("everturn-slack", process, async |process| {
                    everturn_slack::run(process, keyring, worker).await
                })
            }
            Self::Telegram(Common { process, keyring, worker }) => {
                main("everturn-telegram", process, async |process| {
                    everturn_telegram::run(process, keyring, worker).await
                })
            }
            Self::Email(Common { process, keyring, worker }) => {
                main("everturn-email", process, async |process| {
                    everturn_email::run(process, keyring, worker).await
                })
            }
            Self::Github(Common { process, keyring, worker }) => {
                main("everturn-github", process, async |process| {
                    everturn_github::run(process, keyring, worker).await
                })
            }
            Self::Projects(Common { process, keyring, worker }) => {
                main("everturn-projects", process, async |process| {
                    everturn_projects::run(process, keyring, worker).await
                })
            }
        }
    }
}

#[derive(clap::Args)]
pub struct Domains {
    #[command(flatten)]
    pub agent: AgentSettings,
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
        let worker = self.agent.worker.clone();
        let domains = [
            everturn_agent::run(process, self.agent).boxed_local(),
            everturn_tools::run(process, self.tools, keyring.clone(), &worker).boxed_local(),
            everturn_scheduler::run(process, self.scheduler, &worker).boxed_local(),
            everturn_workspace::run(process, self.workspace, &worker).boxed_local(),
            everturn_devices::run(process, self.devices, keyring.clone(), &worker).boxed_local(),
            everturn_email::run(process, keyring.clone(), worker.clone()).boxed_local(),
            everturn_github::run(process, keyring.clone(), worker.clone()).boxed_local(),
            everturn_projects::run(process, keyring.clone(), worker.clone()).boxed_local(),
            everturn_slack::run(process, keyring.clone(), worker.clone()).boxed_local(),
            everturn_telegram::run(process, keyring.clone(), worker.clone()).boxed_local(),
        ];
        futures::future::try_join_all(domains).await.map(drop)
    }
}
