use clap::Parser;

/// Everturn's Slack domain: agents in threads and direct messages.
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
    everturn_service::main("everturn-slack", process, async |process| {
        everturn_slack::run(process, keyring, worker).await
    })
}
