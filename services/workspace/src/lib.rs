//! The workspace domain: hosts agents' file tools, and runs their commands in sandboxes.
//! `docs/guides/workspaces.md` and `docs/guides/sandboxes.md` are the manual.

mod calls;
mod exec;
mod file_tools;
mod media_type;
mod pool;
mod sandbox;

use everturn_sdk::{
    Domain,
    host::ToolHost,
    service::{Process, WorkerOptions},
};
use std::{num::NonZeroU32, path::PathBuf};

use everturn_workspace_contract::workspace::DOMAIN;

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Sandboxes")]
pub struct WorkspaceSettings {
    /// What confines commands; with `off`, exec refuses them all
    #[arg(long, env = "EVERTURN_SANDBOX", value_enum, default_value_t = Confinement::Bubblewrap)]
    pub sandbox: Confinement,
    /// The bubblewrap program, version 0.8 or newer
    #[arg(long, env = "EVERTURN_BWRAP", default_value = "bwrap")]
    pub bwrap: PathBuf,
    /// A folder with the system that commands see [default: this machine's packaged programs and libraries]
    #[arg(long, env = "EVERTURN_SANDBOX_IMAGE")]
    pub sandbox_image: Option<PathBuf>,
    /// For all the processes of one command
    #[arg(long, env = "EVERTURN_SANDBOX_MEMORY_MIB", default_value = "512")]
    pub sandbox_memory_mib: NonZeroU32,
    /// For one sandbox's /workspace, which is in memory; /tmp and /dev/shm get a quarter of this each
    #[arg(long, env = "EVERTURN_SANDBOX_FILES_MIB", default_value = "512")]
    pub sandbox_files_mib: NonZeroU32,
    /// The processes and threads of one command
    #[arg(long, env = "EVERTURN_SANDBOX_PROCESSES", default_value = "128")]
    pub sandbox_processes: NonZeroU32,
    /// How many sandboxes this worker has at once
    #[arg(long, env = "EVERTURN_SANDBOXES", default_value = "4")]
    pub sandboxes: NonZeroU32,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Confinement {
    Bubblewrap,
    Off,
}

pub fn domain(settings: &WorkspaceSettings) -> Domain {
    let pool = pool::Pool::new(settings.sandboxes.get() as usize);
    Domain::new(DOMAIN).built_in().with(ToolHost(calls::Calls { settings: settings.clone(), pool }))
}

pub async fn run(
    process: &Process,
    settings: WorkspaceSettings,
    worker: &WorkerOptions,
) -> anyhow::Result<()> {
    if let Some(image) = &settings.sandbox_image {
        anyhow::ensure!(image.is_dir(), "EVERTURN_SANDBOX_IMAGE is {}, which is no folder", image.display());
    }
    worker.run(process, domain(&settings)).await
}
