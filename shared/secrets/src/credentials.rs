//! A connection's credentials. They are kept apart from secrets, so no tool can name them.

use std::collections::BTreeMap;

use everturn_journal::escape;
use serde_json::json;

use crate::{Error, Plaintext, Result, Vault, records::Label};

/// By the name of their field.
pub type Credentials = BTreeMap<String, Plaintext>;

fn prefix_of(project: &str, connection: &str) -> String {
    format!("{}.connection.{}", escape(project), escape(connection))
}

fn key_of(project: &str, connection: &str, seal: &str) -> String {
    format!("{}.{}", prefix_of(project, connection), escape(seal))
}

impl Vault {
    /// Stores them beside any earlier ones, and returns the seal by which a revision refers to them.
    pub async fn seal_credentials(
        &self,
        project: &str,
        connection: &str,
        values: &Credentials,
    ) -> Result<String> {
        let exposed: BTreeMap<_, _> = values.iter().map(|(name, value)| (name, value.expose())).collect();
        loop {
            let seal = hex::encode(self.journal.host().random::<16>());
            let entry = self.journal.secrets().get(&key_of(project, connection, &seal)).await?;
            if self.replace(&entry, Label::default(), json!(exposed).to_string().as_bytes()).await? {
                return Ok(seal);
            }
        }
    }

    /// `None` once they are erased.
    pub async fn open_credentials(
        &self,
        project: &str,
        connection: &str,
        seal: &str,
    ) -> Result<Option<Credentials>> {
        let entry = self.journal.secrets().get(&key_of(project, connection, seal)).await?;
        if entry.value.is_none() {
            return Ok(None);
        }
        let what = format!("a credential of the connection {connection}");
        let (_, bytes) = self.unseal(&what, &entry)?;
        let exposed: BTreeMap<String, String> =
            serde_json::from_slice(&bytes).map_err(|_| Error::Damaged(what))?;
        Ok(Some(exposed.into_iter().map(|(name, value)| (name, Plaintext::new(value))).collect()))
    }

    /// The seals of all that is stored for a connection.
    pub async fn credential_seals(&self, project: &str, connection: &str) -> Vec<String> {
        let keys = self.keys(format!("{}.*", prefix_of(project, connection))).await;
        keys.iter().filter_map(|key| Some(key.rsplit_once('.')?.1.to_owned())).collect()
    }

    /// Needs no key. Safe to repeat.
    pub async fn erase_credentials(&self, project: &str, connection: &str, seal: &str) -> Result<()> {
        self.erase(&key_of(project, connection, seal), u64::MAX).await
    }
}
