fn main() -> std::process::ExitCode {
    let about = "Everturn's devices domain: notifications, push, and outgoing webhooks";
    everturn_sdk::service::DomainCommand::parse("everturn-devices", about)
        .main("devices", everturn_devices::run)
}
