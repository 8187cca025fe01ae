use clap::Parser;

/// Everturn's email domain: agents that answer mail.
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
    everturn_service::main("everturn-email", process, async |process| {
        everturn_email::run(process, keyring, worker).await
    })
}
