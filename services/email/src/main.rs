fn main() -> std::process::ExitCode {
    let about = "Everturn's email domain: agents that answer mail";
    everturn_sdk::service::DomainCommand::parse("everturn-email", about).main("email", everturn_email::run)
}
