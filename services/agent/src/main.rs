use clap::Parser;

/// Everturn's agent domain: answers conversations with a model.
#[derive(Parser)]
#[command(version)]
struct Command {
    #[command(flatten)]
    process: everturn_service::ProcessSettings,
    #[command(flatten)]
    agent: everturn_agent::AgentSettings,
}

fn main() -> std::process::ExitCode {
    let Command { process, agent } = everturn_service::parse();
    everturn_service::main("everturn-agent", process, async |process| {
        everturn_agent::run(process, agent).await
    })
}
