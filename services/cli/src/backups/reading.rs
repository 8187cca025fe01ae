//! Chooses a backup in a store, and reads its chain without using the disk.

use std::{io, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use everturn_journal::{Opener, Pieces, Source};
use futures::{StreamExt, TryStreamExt, stream};

use super::{BackupId, Inventory, Listed, State, Store, Unreadable};

const PARTS_AHEAD: usize = 2;

impl Store {
    /// Returns the backup with this id, or else the newest.
    pub async fn source(&self, at: Option<&BackupId>) -> Result<(BackupId, Source)> {
        let inventory = Inventory::of(self).await?;
        let chosen = match at {
            Some(id) => inventory.get(id).with_context(|| format!("{self} holds no backup {id}"))?,
            None => self.newest(&inventory)?,
        };
        match chosen.state {
            State::Whole => {}
            State::Unfinished => bail!("the backup {} was never finished", chosen.id),
            State::Broken => bail!(
                "a part that the backup {} needs is missing or cut short: choose a whole one from `everturn backups`, with --at",
                chosen.id
            ),
        }
        let chain = std::iter::successors(Some(chosen), |backup| inventory.get(backup.parent.as_ref()?));
        let mut files = Vec::from_iter(chain.map(|backup| self.opener(backup.clone())));
        files.reverse();
        Ok((chosen.id.clone(), Source::chain(files)))
    }

    /// Returns whether a backup that is whole was encrypted with another key than this process has.
    pub async fn lacks_key_of(&self, backup: &Listed) -> Result<bool> {
        let Err(error) = self.get(&backup.manifest()).await else { return Ok(false) };
        Unreadable::behind(&error).map(|reason| reason == Unreadable::WrongKey).ok_or(error)
    }

    /// After a disaster, services may have made an empty installation that has backed itself up. That backup would be
    /// the newest, so the operator must choose whenever the backups are not all of one line.
    fn newest<'a>(&self, inventory: &'a Inventory) -> Result<&'a Listed> {
        let newest = inventory.finished().next_back().with_context(|| format!("{self} holds no backup"))?;
        let strangers = inventory.strangers_to(&newest.installation);
        ensure!(
            inventory.finished().all(|backup| !strangers.contains(&backup.installation)),
            "{self} holds the backups of several installations: choose one from `everturn backups`, with --at"
        );
        Ok(newest)
    }

    fn opener(&self, backup: Listed) -> Opener {
        let store = self.clone();
        Arc::new(move || store.read(backup.clone()))
    }

    fn read(&self, backup: Listed) -> Pieces {
        let (store, name, id) = (self.clone(), backup.folder(), backup.id.clone());
        // Each part is fetched by a task, so that no request times out while a slow restore reads nothing.
        let parts = stream::iter(0..backup.parts)
            .map(move |number| tokio::spawn(fetch(store.clone(), backup.part(number))))
            .buffered(PARTS_AHEAD)
            .map(|fetched| fetched.unwrap_or_else(|error| Err(io::Error::other(error))));
        self.key().decrypt(&name, parts.boxed()).map_err(move |error| blame(&id, error)).boxed()
    }
}

/// Names the backup that cannot be decrypted, which may be an earlier one of the chain than was asked for.
fn blame(id: &BackupId, error: io::Error) -> io::Error {
    let reason = error.get_ref().and_then(|inner| inner.downcast_ref::<Unreadable>()).copied();
    let advice = match reason {
        None => return error,
        Some(Unreadable::NoKey | Unreadable::WrongKey) => "",
        Some(_) => {
            ". No backup that builds on it can be restored, so begin a new chain with `everturn backup --full`"
        }
    };
    io::Error::new(error.kind(), format!("the fault is in the backup {id}: {error}{advice}"))
}

async fn fetch(store: Store, name: String) -> io::Result<Bytes> {
    let part = store.get_raw(&name).await.and_then(|part| part.with_context(|| format!("{name} is missing")));
    part.map_err(|error| io::Error::other(format!("{error:#}")))
}
