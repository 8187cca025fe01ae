//! Stores, opens and deletes a project's secrets.

use everturn_base::{Author, Event, Invalid, TraceContext, system::DefinitionDeleted};
use everturn_contracts::limits;
use everturn_contracts::secret::{self, Destination, Secret};
use everturn_journal::{Append, Journal, NewEvent, Outcome, Revision, Stream, escape, unescape};

use crate::{
    Error, Keyring, Plaintext, Result,
    records::{Label, Record},
};

const AUTHOR: &str = "secrets";

/// Gives access to the sealed values of all projects. It is cheap to make and to clone.
#[derive(Clone)]
pub struct Vault {
    pub(crate) journal: Journal,
    pub(crate) keyring: Keyring,
}

pub struct Opened {
    pub value: Plaintext,
    /// The origins that were sealed with the value. They differ from those of the latest revision, `listed`, only while
    /// a put is under way, or after one was interrupted.
    sealed: Secret,
    listed: Secret,
}

impl Opened {
    pub fn allows(&self, destination: Destination) -> bool {
        self.sealed.allows(destination) && self.listed.allows(destination)
    }
}

fn key_of(project: &str, name: &str) -> String {
    format!("{}.secret.{}", escape(project), escape(name))
}

impl Vault {
    pub fn new(journal: &Journal, keyring: &Keyring) -> Self {
        Self { journal: journal.clone(), keyring: keyring.clone() }
    }

    /// Stores a secret as a new revision. The revision is written before the value, so that no crash leaves a value
    /// which no list shows. Until a put has succeeded, the earlier value stays in use.
    pub async fn put(
        &self,
        project: &str,
        name: &str,
        value: &Plaintext,
        origins: &[String],
        trace: Option<TraceContext>,
    ) -> Result<Revision<Secret>> {
        secret::check_name("name", name)?;
        let (secret, value) = (Secret::new(origins)?, value.expose().as_bytes());
        if !(1..=limits::SECRET_BYTES).contains(&value.len()) {
            return Err(
                Invalid::new("value", format!("must be 1 to {} bytes long", limits::SECRET_BYTES)).into()
            );
        }
        if !self.keyring.has_key() {
            return Err(Error::NoKey);
        }
        let stream = self.journal.definition::<Secret>(project, name)?;
        stream.check_room(0).await?;
        let key = key_of(project, name);
        let is_new = self.journal.secrets().get(&key).await?.value.is_none();
        let bytes = value.len() + key.len() + secret.origins.iter().map(String::len).sum::<usize>();
        let _room = self.journal.reserve_sealed(project, bytes, is_new).await?;
        let number = append(&stream, &secret, trace).await?;
        loop {
            let entry = self.journal.secrets().get(&key).await?;
            let is_outdated = Record::of(&entry).is_some_and(|record| record.label.revision > number);
            let label = Label { revision: number, origins: secret.origins.clone() };
            if is_outdated || self.replace(&entry, label, value).await? {
                break;
            }
        }
        // A deletion that overtook this put found nothing to erase.
        let head = stream.refresh().await?;
        if stream.latest_revision::<Secret>().await?.is_none() {
            self.erase(&key, head.offset).await?;
        }
        stream.revision(number).await?.ok_or_else(|| Error::NotFound(name.to_owned()))
    }

    /// Deletes a secret and erases its value. It needs no key, and is safe to repeat.
    pub async fn delete(&self, project: &str, name: &str, trace: Option<TraceContext>) -> Result<()> {
        let (stream, key) = (self.journal.definition::<Secret>(project, name)?, key_of(project, name));
        self.erase(&key, stream.refresh().await?.offset + 1).await?;
        if stream.latest_revision::<Secret>().await?.is_some() {
            let deletion = append(&stream, &DefinitionDeleted {}, trace).await?;
            self.erase(&key, deletion).await?;
        }
        Ok(())
    }

    /// Erases each secret's value whose revision the journal has lost. Such a value would pass for newer than any put
    /// or deletion. It needs no key, and nothing else may be writing.
    pub async fn erase_values_of_lost_revisions(&self) -> everturn_journal::Result<()> {
        let (bucket, mut entries) = (self.journal.secrets(), self.journal.scan_secrets(None));
        while let Some(batch) = entries.next().await? {
            for entry in batch {
                let [project, "secret", name] = entry.key.split('.').collect::<Vec<_>>()[..] else {
                    continue;
                };
                let (Some(project), Some(name), Some(record)) =
                    (unescape(project), unescape(name), Record::of(&entry))
                else {
                    continue;
                };
                let stream = self.journal.definition::<Secret>(&project, &name)?;
                let offset = match stream.refresh().await {
                    Ok(head) => head.offset,
                    Err(everturn_journal::Error::Damaged(_)) => 0,
                    Err(error) => return Err(error),
                };
                if record.label.revision > offset {
                    bucket.delete(&entry.key, entry.revision).await?;
                }
            }
        }
        Ok(())
    }

    /// Decrypts a secret. The caller must check [`Opened::allows`], and audit the use.
    pub async fn open(&self, project: &str, name: &str) -> Result<Opened> {
        if !self.keyring.has_key() {
            return Err(Error::NoKey);
        }
        let stream = self.journal.definition::<Secret>(project, name)?;
        stream.refresh().await?;
        let listed = stream.latest_revision::<Secret>().await?;
        let entry = self.journal.secrets().get(&key_of(project, name)).await?;
        let listed =
            listed.filter(|_| entry.value.is_some()).ok_or_else(|| Error::NotFound(name.to_owned()))?;
        let what = format!("the secret {name}");
        let (label, value) = self.unseal(&what, &entry)?;
        Ok(Opened {
            value: Plaintext::new(String::from_utf8(value).map_err(|_| Error::Damaged(what))?),
            sealed: Secret { origins: label.origins },
            listed: listed.definition,
        })
    }
}

async fn append(stream: &Stream, event: &impl Event, trace: Option<TraceContext>) -> Result<u64> {
    let event = NewEvent::new(Author::Service(AUTHOR.to_owned()), event)?;
    match stream.append(Append { trace, ..Append::of([event]) }).await? {
        Outcome::Committed(offsets) if offsets.len() == 1 => Ok(offsets[0]),
        other => Err(everturn_journal::Error::Unavailable(format!("an append ended as {other:?}")).into()),
    }
}
