//! Fills in `{{secret:NAME}}` in what an operator wrote.

use std::collections::{BTreeMap, BTreeSet};

use everturn_contracts::secret::{self, Destination, Used};
use everturn_sdk::{Appended, Batch, Failure, JournalError, retry::Backoff};
use everturn_secrets::{Error, Plaintext, first_secret};

use crate::access::Access;

pub(crate) fn holds_secret(template: &str) -> bool {
    first_secret(template).is_some()
}

/// Repeats a call to the vault for as long as the broker is away.
pub(crate) async fn from_vault<T, F>(call: impl Fn() -> F) -> Result<T, Failure>
where
    F: Future<Output = everturn_secrets::Result<T>>,
{
    let mut retries = Backoff::BROKER.start();
    loop {
        match call().await {
            Err(Error::Journal(JournalError::Unavailable(_))) => retries.pause().await,
            done => return done.map_err(|error| Failure::permanent("secret_unavailable", error)),
        }
    }
}

impl Access {
    /// Fills in the templates, and audits each secret that it uses. A secret that may not go to a declared
    /// destination is an error. For any other destination, the value that needs the secret is left out.
    /// The user's own credential is added in the same way, if the tool acts as the user.
    pub async fn fill(
        &mut self,
        templates: &BTreeMap<String, String>,
        destination: Destination<'_>,
    ) -> Result<BTreeMap<String, Plaintext>, Failure> {
        let (mut filled, mut used) = (BTreeMap::new(), BTreeSet::new());
        'templates: for (key, template) in templates {
            let (mut value, mut rest, mut needed) = (String::new(), template.as_str(), Vec::new());
            while let Some((before, name, after)) = first_secret(rest) {
                let Some(secret) = self.open(name, destination).await? else { continue 'templates };
                value.extend([before, secret.expose()]);
                self.scrubber.add(&secret);
                needed.push(name);
                rest = after;
            }
            used.extend(needed);
            filled.insert(key.clone(), Plaintext::new(value + rest));
        }
        for name in used {
            self.audit(name, destination.origin()).await.map_err(Failure::before_effect)?;
        }
        self.acting.add_to(&mut filled, destination);
        Ok(filled)
    }

    async fn open(&self, name: &str, destination: Destination<'_>) -> Result<Option<Plaintext>, Failure> {
        let opened = from_vault(|| self.vault.open(&self.project, name)).await?;
        match destination {
            _ if opened.allows(destination) => Ok(Some(opened.value)),
            Destination::Other(_) => Ok(None),
            _ => Err(Failure::permanent(
                "secret_not_allowed",
                format!("the secret {name} may not be sent to {}", destination.origin()),
            )),
        }
    }

    async fn audit(&self, name: &str, origin: String) -> Result<(), Failure> {
        let key = format!("{}/{origin}", self.purpose.key);
        let used = Used {
            tool: self.name.clone(),
            conversation: self.purpose.stream.clone(),
            call: self.purpose.offset,
            origin,
        };
        let stream = secret::audit_stream(&self.project, name)?;
        // If the trail is removed between the open and the write, the use goes into the new trail.
        while self.store.open(&stream).await?.write(Batch::new().keyed(&key, &used)).await?
            == Appended::Removed
        {}
        Ok(())
    }
}
