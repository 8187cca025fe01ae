//! The whole of a binary that hosts functions.

use std::{process::ExitCode, time::Duration};

use everturn_processor::{Failure, patiently};
use everturn_service::{Process, ProcessSettings, WorkerOptions};

use crate::Functions;

const READY_CHECK: Duration = Duration::from_millis(50);

/// Hosts Rust functions as Everturn tools.
#[derive(clap::Parser)]
struct Command {
    /// The projects that have these functions, comma-separated [default: those that the program names]
    #[arg(long, env = "EVERTURN_PROJECTS", value_delimiter = ',')]
    projects: Vec<String>,
    #[command(flatten)]
    process: ProcessSettings,
    #[command(flatten)]
    worker: WorkerOptions,
}

impl Functions {
    /// Declares the tools, and hosts their calls until SIGTERM.
    pub fn main(self) -> ExitCode {
        let Command { projects, process, worker } = everturn_service::parse();
        let functions = if projects.is_empty() { self } else { self.in_projects(projects) };
        everturn_service::main(&format!("everturn-{}", functions.domain), process, async |process| {
            functions.check()?;
            tokio::select! {
                drained = worker.run(process, functions.domain()) => drained,
                Err(error) = functions.declare_when_ready(process) => Err(error),
            }
        })
    }

    /// A processor sees nothing from before its first deployment, so nobody may call until then.
    async fn declare_when_ready(&self, process: &Process) -> anyhow::Result<()> {
        while !process.is_ready() {
            tokio::time::sleep(READY_CHECK).await;
        }
        let Some(journal) = process.open_journal().await? else { return Ok(()) };
        if let Err(Failure::Permanent(fault)) = patiently(|| self.declare(&journal)).await {
            anyhow::bail!("the functions cannot be declared: {}", fault.message);
        }
        tracing::info!(projects = ?self.projects, "the functions are declared");
        Ok(())
    }
}
