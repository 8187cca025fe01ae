//! Gives up a lost key, and the values that only it could open.

use std::collections::{BTreeMap, BTreeSet};

use everturn_broker::KeyEntry;
use everturn_journal::unescape;
use serde::Serialize;

use super::{holders::REFUSED, sweep::Unreadable};
use crate::{Error, Result, Vault, records::Record};

/// What [`Vault::abandon`] gives up.
#[derive(Debug, Default, PartialEq, Eq, Serialize)]
pub struct Losses {
    /// The ids of the lost keys.
    pub keys: BTreeSet<String>,
    /// For each project, what it loses, such as `secret bank`, and how many values that is.
    pub projects: BTreeMap<String, BTreeMap<String, u64>>,
}

/// What a key of the bucket stands for.
enum Value {
    Secret(String),
    Credentials(String),
    Account,
    SigningKey,
    Other,
}

impl Value {
    /// Returns the project too.
    fn at(key: &str) -> (String, Self) {
        let plain = |token: &str| unescape(token).unwrap_or_else(|| token.to_owned());
        let (project, rest) = key.split_once('.').unwrap_or((key, ""));
        let value = match rest.split('.').collect::<Vec<_>>()[..] {
            ["secret", name] => Self::Secret(plain(name)),
            ["connection", holder, _] => Self::Credentials(plain(holder)),
            ["account", ..] => Self::Account,
            ["signing"] => Self::SigningKey,
            _ => Self::Other,
        };
        (plain(project), value)
    }

    fn name(&self) -> String {
        match self {
            Self::Secret(name) => format!("secret {name}"),
            Self::Credentials(holder) => {
                let (kind, name) = holder.split_once(':').unwrap_or(("connection", holder));
                format!("credentials of the {kind} {name}")
            }
            Self::Account => "users' accounts".to_owned(),
            Self::SigningKey => "signing key".to_owned(),
            Self::Other => "other values".to_owned(),
        }
    }
}

impl Vault {
    /// Finds the keys that this keyring lacks, and the values that it cannot open. It fails if a running service has
    /// one of those keys, because then the key is not lost.
    pub async fn losses(&self) -> Result<Losses> {
        self.keyring.current_id()?;
        let (held, mut losses) = (self.keyring.ids(), Losses::default());
        if let Some(record) = self.peek_key_record().await? {
            losses.keys.extend(record.missing_from(&self.keyring));
        }
        self.each_value(|entry| {
            if self.unseal(&entry.key, entry).is_err() {
                let key = Record::of(entry).map(|record| record.key_id().to_owned());
                losses.keys.extend(key.filter(|key| !held.contains(key)));
                let (project, value) = Value::at(&entry.key);
                *losses.projects.entry(project).or_default().entry(value.name()).or_default() += 1;
            }
        })
        .await?;
        for holder in self.running().await {
            if let Some(key) = holder.keys.iter().find(|key| losses.keys.contains(*key)) {
                return Err(Error::KeyNotLost { key: key.clone(), holder: holder.to_string() });
            }
        }
        Ok(losses)
    }

    /// Erases every value that this keyring cannot open, makes new signing keys, and lets services start with this
    /// keyring. It is safe to interrupt, and to run again.
    pub async fn abandon(&self) -> Result<Losses> {
        let losses = self.losses().await?;
        if losses == Losses::default() {
            return Ok(losses);
        }
        loop {
            let (record, revision) = self.key_record().await?;
            if !self.keyring.ids().contains(&record.in_force) {
                self.replace_key_record(&record.succeeded_by(&self.keyring.current_id()?), revision).await?;
            } else if self.retire(&record, revision, Unreadable::Erase).await? {
                break;
            }
        }
        for (refusal, _) in self.notes(REFUSED).await {
            self.set_note(&refusal.key, None).await?;
        }
        self.key_report().await?;
        Ok(losses)
    }

    /// Erases an unreadable value. Returns `false` if another write came first.
    pub(super) async fn give_up(&self, entry: &KeyEntry) -> Result<bool> {
        if !self.rewrite(&KeyEntry { value: None, ..entry.clone() }).await? {
            return Ok(false);
        }
        match Value::at(&entry.key) {
            // Otherwise the list of secrets would go on showing it.
            (project, Value::Secret(name)) => self.delete(&project, &name, None).await?,
            (project, Value::SigningKey) => {
                self.signer(&project).await?;
            }
            _ => {}
        }
        Ok(true)
    }
}
