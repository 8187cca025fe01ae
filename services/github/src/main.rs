fn main() -> std::process::ExitCode {
    let about = "Everturn's GitHub domain: agents on issues, pull requests and review threads";
    everturn_sdk::service::DomainCommand::parse("everturn-github", about).main("github", everturn_github::run)
}
