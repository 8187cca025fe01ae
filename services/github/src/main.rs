use clap::Parser;

/// Everturn's GitHub domain: agents on issues, pull requests and review threads.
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
    everturn_service::main("everturn-github", process, async |process| {
        everturn_github::run(process, keyring, worker).await
    })
}
