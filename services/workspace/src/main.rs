fn main() -> std::process::ExitCode {
    let about = "Everturn's workspace domain: hosts agents' file tools and sandboxes";
    everturn_sdk::service::DomainCommand::parse("everturn-workspace", about)
        .main("workspace", everturn_workspace::run)
}
