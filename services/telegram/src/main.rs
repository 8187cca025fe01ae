use clap::Parser;

/// Everturn's Telegram domain: agents in private chats, groups and topics.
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
    everturn_service::main("everturn-telegram", process, async |process| {
        everturn_telegram::run(process, keyring, worker).await
    })
}
