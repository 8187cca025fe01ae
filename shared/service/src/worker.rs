//! Running a domain as one replica of its fleet.

use std::{num::NonZeroU32, os::unix::fs::MetadataExt, sync::Arc};

use everturn_processor::{Domain, Mode, Worker, WorkerSettings};
use tokio::signal::unix::{SignalKind, signal};

use crate::Process;

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Worker")]
pub struct WorkerOptions {
    /// Be ready but own nothing, until SIGUSR1; SIGUSR2 goes back to standby
    #[arg(long, env = "EVERTURN_STANDBY", value_parser = clap::builder::BoolishValueParser::new())]
    standby: bool,
    /// Attempts, such as model calls, that may run at once [default: 4096]
    #[arg(long, env = "EVERTURN_MAX_ATTEMPTS")]
    max_attempts: Option<NonZeroU32>,
    /// Streams that may be in memory at once [default: 16384; 1024 in the scheduler]
    #[arg(long, env = "EVERTURN_MAX_STREAMS")]
    max_streams: Option<NonZeroU32>,
}

impl WorkerOptions {
    /// A domain's own default for the streams in memory.
    pub fn or_max_streams(&self, default: u32) -> Self {
        Self { max_streams: self.max_streams.or(NonZeroU32::new(default)), ..self.clone() }
    }

    /// Returns when the worker has drained.
    pub async fn run(&self, process: &Process, domain: Domain) -> anyhow::Result<()> {
        let defaults = WorkerSettings::default();
        let settings = WorkerSettings {
            host: format!("{}/{}", rustix::system::uname().nodename().to_string_lossy(), std::process::id()),
            build: build()?,
            drain_time: process.drain_time,
            max_attempts: self.max_attempts.map_or(defaults.max_attempts, |most| most.get() as usize),
            max_streams: self.max_streams.map_or(defaults.max_streams, |most| most.get() as usize),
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
        Ok(worker.run(journal).await?)
    }
}

/// The same for every replica of one image, and another after any rebuild.
fn build() -> std::io::Result<String> {
    let program = std::env::current_exe()?.metadata()?;
    Ok(format!("{}+{:x}.{:x}", env!("CARGO_PKG_VERSION"), program.mtime(), program.len()))
}
