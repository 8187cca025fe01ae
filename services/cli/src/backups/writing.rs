//! Adds a backup to a store.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use everturn_base::Sequence;
use everturn_journal::{BackupHistory, Contents, Journal, Mark, Pieces, pieces_of};
use futures::{AsyncReadExt, TryStreamExt, stream};

use super::{
    BackupId, Installation, Inventory, Listed, State, Store, Unreadable,
    inventory::{BEGUN, PART_BYTES},
};

const PIPE_BYTES: usize = 1 << 20;
const PARTS_AT_ONCE: usize = 2;

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// A chain is deleted once its last backup is older than this.
    pub keep: Duration,
    /// A new chain begins once the last full backup is this old.
    pub full_every: Duration,
}

/// What a run has done.
#[derive(Debug)]
pub struct Written {
    pub backup: Listed,
    pub contents: Contents,
    /// This counts the old backups that were deleted.
    pub pruned: usize,
    /// These installations have backups in the store too, which this one does not prune.
    pub strangers: Vec<Installation>,
}

/// Takes a backup, and hands its bytes to `consume` as they come. If the backup fails, `consume` is dropped before it
/// sees the end, so it never finishes half a backup.
pub async fn pipe_backup<T>(
    journal: &Journal,
    previous: Option<&Mark>,
    consume: impl AsyncFnOnce(Pieces) -> Result<T>,
) -> Result<(Contents, Mark, T)> {
    let (writer, reader) = tokio::io::duplex(PIPE_BYTES);
    let producing = async { anyhow::Ok(journal.back_up_since(previous, writer).await?) };
    let ((contents, mark), consumed) =
        futures::future::try_join(producing, consume(pieces_of(reader))).await?;
    Ok((contents, mark, consumed))
}

impl Store {
    /// Takes a backup, which continues the newest chain if it can, and then prunes the store.
    pub async fn back_up(&self, journal: &Journal, policy: Policy) -> Result<Written> {
        let BackupHistory { family, recent, .. } = journal.prepare_for_backups().await?;
        let family = family.context("the installation has no name for its backups")?;
        let own = Installation { family, era: journal.layout().era };
        let inventory = Inventory::of(self).await?;
        // This comes first, so that backups which are killed every time do not fill the store.
        self.sweep(&inventory, &own, journal.host().now()).await?;

        let id = BackupId::new(journal.host())?;
        let is_usable = |backup: &&Listed| {
            backup.installation == own
                && backup.state == State::Whole
                && recent.contains(&backup.id.to_string())
        };
        let parent = inventory.all().rfind(is_usable).filter(|parent| {
            parent.id.time < id.time && id.time.since(parent.chain.time) < policy.full_every
        });
        let mark = match parent {
            Some(parent) => {
                self.mark_of(parent).await?.filter(|mark| mark.can_be_continued(journal.layout()))
            }
            None => None,
        };
        let parent = parent.filter(|_| mark.is_some()).map(|parent| parent.id.clone());
        let begun = Listed::begun(own.clone(), id, parent);

        let (contents, inventory, backup) = match self.write(journal, mark.as_ref(), begun.clone()).await {
            Ok(written) => written,
            Err(error) => {
                let _swept_later_otherwise = self.delete_backup(&begun).await;
                return Err(error);
            }
        };
        let id = backup.id.to_string();
        let recorded = journal.record_backup(contents.taken_at, Some(&id)).await;
        recorded
            .with_context(|| format!("the backup {id} is whole, but the broker could not record that"))?;
        let pruned = self.prune(&inventory, &backup, policy.keep).await;
        let pruned = pruned.with_context(|| format!("the backup {id} is whole, but pruning failed"))?;
        Ok(Written { backup, contents, pruned, strangers: inventory.strangers_to(&own) })
    }

    /// Fails if the store has a backup of this installation that the broker has forgotten, and that holds commits
    /// beyond the journal's ends. One that was killed before it was recorded, or runs now, holds no such commits.
    pub async fn require_not_set_back(&self, journal: &Journal) -> Result<()> {
        let BackupHistory { family, recent, .. } = journal.backup_history().await?;
        let Some(family) = family else { return Ok(()) };
        let own = Installation { family, era: journal.layout().era };
        let inventory = Inventory::of(self).await?;
        // The ends are read after the listing, so that no listed backup can have seen later ones.
        let heads = journal.shard_heads().await?;
        for backup in inventory.all().rev() {
            if backup.installation != own || backup.state != State::Whole {
                continue;
            }
            if recent.contains(&backup.id.to_string()) {
                break;
            }
            let Some(mark) = self.mark_of(backup).await? else { continue };
            let mark = serde_json::to_value(mark)?;
            let ends: Vec<Sequence> = serde_json::from_value(mark["position"]["shards"].clone())?;
            ensure!(
                heads.iter().zip(&ends).all(|(head, end)| head >= end),
                "the broker has been set back: the backup {id} in {self} holds commits that the journal lacks. Restore \
                 it with `everturn restore --at {id}`, or give them up with `everturn backup --full`",
                id = backup.id
            );
        }
        Ok(())
    }

    /// Returns the store's newest whole backup, if it was encrypted with another key than this process has.
    pub async fn newest_under_another_key(&self) -> Result<Option<BackupId>> {
        let inventory = Inventory::of(self).await?;
        let Some(newest) = inventory.all().rfind(|backup| backup.state == State::Whole) else {
            return Ok(None);
        };
        Ok(self.lacks_key_of(newest).await?.then(|| newest.id.clone()))
    }

    /// Returns where a backup ended. A manifest that cannot be read, as under another key, only costs a full backup.
    async fn mark_of(&self, backup: &Listed) -> Result<Option<Mark>> {
        match self.get(&backup.manifest()).await {
            Err(error) if Unreadable::behind(&error).is_some() => Ok(None),
            manifest => Ok(manifest?.and_then(|manifest| serde_json::from_slice(&manifest).ok())),
        }
    }

    async fn write(
        &self,
        journal: &Journal,
        previous: Option<&Mark>,
        mut backup: Listed,
    ) -> Result<(Contents, Inventory, Listed)> {
        self.put_raw(&format!("{}/{BEGUN}", backup.folder()), Bytes::new()).await?;
        let (contents, mark, bytes) =
            pipe_backup(journal, previous, |plain: Pieces| self.upload(&backup, plain)).await?;
        backup.bytes = bytes;
        self.put(&backup.manifest(), serde_json::to_vec(&mark)?).await?;

        let inventory = Inventory::of(self).await?;
        let stored = inventory.get(&backup.id).filter(|stored| stored.state == State::Whole).cloned();
        let stored =
            stored.context("a part of the backup or of its chain was deleted meanwhile; back up again")?;
        Ok((contents, inventory, stored))
    }

    /// Encrypts and stores the parts, and returns their size.
    async fn upload(&self, backup: &Listed, plain: Pieces) -> Result<u64> {
        let sealed = self.key().encrypt(&backup.folder(), plain).into_async_read();
        let parts = stream::try_unfold((sealed, 0), |(mut sealed, number)| async move {
            let mut part = Vec::new();
            (&mut sealed).take(PART_BYTES as u64).read_to_end(&mut part).await?;
            anyhow::Ok((!part.is_empty()).then_some(((number, part), (sealed, number + 1))))
        });
        let put = |(number, part): (u64, Vec<u8>)| async move {
            let bytes = part.len() as u64;
            self.put_raw(&backup.part(number), part.into()).await.map(|()| bytes)
        };
        let sizes = parts.map_ok(put).try_buffer_unordered(PARTS_AT_ONCE);
        sizes.try_fold(0, |sum, bytes| std::future::ready(Ok(sum + bytes))).await
    }
}
