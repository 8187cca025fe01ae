//! Moving sealed values from the previous key to the current one.

use everturn_processor::Backoff;
use everturn_secrets::{Keyring, Resealed, Vault};
use everturn_service::Process;

/// Does nothing unless a rotation is under way, so that an ordinary start scans nothing.
pub(crate) async fn reseal(process: Process, keyring: Keyring) {
    if !keyring.is_rotating() {
        return;
    }
    // The worker opens the journal too, and reports why that fails.
    let Ok(Some(journal)) = process.open_journal().await else { return };
    let (vault, mut retries) = (Vault::new(&journal, &keyring), Backoff::BROKER.start());
    loop {
        match vault.reseal().await {
            Ok(counts) => return report(counts),
            Err(error) => tracing::warn!(%error, "secrets were not resealed; trying again"),
        }
        retries.pause().await;
    }
}

fn report(Resealed { resealed, already_current, unreadable }: Resealed) {
    if unreadable > 0 {
        tracing::error!(
            resealed,
            already_current,
            unreadable,
            "some secrets are under neither key; check both keys"
        );
    } else {
        tracing::info!(
            resealed,
            already_current,
            "all secrets are under EVERTURN_SECRET_KEY; EVERTURN_SECRET_KEY_PREVIOUS can be dropped"
        );
    }
}
