fn main() -> std::process::ExitCode {
    let about = "Everturn's agent domain: answers conversations with a model";
    everturn_sdk::service::DomainCommand::parse("everturn-agent", about).main("agent", everturn_agent::run)
}
