//! Runs a domain that opens sealed values.

use everturn_processor::Domain;
use everturn_secrets::{Keyring, Vault};
use everturn_service::{Process, WorkerOptions};

/// Works like [`WorkerOptions::run`], for a domain that is made from a keyring. The worker refuses to start with
/// another key than the installation's, and a rotation waits until it has been restarted with the new one.
pub async fn run_with_keyring(
    process: &Process,
    worker: &WorkerOptions,
    keyring: &Keyring,
    domain: Domain,
) -> anyhow::Result<()> {
    let (name, stopped, mut hold) = (domain.name().to_owned(), process.clone(), None);
    let ran = worker
        .run_after(process, domain, async |journal| {
            hold = Some(Vault::new(journal, keyring).hold(&name, move || stopped.drain()).await?);
            Ok(())
        })
        .await;
    if let Some(hold) = hold {
        hold.release().await?;
    }
    ran
}
