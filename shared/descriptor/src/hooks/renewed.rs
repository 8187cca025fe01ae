//! Keeps a credential that its vendor has replaced, such as a refresh token that OAuth rotates.
//!
//! The replacement is sealed beside the connection and makes no revision. It applies for as long as the connection is
//! declared with the value that it replaces, so applying the same file again does not bring that value back.

use everturn_secrets::{Credentials, Error, Plaintext, Result};

use super::{Connected, Connections};

const DECLARED: &str = "declared";
const VALUE: &str = "value";
const TIME: &str = "time";

/// No connection's name has a colon.
fn holder(name: &str) -> String {
    format!("renewed:{name}")
}

impl Connections {
    /// Returns the latest replacement of a credential, or else its declared value.
    pub async fn current_credential(&self, connected: &Connected, field: &str) -> Result<Option<Plaintext>> {
        let Some(declared) = connected.credentials.get(field) else { return Ok(None) };
        let stored = self.replacements(&connected.project, &connected.name).await?;
        let own = stored.into_iter().map(|(_, it)| it).filter(|it| it.get(DECLARED) == Some(declared));
        let latest = own.max_by_key(|it| it.get(TIME).and_then(|time| time.expose().parse::<i64>().ok()));
        Ok(Some(latest.and_then(|mut it| it.remove(VALUE)).unwrap_or_else(|| declared.clone())))
    }

    /// Seals a credential's replacement, and then erases the earlier ones.
    pub async fn renew_credential(&self, connected: &Connected, field: &str, value: Plaintext) -> Result<()> {
        let Connected { project, name, credentials, .. } = connected;
        let Some(declared) = credentials.get(field) else { return Ok(()) };
        let earlier = self.replacements(project, name).await?;
        let time = Plaintext::new(self.journal.host().now().as_micros().to_string());
        let record = [(DECLARED, declared.clone()), (VALUE, value), (TIME, time)];
        let record = Credentials::from(record.map(|(key, value)| (key.to_owned(), value)));
        self.vault.seal_credentials(project, &holder(name), &record).await?;
        for (seal, _) in earlier.iter().filter(|(_, it)| it.get(DECLARED) == Some(declared)) {
            self.vault.erase_credentials(project, &holder(name), seal).await?;
        }
        // A change or a deletion that came meanwhile found nothing to erase.
        let in_force = self.open(project, name).await?.map(|it| it.credentials).unwrap_or_default();
        self.erase_replacements(project, name, &in_force).await
    }

    /// Erases the replacements of all values but these. With none to keep, it needs no key.
    pub(super) async fn erase_replacements(
        &self,
        project: &str,
        name: &str,
        kept: &Credentials,
    ) -> Result<()> {
        for (seal, record) in self.replacements(project, name).await? {
            if !kept.values().any(|value| record.get(DECLARED) == Some(value)) {
                self.vault.erase_credentials(project, &holder(name), &seal).await?;
            }
        }
        Ok(())
    }

    /// Returns each replacement with its seal. One that cannot be decrypted is empty.
    async fn replacements(&self, project: &str, name: &str) -> Result<Vec<(String, Credentials)>> {
        let mut found = Vec::new();
        for seal in self.vault.credential_seals(project, &holder(name)).await {
            match self.vault.open_credentials(project, &holder(name), &seal).await {
                Err(error @ Error::Journal(_)) => return Err(error),
                opened => found.push((seal, opened.ok().flatten().unwrap_or_default())),
            }
        }
        Ok(found)
    }
}
