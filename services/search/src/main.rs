fn main() -> std::process::ExitCode {
    everturn_search::passages::read_pdf_if_asked();
    let about = "Everturn's search domain: indexes folders, conversations and memory";
    everturn_sdk::service::DomainCommand::parse("everturn-search", about).main("search", everturn_search::run)
}
