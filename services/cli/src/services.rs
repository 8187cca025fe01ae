//! The services, each alone for `everturn serve`, and all domains together for `everturn dev`.

use std::{marker::PhantomData, process::ExitCode};

use anyhow::Result;
use clap::Args;
use everturn_gateway::GatewayCommand;
use everturn_secrets::{Keyring, WithKeyring};
use everturn_service::{DomainCommand, Process, WorkerOptions};
use futures::FutureExt;

/// Makes the subcommands of `everturn serve` and the settings of `everturn dev` from one list. Each entry gives
/// a domain's name, its `run` function, and its [`Settings`].
macro_rules! domains {
    ($($(#[$about:meta])+ $variant:ident($name:ident) = $run:path, $settings:ty;)+) => {
        #[derive(clap::Subcommand)]
        pub enum Service {
            /// The HTTP API
            Gateway(GatewayCommand),
            $($(#[$about])+ $variant(DomainCommand<<$settings as Settings>::Alone>),)+
        }

        impl Service {
            pub fn main(self) -> ExitCode {
                match self {
                    Self::Gateway(command) => command.main(),
                    $(Self::$variant(command) => command.main(stringify!($name), $run),)+
                }
            }
        }

        #[derive(Args)]
        pub struct Domains {
            $(#[command(flatten)] pub $name: <$settings as Settings>::InDev,)+
            #[command(flatten)]
            worker: WorkerOptions,
        }

        impl Domains {
            pub async fn run(self, process: &Process, keyring: &Keyring) -> Result<()> {
                let domains = [$($run(process, <$settings>::complete(self.$name, keyring), &self.worker).boxed_local()),+];
                futures::future::try_join_all(domains).await.map(drop)
            }
        }
    };
}

domains! {
    /// The agent domain
    Agent(agent) = everturn_agent::run, WithKeyring<everturn_agent::AgentSettings>;
    /// The tools domain
    Tools(tools) = everturn_tools::run, WithKeyring<everturn_tools::ToolsSettings>;
    /// The scheduler domain
    Scheduler(scheduler) = everturn_scheduler::run, WithoutKeyring<everturn_scheduler::SchedulerSettings>;
    /// The workers domain
    Workers(workers) = everturn_workers::run, WithoutKeyring<everturn_workers::WorkersSettings>;
    /// The workspace domain
    Workspace(workspace) = everturn_workspace::run, WithoutKeyring<everturn_workspace::WorkspaceSettings>;
    /// The search domain
    Search(search) = everturn_search::run, WithoutKeyring<everturn_search::SearchSettings>;
    /// The evals domain
    Evals(evals) = everturn_evals::run, WithoutKeyring<everturn_evals::EvalsSettings>;
    /// The devices domain
    Devices(devices) = everturn_devices::run, WithKeyring<everturn_devices::DevicesSettings>;
    /// The email domain
    Email(email) = everturn_email::run, Keyring;
    /// The GitHub domain
    Github(github) = everturn_github::run, Keyring;
    /// The projects domain
    Projects(projects) = everturn_projects::run, Keyring;
    /// The Slack domain
    Slack(slack) = everturn_slack::run, Keyring;
    /// The Telegram domain
    Telegram(telegram) = everturn_telegram::run, Keyring;
}

/// A domain's settings. In `everturn dev` all domains share one keyring, so there it is left out of them.
pub trait Settings {
    /// What the domain's `run` function takes.
    type Alone: Args;
    /// The domain's settings without the keyring, as `everturn dev` takes them.
    type InDev: Args;

    fn complete(own: Self::InDev, keyring: &Keyring) -> Self::Alone;
}

impl<S: Args> Settings for WithKeyring<S> {
    type Alone = Self;
    type InDev = S;

    fn complete(settings: S, keyring: &Keyring) -> Self {
        Self { settings, keyring: keyring.clone() }
    }
}

pub struct WithoutKeyring<S>(PhantomData<S>);

impl<S: Args> Settings for WithoutKeyring<S> {
    type Alone = S;
    type InDev = S;

    fn complete(settings: S, _: &Keyring) -> S {
        settings
    }
}

// It is flattened several times into one command, where two groups may not share a name.
#[derive(Args)]
#[group(skip)]
pub struct NoSettings;

impl Settings for Keyring {
    type Alone = Self;
    type InDev = NoSettings;

    fn complete(_: NoSettings, keyring: &Keyring) -> Self {
        keyring.clone()
    }
}
