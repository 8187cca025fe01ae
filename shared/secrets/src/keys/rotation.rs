//! Brings a new key into force once every running service prefers it, and then retires the old one.

use std::{collections::BTreeMap, time::Duration};

use everturn_base::KeyRevision;

use super::{
    holders::{RUNNING, SILENCE},
    sweep::Unreadable,
};
use crate::{Result, Vault};

/// Sees a rotation through. Any number of processes may do so at once, and any may die.
pub struct Rotation {
    vault: Vault,
    /// The revision of each note that holds the rotation up, and for how many steps it has stood still. Steps are
    /// counted in place of time, because nobody can renew a note while the broker is away.
    unchanged: BTreeMap<(String, KeyRevision), u32>,
    has_sought_strays: bool,
}

/// Keys that seal no value any more, and never will.
#[derive(Debug, PartialEq, Eq)]
pub struct Retired(pub Vec<String>);

impl Rotation {
    /// The time to leave between two steps.
    pub const PAUSE: Duration = Duration::from_secs(1);

    pub fn new(vault: Vault) -> Self {
        Self { vault, unchanged: BTreeMap::new(), has_sought_strays: false }
    }

    /// Does what can be done now, and returns the keys that this has retired.
    pub async fn step(&mut self) -> Result<Option<Retired>> {
        let earlier = std::mem::take(&mut self.unchanged);
        let (record, revision) = self.vault.key_record().await?;
        if !record.missing_from(&self.vault.keyring).is_empty() {
            return Ok(None);
        }
        if !record.retiring.is_empty() {
            let is_done = self.vault.retire(&record, revision, Unreadable::Keep).await?;
            return Ok(is_done.then(|| Retired(record.retiring.into_iter().collect())));
        }
        let own = self.vault.keyring.current_id()?;
        if record.in_force == own {
            // The previous key may open values that no record accounts for, such as those of an earlier release.
            if !self.has_sought_strays && self.vault.unreadable_values().await? > 0 {
                if !self.vault.retire(&record, revision, Unreadable::Keep).await? {
                    return Ok(None);
                }
                self.vault.key_report().await?;
            }
            self.has_sought_strays = true;
            return Ok(None);
        }
        let notes = self.vault.notes(RUNNING).await;
        for (entry, holder) in &notes {
            if holder.keys.first().is_some_and(|key| *key != own) {
                let note = (entry.key.clone(), entry.revision);
                let steps = earlier.get(&note).map_or(0, |steps| steps + 1);
                self.unchanged.insert(note, steps);
            }
        }
        if self.unchanged.values().all(|steps| Self::PAUSE * *steps >= SILENCE) {
            self.vault.replace_key_record(&record.succeeded_by(&own), revision).await?;
        }
        self.vault.call_the_roll().await;
        Ok(None)
    }
}
