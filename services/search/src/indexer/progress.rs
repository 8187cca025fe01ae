//! How far an index has got. It is committed together with the documents.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use everturn_sdk::{Store, StreamId, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{engine::Lost, index::Index, key::Key, passages};

/// Changes whenever documents or records change their form.
const VERSION: u32 = 3;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Progress {
    /// Names the era of the journal and the way in which documents are made.
    fingerprint: String,
    /// The last commit that was read of each shard.
    pub cursors: Vec<Cursor>,
    /// The folders with changes before the cursors that may not be indexed.
    pub folders: BTreeSet<StreamId>,
    /// The removed streams whose documents may still be on the disk.
    pub removed: BTreeSet<Key>,
    /// The removed folders whose documents may not even be deleted yet.
    pub removed_folders: BTreeSet<StreamId>,
    /// It has once held all that the journal had. From then on, a folder that is still being read holds up no other.
    pub is_built: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Cursor {
    pub sequence: u64,
    /// It tells this journal's commit from one that another journal has at the same sequence.
    pub time: Option<Timestamp>,
}

impl Progress {
    /// Returns the progress of an index. It fails with [`Lost`] if the index is not a view of this journal.
    pub async fn load(store: &Store, index: &Index) -> Result<Self> {
        let (commits, ranking) = (store.commits(), index.ranker.fingerprint());
        let fingerprint = format!("{} {VERSION} {} {ranking}", commits.era(), passages::VERSION);
        let heads = commits.heads().await.map_err(super::journal_error)?;
        let Some(stored) = index.engine.progress().await? else {
            let cursors = vec![Cursor::default(); heads.len()];
            let new = Self { fingerprint, cursors, ..Self::default() };
            // Documents that outlast a crash must never be without a record of what they belong to.
            index.engine.commit(serde_json::to_string(&new)?).await?;
            return Ok(new);
        };
        let stored = serde_json::from_str::<Self>(&stored).ok();
        let Some(stored) =
            stored.filter(|it| it.fingerprint == fingerprint && it.cursors.len() == heads.len())
        else {
            bail!(Lost(
                "it was made before a restore, by another version, or with other settings".to_owned()
            ));
        };
        for (shard, (cursor, head)) in stored.cursors.iter().zip(heads).enumerate() {
            let (before, until) = (cursor.sequence.saturating_sub(1), cursor.sequence.min(head));
            let there = commits.read_all(shard, before, until).await.map_err(super::journal_error)?;
            if cursor.sequence > head || there.first().is_some_and(|commit| commit.time() != cursor.time) {
                bail!(Lost("it was made from another journal".to_owned()));
            }
        }
        Ok(stored)
    }
}
