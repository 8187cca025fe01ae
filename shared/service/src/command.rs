//! The command line and the `main` that every domain has.

use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Command};
use everturn_processor::Domain;

use crate::{Process, ProcessSettings, WorkerOptions, process::parse_with};

/// A domain's command line: the usual settings, and its `Own`.
#[derive(Args)]
pub struct DomainCommand<Own: Args> {
    #[command(flatten)]
    process: ProcessSettings,
    #[command(flatten)]
    own: Own,
    #[command(flatten)]
    worker: WorkerOptions,
}

impl<Own: Args> DomainCommand<Own> {
    /// Reads the arguments and the environment of a binary that is this domain alone.
    pub fn parse(program: &'static str, about: &'static str) -> Self {
        parse_with(Self::augment_args(Command::new(program)).version(env!("CARGO_PKG_VERSION")).about(about))
    }

    /// Runs the domain until it has drained. `run` builds it, and passes it to [`WorkerOptions::run`].
    pub fn main(
        self,
        domain: &str,
        run: impl AsyncFnOnce(&Process, Own, &WorkerOptions) -> Result<()>,
    ) -> ExitCode {
        crate::main(&format!("everturn-{domain}"), self.process, async |process| {
            run(process, self.own, &self.worker).await
        })
    }
}

/// Runs a domain until SIGTERM, as the whole of a `main`. It reads the usual settings, such as
/// `EVERTURN_NATS_URL`. Use [`DomainCommand`] to add settings of your own.
pub fn serve(domain: Domain) -> ExitCode {
    #[derive(Args)]
    struct Nothing;
    let name = domain.name().to_owned();
    DomainCommand::parse("domain", "Runs processors as a domain of Everturn.")
        .main(&name, async |process, Nothing, worker| worker.run(process, domain).await)
}
