use clap::Parser;

/// Everturn's workspace domain: hosts agents' file tools and sandboxes.
#[derive(Parser)]
#[command(version)]
struct Command {
    #[command(flatten)]
    process: everturn_service::ProcessSettings,
    #[command(flatten)]
    workspace: everturn_workspace::WorkspaceSettings,
    #[command(flatten)]
    worker: everturn_service::WorkerOptions,
}

fn main() -> std::process::ExitCode {
    let Command { process, workspace, worker } = everturn_service::parse();
    everturn_service::main("everturn-workspace", process, async |process| {
        everturn_workspace::run(process, workspace, &worker).await
    })
}
