//! Sees a rotation of the sealing key through.

use everturn_sdk::service::Process;
use everturn_secrets::{Keyring, Retired, Rotation, Vault};

/// Does nothing unless the process has two keys.
pub(crate) async fn rotate(process: Process, keyring: Keyring) {
    if !keyring.is_rotating() {
        return;
    }
    // The worker opens the journal too, and reports why that fails.
    let Ok(Some(store)) = process.open_store(crate::DOMAIN).await else { return };
    let mut rotation = Rotation::new(Vault::new(store.raw(), &keyring));
    loop {
        match rotation.step().await {
            Ok(None) => {}
            Ok(Some(Retired(keys))) => tracing::info!(
                key = keys.join(", "),
                "a key is retired, and only earlier backups need it; `everturn keys` says what to do next"
            ),
            Err(error) => tracing::warn!(%error, "the rotation of the key is held up; trying again"),
        }
        tokio::time::sleep(Rotation::PAUSE).await;
    }
}
