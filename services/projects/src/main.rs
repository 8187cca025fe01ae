use clap::Parser;

/// Everturn's projects domain: approvals, the removal of projects, and the rotation of keys.
#[derive(Parser)]
#[command(version)]
struct Command {
    #[command(flatten)]
    process: everturn_service::ProcessSettings,
    #[command(flatten)]
    keyring: everturn_secrets::Keyring,
    #[command(flatten)]
    worker: everturn_service::WorkerOptions,
}

fn main() -> std::process::ExitCode {
    let Command { process, keyring, worker } = everturn_service::parse();
    everturn_service::main("everturn-projects", process, async |process| {
        everturn_projects::run(process, keyring, worker).await
    })
}
