fn main() -> std::process::ExitCode {
    let about = "Everturn's Slack domain: agents in threads and direct messages";
    everturn_sdk::service::DomainCommand::parse("everturn-slack", about).main("slack", everturn_slack::run)
}
