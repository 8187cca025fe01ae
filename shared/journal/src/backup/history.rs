//! Keeps the installation's own record of its backups, in the fleet's bucket.

use everturn_base::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Error, Journal, Result, scan::retry_briefly};

const KEY: &str = "backup";
/// The record names this many backups, so that an installation can back up to several stores in turn.
const RECENT: usize = 64;

/// What an installation knows of its backups.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct BackupHistory {
    /// This random name is shared with the installations that are restored from this one's backups.
    pub family: Option<String>,
    /// This is when the newest backup began.
    pub last_at: Option<Timestamp>,
    /// These are the ids of the latest backups in stores, oldest first. A broker whose disks were set back to an
    /// earlier state does not name the backups made since, so those are never continued.
    pub recent: Vec<String>,
}

impl Journal {
    pub async fn backup_history(&self) -> Result<BackupHistory> {
        Ok(decode(self.bucket().get(KEY).await?.value.as_deref()))
    }

    /// Returns the history, after giving the installation a family if it had none.
    pub async fn prepare_for_backups(&self) -> Result<BackupHistory> {
        let family = hex::encode(self.host().random::<6>());
        self.inherit_family(Some(&family)).await
    }

    /// Records a backup that is whole and stored. Only one in a store has an id.
    pub async fn record_backup(&self, taken_at: Timestamp, id: Option<&str>) -> Result<()> {
        let record = |history: &mut BackupHistory| {
            history.last_at = history.last_at.max(Some(taken_at));
            if let Some(id) = id.filter(|id| !history.recent.iter().any(|known| known == id)) {
                history.recent.push(id.to_owned());
                history.recent.drain(..history.recent.len().saturating_sub(RECENT));
            }
        };
        self.change_history(record).await.map(drop)
    }

    pub(super) async fn inherit_family(&self, family: Option<&str>) -> Result<BackupHistory> {
        self.change_history(|history| {
            history.family = history.family.take().or(family.map(str::to_owned));
        })
        .await
    }

    async fn change_history(&self, change: impl Fn(&mut BackupHistory)) -> Result<BackupHistory> {
        let (bucket, change) = (&self.bucket(), &change);
        retry_briefly(|| async move {
            let entry = bucket.get(KEY).await?;
            let before = decode(entry.value.as_deref());
            let mut history = before.clone();
            change(&mut history);
            if history != before {
                let value =
                    serde_json::to_vec(&history).map_err(|error| Error::Damaged(error.to_string()))?;
                bucket.put(KEY, value, entry.revision).await?;
            }
            Ok(history)
        })
        .await
    }
}

/// A record that cannot be read counts as none, so that it stops no backup.
fn decode(value: Option<&[u8]>) -> BackupHistory {
    value.and_then(|value| serde_json::from_slice(value).ok()).unwrap_or_default()
}
