fn main() -> std::process::ExitCode {
    let about = "Everturn's scheduler domain: fires schedules";
    everturn_sdk::service::DomainCommand::parse("everturn-scheduler", about)
        .main("scheduler", everturn_scheduler::run)
}
