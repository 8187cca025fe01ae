fn main() -> std::process::ExitCode {
    let about = "Everturn's projects domain: approvals, the removal of projects, and the rotation of keys";
    everturn_sdk::service::DomainCommand::parse("everturn-projects", about)
        .main("projects", everturn_projects::run)
}
