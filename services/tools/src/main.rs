fn main() -> std::process::ExitCode {
    everturn_tools::run_script_if_asked();
    let about = "Everturn's tools domain: carries out the calls that agents make";
    everturn_sdk::service::DomainCommand::parse("everturn-tools", about).main("tools", everturn_tools::run)
}
