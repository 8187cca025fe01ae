use std::{net::SocketAddr, process::ExitCode, sync::Arc, time::Duration};

use everturn_base::Host;
use everturn_journal::Journal;
use everturn_telemetry::Telemetry;
use parking_lot::Mutex;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::{BrokerSettings, ops};

/// The settings that every service has.
#[derive(Clone, clap::Args)]
pub struct ProcessSettings {
    /// Where to serve /healthz, /readyz and /metrics; off when unset
    #[arg(long, env = "EVERTURN_OPS_LISTEN")]
    pub ops_listen: Option<SocketAddr>,
    /// How long work may take to finish after SIGTERM
    #[arg(long, env = "EVERTURN_DRAIN_SECONDS", default_value_t = 25)]
    pub drain_seconds: u32,
    #[command(flatten)]
    pub broker: BrokerSettings,
}

type Check = Box<dyn Fn() -> bool + Send>;

/// What the parts of one process share.
#[derive(Clone)]
pub struct Process {
    pub host: Host,
    pub drain_time: Duration,
    broker: BrokerSettings,
    draining: CancellationToken,
    checks: Arc<Mutex<Vec<Check>>>,
    pub(crate) gauges: Arc<ops::Gauges>,
}

impl Process {
    /// Serves the probes, and begins to drain on SIGTERM or Ctrl-C. A second signal ends it at once.
    pub async fn start(settings: ProcessSettings, telemetry: &Telemetry) -> anyhow::Result<Self> {
        crate::allow_many_connections();
        let process = Self {
            host: Host::system(),
            drain_time: Duration::from_secs(settings.drain_seconds.into()),
            broker: settings.broker,
            draining: CancellationToken::new(),
            checks: Arc::default(),
            gauges: Arc::default(),
        };
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let draining = process.draining.clone();
        tokio::spawn(async move {
            loop {
                tokio::select! {
                    _ = terminate.recv() => {}
                    _ = interrupt.recv() => {}
                }
                if draining.is_cancelled() {
                    std::process::exit(130);
                }
                tracing::info!("draining");
                draining.cancel();
            }
        });
        if let Some(address) = settings.ops_listen {
            ops::serve(address, process.clone(), telemetry.record_metrics()?).await?;
        }
        Ok(process)
    }

    /// A connection of its own. `None` if the process began to drain while it waited for the broker.
    pub async fn open_journal(&self) -> anyhow::Result<Option<Journal>> {
        Ok(self.draining.run_until_cancelled(self.broker.open(&self.host)).await.transpose()?)
    }

    /// The same for a service's main connection, whose state and writes show in the metrics of `domain`.
    pub async fn open_measured_journal(&self, domain: &str) -> anyhow::Result<Option<Journal>> {
        let measure = self.measure_journal(domain);
        Ok(self.open_journal().await?.inspect(measure))
    }

    pub fn drain(&self) {
        self.draining.cancel();
    }

    pub fn draining(&self) -> impl Future<Output = ()> + Send + use<> {
        self.draining.clone().cancelled_owned()
    }

    pub fn ready_when(&self, check: impl Fn() -> bool + Send + 'static) {
        self.checks.lock().push(Box::new(check));
    }

    pub fn is_ready(&self) -> bool {
        let checks = self.checks.lock();
        !self.draining.is_cancelled() && !checks.is_empty() && checks.iter().all(|check| check())
    }
}

/// Sets up telemetry and a runtime, and runs a service until it has drained.
pub fn main(
    name: &str,
    settings: ProcessSettings,
    run: impl AsyncFnOnce(&Process) -> anyhow::Result<()>,
) -> ExitCode {
    let serve = || {
        let telemetry = Telemetry::install(name, "info,async_nats=warn")?;
        crate::runtime()?.block_on(async { run(&Process::start(settings, &telemetry).await?).await })
    };
    report(serve())
}

/// Like `T::parse()`, but an empty variable counts as unset, as templates and shells often leave one.
pub fn parse<T: clap::Parser>() -> T {
    parse_with(T::command())
}

pub(crate) fn parse_with<T: clap::FromArgMatches>(command: clap::Command) -> T {
    fn without_empty_variables(command: clap::Command) -> clap::Command {
        let is_empty = |argument: &clap::Arg| {
            argument.get_env().and_then(std::env::var_os).is_some_and(|value| value.is_empty())
        };
        command
            .mut_args(|argument| if is_empty(&argument) { argument.env(None) } else { argument })
            .mut_subcommands(without_empty_variables)
    }
    T::from_arg_matches(&without_empty_variables(command).get_matches()).unwrap_or_else(|error| error.exit())
}

pub fn report(result: anyhow::Result<()>) -> ExitCode {
    result.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
