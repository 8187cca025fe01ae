use everturn_processor::Store;
use std::{net::SocketAddr, process::ExitCode, sync::Arc, time::Duration};

use everturn_base::{Host, limits};
use everturn_journal::Journal;
use everturn_telemetry::Telemetry;
use parking_lot::Mutex;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::{BrokerSettings, LEAST_MEMORY_MIB, memory, ops};

/// The settings that every service has.
#[derive(Clone, clap::Args)]
pub struct ProcessSettings {
    /// Where to serve /healthz, /readyz and /metrics; off when unset
    #[arg(long, env = "EVERTURN_OPS_LISTEN")]
    pub ops_listen: Option<SocketAddr>,
    /// Start nothing, and exit with 0 if the service that runs with these settings is ready
    #[arg(long)]
    pub probe: bool,
    /// How long work may take to finish after SIGTERM
    #[arg(long, env = "EVERTURN_DRAIN_SECONDS", default_value_t = limits::DRAIN_TIME.as_secs() as u32)]
    pub drain_seconds: u32,
    /// The memory that this process may use [default: its container's limit, else 512]
    #[arg(long, env = "EVERTURN_MEMORY_MIB", value_parser = clap::value_parser!(u32).range(i64::from(LEAST_MEMORY_MIB)..))]
    pub memory_mib: Option<u32>,
    /// How to reach the broker.
    #[command(flatten)]
    pub broker: BrokerSettings,
}

const WITNESS_PATIENCE: Duration = Duration::from_secs(2);

type Check = Box<dyn Fn() -> bool + Send>;

/// What the parts of one process share.
#[derive(Clone)]
pub struct Process {
    /// The clock, the randomness and the tasks.
    pub host: Host,
    /// How long work may take to finish once a drain has begun.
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
        let budget = process.host.budget().clone();
        budget.set_total(memory::budget_bytes(settings.memory_mib));
        #[cfg(feature = "allocator")]
        crate::runtime::allocator::fit_budget(budget.total());
        tracing::info!(mebibytes = budget.total() >> 20, "the budget of memory is set");
        process.on_scrape(move || memory::measure(&budget));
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

    /// Opens the journal on a new connection. It returns `None` if the process began to drain while it waited for the
    /// broker.
    pub async fn open_journal(&self) -> anyhow::Result<Option<Journal>> {
        Ok(self.draining.run_until_cancelled(self.broker.open(&self.host)).await.transpose()?)
    }

    /// Opens a store for work that belongs to no partition. It returns `None` if the process began to drain
    /// while it waited for the broker.
    pub async fn open_store(&self, domain: &str) -> anyhow::Result<Option<Store>> {
        Ok(self.open_journal().await?.map(|journal| Store::unfenced(&journal, domain)))
    }

    /// Opens a service's main connection, whose state and writes show in the metrics of `domain`.
    pub async fn open_measured_journal(&self, domain: &str) -> anyhow::Result<Option<Journal>> {
        let measure = self.measure_journal(domain);
        Ok(self.open_journal().await?.inspect(measure))
    }

    /// Stores how far the logs have got, so that the next process notices if they come back shorter.
    async fn bear_witness(&self) {
        let journals = self.gauges.journals.lock().clone();
        for journal in journals {
            let _best_effort = tokio::time::timeout(WITNESS_PATIENCE, journal.bear_witness()).await;
        }
    }

    /// Begins to drain, as SIGTERM does.
    pub fn drain(&self) {
        self.draining.cancel();
    }

    /// Returns a future that completes when the process begins to drain.
    pub fn draining(&self) -> impl Future<Output = ()> + Send + use<> {
        self.draining.clone().cancelled_owned()
    }

    /// Adds a condition for `/readyz`.
    pub fn ready_when(&self, check: impl Fn() -> bool + Send + 'static) {
        self.checks.lock().push(Box::new(check));
    }

    /// Returns whether the process is ready: it has at least one condition, all of them hold, and it is not draining.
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
    if settings.probe {
        return report(crate::probe::ask(settings.ops_listen));
    }
    let serve = || {
        let telemetry = Telemetry::install(name, "info")?;
        crate::runtime()?.block_on(async {
            let process = Process::start(settings, &telemetry).await?;
            let ended = run(&process).await;
            process.bear_witness().await;
            ended
        })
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

/// Prints an error, if there is one, and returns the exit code for `main`.
pub fn report(result: anyhow::Result<()>) -> ExitCode {
    result.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
