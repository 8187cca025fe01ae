use clap::Parser;

/// Everturn's devices domain: notifications, push, and outgoing webhooks.
#[derive(Parser)]
#[command(version)]
struct Command {
    #[command(flatten)]
    process: everturn_service::ProcessSettings,
    #[command(flatten)]
    devices: everturn_devices::DevicesSettings,
    #[command(flatten)]
    keyring: everturn_secrets::Keyring,
    #[command(flatten)]
    worker: everturn_service::WorkerOptions,
}

fn main() -> std::process::ExitCode {
    let Command { process, devices, keyring, worker } = everturn_service::parse();
    everturn_service::main("everturn-devices", process, async |process| {
        everturn_devices::run(process, devices, keyring, &worker).await
    })
}
