//! Stores the credentials of a connection, a provider, a device or a webhook. They are kept apart from secrets, so no
//! tool can name them. They are stored under the name of their *holder*: a connection's name, or for the other kinds a
//! name with a colon, which no connection has.

use std::collections::BTreeMap;

use everturn_journal::{Append, Outcome, Stream, escape};
use serde_json::json;

use crate::{Error, Plaintext, Result, Vault, records::Label};

/// Credential values, by the name of their field.
pub type Credentials = BTreeMap<String, Plaintext>;

fn prefix_of(project: &str, holder: &str) -> String {
    format!("{}.connection.{}", escape(project), escape(holder))
}

fn key_of(project: &str, holder: &str, seal: &str) -> String {
    format!("{}.{}", prefix_of(project, holder), escape(seal))
}

impl Vault {
    /// Stores credentials beside any earlier ones, and returns their *seal*, the id by which a revision refers to them.
    pub async fn seal_credentials(
        &self,
        project: &str,
        holder: &str,
        values: &Credentials,
    ) -> Result<String> {
        let exposed: BTreeMap<_, _> = values.iter().map(|(name, value)| (name, value.expose())).collect();
        let value = json!(exposed).to_string();
        let is_new = self.credential_seals(project, holder).await.is_empty();
        let _room = self.journal.reserve_sealed(project, value.len() + holder.len(), is_new).await?;
        loop {
            let seal = hex::encode(self.journal.host().random::<16>());
            let entry = self.journal.secrets().get(&key_of(project, holder, &seal)).await?;
            if self.replace(&entry, Label::default(), value.as_bytes()).await? {
                return Ok(seal);
            }
        }
    }

    /// Returns the credentials with this seal, or `None` once they are erased.
    pub async fn open_credentials(
        &self,
        project: &str,
        holder: &str,
        seal: &str,
    ) -> Result<Option<Credentials>> {
        let entry = self.journal.secrets().get(&key_of(project, holder, seal)).await?;
        if entry.value.is_none() {
            return Ok(None);
        }
        let what = format!("a credential of {holder}");
        let (_, bytes) = self.unseal(&what, &entry)?;
        let exposed: BTreeMap<String, String> =
            serde_json::from_slice(&bytes).map_err(|_| Error::Damaged(what))?;
        Ok(Some(exposed.into_iter().map(|(name, value)| (name, Plaintext::new(value))).collect()))
    }

    /// Returns the seals of all the credentials that are stored for a holder.
    pub async fn credential_seals(&self, project: &str, holder: &str) -> Vec<String> {
        let keys = self.keys(format!("{}.*", prefix_of(project, holder))).await;
        keys.iter().filter_map(|key| Some(key.rsplit_once('.')?.1.to_owned())).collect()
    }

    /// Appends `decision`, and erases the holder's earlier credentials except `kept`. Whoever sealed those expects the
    /// same offset or an earlier one, and so can no longer append. Returns `false` if another append came first.
    pub async fn supersede(
        &self,
        stream: &Stream,
        holder: &str,
        decision: Append,
        kept: Option<&str>,
    ) -> Result<bool> {
        let project = stream.id().project();
        let earlier = self.credential_seals(project, holder).await;
        if !matches!(stream.append(decision).await?, Outcome::Committed(_)) {
            return Ok(false);
        }
        for seal in earlier.iter().filter(|seal| Some(seal.as_str()) != kept) {
            self.erase_credentials(project, holder, seal).await?;
        }
        Ok(true)
    }

    /// Erases the credentials with this seal. It needs no key, and is safe to repeat.
    pub async fn erase_credentials(&self, project: &str, holder: &str, seal: &str) -> Result<()> {
        self.erase(&key_of(project, holder, seal), u64::MAX).await
    }
}
