use clap::Parser;

/// Everturn's tools domain: carries out the calls that agents make.
#[derive(Parser)]
#[command(version)]
struct Command {
    #[command(flatten)]
    process: everturn_service::ProcessSettings,
    #[command(flatten)]
    tools: everturn_tools::ToolsSettings,
    #[command(flatten)]
    keyring: everturn_secrets::Keyring,
    #[command(flatten)]
    worker: everturn_service::WorkerOptions,
}

fn main() -> std::process::ExitCode {
    everturn_tools::run_script_if_asked();
    let Command { process, tools, keyring, worker } = everturn_service::parse();
    everturn_service::main("everturn-tools", process, async |process| {
        everturn_tools::run(process, tools, keyring, &worker).await
    })
}
