fn main() -> std::process::ExitCode {
    let about = "Everturn's evals domain: replays cases against an agent, and grades the replies";
    everturn_sdk::service::DomainCommand::parse("everturn-evals", about).main("evals", everturn_evals::run)
}
