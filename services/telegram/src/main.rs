fn main() -> std::process::ExitCode {
    let about = "Everturn's Telegram domain: agents in private chats, groups and topics";
    everturn_sdk::service::DomainCommand::parse("everturn-telegram", about)
        .main("telegram", everturn_telegram::run)
}
