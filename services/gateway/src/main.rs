use clap::Parser;
use everturn_gateway::{Gateway, GatewaySettings};

/// Everturn's HTTP API.
#[derive(Parser)]
#[command(version)]
struct Command {
    #[command(flatten)]
    process: everturn_service::ProcessSettings,
    #[command(flatten)]
    gateway: GatewaySettings,
    #[command(flatten)]
    keyring: everturn_secrets::Keyring,
}

fn main() -> std::process::ExitCode {
    let Command { process, gateway, keyring } = everturn_service::parse();
    everturn_service::main("everturn-gateway", process, async |process| {
        Gateway::bind(gateway)?.serve(process, keyring).await
    })
}
