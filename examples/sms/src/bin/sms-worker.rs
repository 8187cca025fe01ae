//! A worker of the channel's domain.

use everturn_sdk::{http::Client, run_with_keyring, service::DomainCommand};
use everturn_secrets::Keyring;

fn main() -> std::process::ExitCode {
    let command = DomainCommand::<Keyring>::parse("sms-worker", "Answers text messages.");
    command.main("sms", async |process, keyring, worker| {
        let domain = sms::domain(keyring.clone(), Client::network()?);
        run_with_keyring(process, worker, &keyring, domain).await
    })
}
