fn main() -> std::process::ExitCode {
    let about = "Everturn's search domain: indexes folders, conversations and memory";
    everturn_sdk::service::DomainCommand::parse("everturn-search", about).main("search", everturn_search::run)
}
