//! Admits a service only with the installation's keys, and tells the others which keys it has.
//!
//! A service renews its note only in answer to a roll call, so that an idle installation writes nothing.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use everturn_base::{Task, Timestamp, retry::Backoff};
use everturn_broker::KeyEntry;
use everturn_journal::escape;
use futures::{FutureExt, StreamExt};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::decode;
use crate::{Error, Result, Vault};

pub(super) const RUNNING: &str = "sealing.holder";
pub(super) const REFUSED: &str = "sealing.refused";

const ROLL_CALL: &str = "sealing";
const BETWEEN_RENEWALS: Duration = Duration::from_secs(5);
/// A report waits this long for the answers to its roll call.
const ANSWER_PATIENCE: Duration = Duration::from_secs(3);
/// A rotation passes over a service that has not answered for this long. A younger note needs no answer.
pub(super) const SILENCE: Duration = Duration::from_secs(30);
/// This outlasts the five minutes for which Kubernetes waits, at most, before it starts a container again.
const NOTE_LIFE: Duration = Duration::from_secs(6 * 60);
const RELEASE_PATIENCE: Duration = Duration::from_secs(2);

/// A service that reads `EVERTURN_SECRET_KEY`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Holder {
    pub service: String,
    /// The variable `HOSTNAME`, which in Kubernetes is the pod's name.
    pub host: Option<String>,
    /// The ids of its `EVERTURN_SECRET_KEY` and of its `EVERTURN_SECRET_KEY_PREVIOUS`, as far as it has them.
    pub keys: Vec<String>,
    pub seen_at: Timestamp,
    /// It has missed a roll call, so its note lapses unless it answers a later one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_silent: bool,
}

impl std::fmt::Display for Holder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.service)?;
        self.host.as_ref().map_or(Ok(()), |host| write!(f, " on {host}"))
    }
}

/// While this exists, no key comes into force that its service lacks.
#[must_use = "dropping it lets a rotation go on without this service"]
pub struct Hold {
    vault: Vault,
    key: String,
    lapse: Arc<OnceLock<Error>>,
    renewal: Task,
}

impl Hold {
    /// Says that the service has stopped. It fails if the service had lost its right to run.
    pub async fn release(self) -> Result<()> {
        drop(self.renewal);
        if self.vault.journal.is_connected() {
            let _else_it_falls_silent =
                tokio::time::timeout(RELEASE_PATIENCE, self.vault.set_note(&self.key, None)).await;
        }
        self.lapse.get().cloned().map_or(Ok(()), Err)
    }
}

impl Vault {
    /// Admits a service, unless it has a key and lacks one that the installation needs. It waits for as long as the
    /// broker is away. `stop` is called if the keys change later, which takes a service that was silent for long.
    pub async fn hold(&self, service: &str, stop: impl FnOnce() + Send + 'static) -> Result<Hold> {
        let key = format!("{RUNNING}.{}", hex::encode(self.journal.host().random::<8>()));
        let (mut calls, mut retries) =
            (self.journal.broadcasts::<()>(ROLL_CALL).await, Backoff::BROKER.start());
        loop {
            match self.admit(&key, service).await {
                Err(Error::Journal(everturn_journal::Error::Unavailable(_))) => retries.pause().await,
                admitted => break admitted?,
            }
        }
        let lapse = Arc::new(OnceLock::new());
        let (vault, own_key, service, cause) = (self.clone(), key.clone(), service.to_owned(), lapse.clone());
        let renewal = self.journal.host().spawn(async move {
            while calls.next().await.is_some() {
                while let Some(Some(())) = calls.next().now_or_never() {}
                if let Err(error @ Error::WrongKey { .. }) = vault.renew(&own_key, &service).await {
                    cause.get_or_init(|| error);
                    return stop();
                }
                sleep(BETWEEN_RENEWALS).await;
            }
        });
        Ok(Hold { vault: self.clone(), key, lapse, renewal })
    }

    async fn admit(&self, key: &str, service: &str) -> Result<()> {
        let holder = self.announce(key, service).await?;
        // A rotation may have read the notes just before this one came. A new revision makes it read them again.
        if self.keyring.has_key()
            && let (record, revision) = self.key_record().await?
            && record.retiring.is_empty()
        {
            self.replace_key_record(&record, revision).await?;
        }
        self.check(key, &holder).await?;
        self.set_note(&refusal_key(service), None).await
    }

    async fn renew(&self, key: &str, service: &str) -> Result<()> {
        self.check(key, &self.announce(key, service).await?).await
    }

    async fn announce(&self, key: &str, service: &str) -> Result<Holder> {
        let holder = Holder {
            service: service.to_owned(),
            host: std::env::var("HOSTNAME").ok(),
            keys: self.keyring.ids(),
            seen_at: self.journal.host().now(),
            is_silent: false,
        };
        self.set_note(key, Some((json!(holder), None))).await?;
        Ok(holder)
    }

    async fn check(&self, key: &str, holder: &Holder) -> Result<()> {
        // With no key a service seals nothing, so it can do no harm. `everturn doctor` names it.
        if !self.keyring.has_key() {
            return Ok(());
        }
        let missing = self.key_record().await?.0.missing_from(&self.keyring);
        if missing.is_empty() {
            return Ok(());
        }
        self.set_note(key, None).await?;
        self.set_note(&refusal_key(&holder.service), Some((json!(holder), Some(NOTE_LIFE)))).await?;
        Err(self.wrong_key(&missing))
    }

    /// Returns the notes of one kind, [`RUNNING`] or [`REFUSED`].
    pub(super) async fn notes(&self, kind: &str) -> Vec<(KeyEntry, Holder)> {
        let mut entries = self.journal.bucket().watch(&[format!("{kind}.*")]);
        let mut notes = Vec::<(KeyEntry, Holder)>::new();
        while let Some(Some(entry)) = entries.next().await {
            notes.retain(|(earlier, _)| earlier.key != entry.key);
            if let Some(holder) = decode(&entry) {
                notes.push((entry, holder));
            }
        }
        notes
    }

    /// Has every running service renew its note, and check that it still has the keys that it needs.
    pub(super) async fn call_the_roll(&self) {
        self.journal.broadcast(ROLL_CALL, &()).await;
    }

    /// Returns the services that answer now, or that did so a moment ago by their own clocks.
    pub(super) async fn running(&self) -> Vec<Holder> {
        let (now, began, mut looks) = (self.journal.host().now(), Instant::now(), Backoff::BROKER.start());
        let is_recent = |holder: &Holder| now < holder.seen_at + SILENCE;
        let is_awaited = |holder: &Holder| !is_recent(holder) && !holder.is_silent;
        self.call_the_roll().await;
        let mut notes = self.notes(RUNNING).await;
        while notes.iter().any(|(_, holder)| is_awaited(holder)) && began.elapsed() < ANSWER_PATIENCE {
            looks.pause().await;
            notes = self.notes(RUNNING).await;
        }
        for (entry, holder) in notes.iter().filter(|(_, holder)| is_awaited(holder)) {
            let value = json!(Holder { is_silent: true, ..holder.clone() }).to_string().into_bytes();
            let _else_the_next_report_does =
                self.journal.bucket().put_for(&entry.key, value, entry.revision, Some(NOTE_LIFE)).await;
        }
        notes.into_iter().map(|(_, holder)| holder).filter(is_recent).collect()
    }
}

fn refusal_key(service: &str) -> String {
    format!("{REFUSED}.{}", escape(service))
}
