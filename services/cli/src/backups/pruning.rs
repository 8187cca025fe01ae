//! Deletes the backups that are no longer wanted.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use everturn_base::Timestamp;
use futures::TryStreamExt;

use super::{Installation, Inventory, Listed, State, Store, inventory::MANIFEST};

/// An unfinished backup that has written nothing for this long is taken for dead. If it does go on, it finds that its
/// parts are gone, and fails.
const ABANDONED_AFTER: Duration = Duration::from_secs(60 * 60);
const DELETIONS_AT_ONCE: usize = 16;

impl Store {
    /// Deletes what killed backups have left.
    pub(super) async fn sweep(
        &self,
        inventory: &Inventory,
        own: &Installation,
        now: Timestamp,
    ) -> Result<()> {
        let strangers = inventory.strangers_to(own);
        for backup in inventory.all().filter(|backup| !strangers.contains(&backup.installation)) {
            if backup.state == State::Unfinished && now.since(backup.last_written_at) > ABANDONED_AFTER {
                self.delete_backup(backup).await?;
            }
        }
        Ok(())
    }

    /// Deletes each chain whose last backup is more than `keep` older than `latest`, which must be whole. Returns how
    /// many backups went.
    pub(super) async fn prune(
        &self,
        inventory: &Inventory,
        latest: &Listed,
        keep: Duration,
    ) -> Result<usize> {
        let strangers = inventory.strangers_to(&latest.installation);
        let is_kept = |backup: &&Listed| {
            strangers.contains(&backup.installation) || latest.id.time.since(backup.id.time) <= keep
        };
        let kept = BTreeSet::from_iter(inventory.finished().filter(is_kept).map(|backup| &backup.chain));
        let doomed = Vec::from_iter(inventory.finished().filter(|backup| !kept.contains(&backup.chain)));
        self.delete_backups(&doomed).await
    }

    /// Deletes every backup of an installation, and returns how many there were.
    pub async fn delete_backups_of(&self, installation: &Installation) -> Result<usize> {
        let inventory = Inventory::of(self).await?;
        let doomed = Vec::from_iter(inventory.all().filter(|backup| backup.installation == *installation));
        self.delete_backups(&doomed).await
    }

    /// The newest goes first, so that whatever an interruption leaves can still be restored.
    async fn delete_backups(&self, oldest_first: &[&Listed]) -> Result<usize> {
        for backup in oldest_first.iter().rev() {
            self.delete_backup(backup).await?;
        }
        Ok(oldest_first.len())
    }

    /// The manifest goes first, so that the rest is never taken for a backup.
    pub(super) async fn delete_backup(&self, backup: &Listed) -> Result<()> {
        let folder = backup.folder();
        let manifest = format!("{folder}/{MANIFEST}");
        let names: Vec<String> = self.list(&folder).map_ok(|object| object.name).try_collect().await?;
        let (manifests, parts): (Vec<String>, Vec<String>) =
            names.into_iter().partition(|name| name.starts_with(&manifest));
        for name in &manifests {
            self.delete(name).await?;
        }
        for parts in parts.chunks(DELETIONS_AT_ONCE) {
            futures::future::try_join_all(parts.iter().map(|name| self.delete(name))).await?;
        }
        self.delete_local_folder(&folder).await
    }
}
