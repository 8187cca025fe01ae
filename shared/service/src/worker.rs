//! Runs a domain as one worker of the fleet.

use std::{num::NonZeroU32, os::unix::fs::MetadataExt, sync::Arc};

use everturn_journal::{Error, Journal};
use everturn_processor::{Domain, Mode, Worker, WorkerSettings};
use tokio::signal::unix::{SignalKind, signal};

use crate::Process;

/// The settings that every domain's worker has.
#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Worker")]
pub struct WorkerOptions {
    /// Be ready but own nothing, until SIGUSR1; SIGUSR2 goes back to standby
    #[arg(long, env = "EVERTURN_STANDBY", value_parser = clap::builder::BoolishValueParser::new())]
    standby: bool,
    /// The projects that a domain of your own serves, comma-separated; built-in domains serve all [default: those that the program names, or `default`]
    #[arg(long, env = "EVERTURN_PROJECTS", value_delimiter = ',')]
    projects: Vec<String>,
    /// Attempts, such as model calls, that may run at once [default: 4096]
    #[arg(long, env = "EVERTURN_MAX_ATTEMPTS")]
    max_attempts: Option<NonZeroU32>,
    /// Streams that may be in memory at once [default: 16384; 1024 in the scheduler]
    #[arg(long, env = "EVERTURN_MAX_STREAMS")]
    max_streams: Option<NonZeroU32>,
}

impl WorkerOptions {
    /// Returns these options with a domain's own default for how many streams may be in memory.
    pub fn or_max_streams(&self, default: u32) -> Self {
        Self { max_streams: self.max_streams.or(NonZeroU32::new(default)), ..self.clone() }
    }

    /// Returns the projects that the operator has named, if any.
    pub fn projects(&self) -> Option<Vec<&str>> {
        let names = self.projects.iter().map(|name| name.trim()).filter(|name| !name.is_empty());
        Some(Vec::from_iter(names)).filter(|names| !names.is_empty())
    }

    /// Runs a worker of the domain, and returns when it has drained.
    pub async fn run(&self, process: &Process, domain: Domain) -> anyhow::Result<()> {
        self.run_after(process, domain, async |_| Ok(())).await
    }

    /// Works like [`WorkerOptions::run`], but the worker joins the fleet only once `check` has passed.
    pub async fn run_after(
        &self,
        process: &Process,
        domain: Domain,
        check: impl AsyncFnOnce(&Journal) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let defaults = WorkerSettings::default();
        let settings = WorkerSettings {
            host: format!("{}/{}", rustix::system::uname().nodename().to_string_lossy(), std::process::id()),
            build: build()?,
            drain_time: process.drain_time,
            max_attempts: self.max_attempts.map_or(defaults.max_attempts, |most| most.get() as usize),
            max_streams: self.max_streams.map_or(defaults.max_streams, |most| most.get() as usize),
            ..defaults
        };
        let domain = match self.projects() {
            Some(projects) => domain.in_projects(projects),
            None => domain,
        };
        let name = domain.name().to_owned();
        let worker = Arc::new(Worker::new(domain, settings));
        let measured = worker.clone();
        process.on_scrape(move || measured.measure());
        if self.standby {
            worker.set_mode(Mode::Standby);
        }
        let (ready, steered, draining) = (worker.clone(), worker.clone(), process.draining());
        process.ready_when(move || ready.is_ready());
        let (mut activate, mut stand_by) =
            (signal(SignalKind::user_defined1())?, signal(SignalKind::user_defined2())?);
        let _steering = process.host.spawn(async move {
            let mut draining = std::pin::pin!(draining);
            loop {
                tokio::select! {
                    () = &mut draining => return steered.set_mode(Mode::Draining),
                    _ = activate.recv() => steered.set_mode(Mode::Active),
                    _ = stand_by.recv() => steered.set_mode(Mode::Standby),
                }
            }
        });
        let Some(journal) = process.open_measured_journal(&name).await? else { return Ok(()) };
        metrics::gauge!("everturn_partitions", "domain" => name).set(journal.layout().partitions);
        let working = async {
            tokio::select! {
                biased;
                checked = check(&journal) => checked?,
                () = process.draining() => return anyhow::Ok(()),
            }
            let ended = worker.run(journal.clone()).await;
            if matches!(ended, Err(Error::Damaged(_))) {
                let _noted_by_the_journal = journal.look_for_losses().await;
            }
            Ok(ended?)
        };
        tokio::select! {
            biased;
            () = journal.loss() => {}
            ended = working => if !journal.has_loss() {
                return ended;
            },
        }
        // The process stays, so that its metrics can raise the alarm.
        process.draining().await;
        Ok(())
    }
}

/// Returns an id for this build. It is the same for every replica of one image, and changes with any rebuild.
fn build() -> std::io::Result<String> {
    let program = std::env::current_exe()?.metadata()?;
    Ok(format!("{}+{:x}.{:x}", env!("CARGO_PKG_VERSION"), program.mtime(), program.len()))
}
