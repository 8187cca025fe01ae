fn main() -> std::process::ExitCode {
    let about = "Everturn's workers domain: offers work to your own workers, and watches their leases";
    everturn_sdk::service::DomainCommand::parse("everturn-workers", about)
        .main("workers", everturn_workers::run)
}
