//! Filling `{{secret:NAME}}` in what an operator wrote.

use std::collections::{BTreeMap, BTreeSet};

use everturn_base::{Author, retry::Backoff};
use everturn_contracts::secret::{self, Destination, Used};
use everturn_journal::{Append, NewEvent};
use everturn_processor::{Failure, Processor, patiently};
use everturn_secrets::{Error, Plaintext, first_secret};
use everturn_telemetry::current_trace;

use crate::{dispatch::Dispatch, processor::Tools};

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
            Err(Error::Journal(everturn_journal::Error::Unavailable(_))) => retries.pause().await,
            done => return done.map_err(|error| Failure::permanent("secret_unavailable", error)),
        }
    }
}

impl<O> Dispatch<'_, O> {
    /// Audits each secret that it uses. One that may not go to a declared destination is an error. For
    /// any other destination, the value that needs it is left out.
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
            self.audit(name, destination.origin()).await?;
        }
        Ok(filled)
    }

    async fn open(&self, name: &str, destination: Destination<'_>) -> Result<Option<Plaintext>, Failure> {
        let opened = from_vault(|| self.vault.open(self.attempt.stream().project(), name)).await?;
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
        let attempt = self.attempt;
        let key = format!("{}/{}/{origin}", attempt.idempotency_key(), attempt.number);
        let used = Used {
            tool: self.name.to_owned(),
            conversation: attempt.stream().path(),
            call: attempt.id,
            origin,
        };
        let append = || async {
            let event = NewEvent::new(Author::Service(Tools::NAME.to_owned()), &used)?.with_key(&key);
            let stream = attempt.journal().stream(&secret::audit_stream(attempt.stream().project(), name)?);
            stream.append(Append { trace: current_trace(), ..Append::of([event]) }).await
        };
        patiently(append).await.map(drop)
    }
}
