//! The `main` function of a binary that hosts functions.

use std::{process::ExitCode, time::Duration};

use everturn_processor::retry_while_unavailable;
use everturn_service::{Process, ProcessSettings, WorkerOptions};

use crate::Functions;

const READY_CHECK: Duration = Duration::from_millis(50);

/// Hosts Rust functions as Everturn tools.
#[derive(clap::Parser)]
struct Command {
    #[command(flatten)]
    process: ProcessSettings,
    #[command(flatten)]
    worker: WorkerOptions,
}

impl Functions {
    /// Declares the tools, and hosts their calls until SIGTERM.
    pub fn main(self) -> ExitCode {
        let Command { process, worker } = everturn_service::parse();
        let functions = match worker.projects() {
            Some(projects) => self.in_projects(projects),
            None => self,
        };
        everturn_service::main(&format!("everturn-{}", functions.domain), process, async |process| {
            functions.check()?;
            tokio::select! {
                drained = worker.run(process, functions.domain()) => drained,
                Err(error) = functions.declare_when_ready(process) => Err(error),
            }
        })
    }

    /// Declares the tools once the worker is ready. A processor sees no events from before its first deployment, so an
    /// earlier call would never be carried out.
    async fn declare_when_ready(&self, process: &Process) -> anyhow::Result<()> {
        while !process.is_ready() {
            tokio::time::sleep(READY_CHECK).await;
        }
        let Some(journal) = process.open_journal().await? else { return Ok(()) };
        if let Err(failure) = retry_while_unavailable(|| self.declare(&journal)).await {
            anyhow::bail!("the functions cannot be declared: {failure}");
        }
        tracing::info!(projects = ?self.projects, "the functions are declared");
        Ok(())
    }
}
