//! Saves and loads the index. Any process may save it, and a conditional write of the manifest picks the winner.

use std::collections::BTreeMap;

use everturn_base::{Incarnation, Offset, Sequence};
use everturn_broker::{Error as BrokerError, Expect, Write};
use prost::Message;

use super::{Index, pages::Run};
use crate::{
    Epoch, Result, Stream, TAIL_WORTH_SAVING,
    audiences::Audiences,
    layout::Space,
    stream::{Known, Tip},
};

const MANIFEST: &str = "index";
const LONG_TAIL: usize = 1024;
/// Runs of this many entries are not merged further, which bounds a merge's memory.
const LARGEST_MERGE: u64 = 1 << 20;

#[derive(Clone, PartialEq, Message)]
struct Manifest {
    #[prost(message, required, tag = "1")]
    tip: SavedTip,
    #[prost(message, repeated, tag = "2")]
    runs: Vec<Run>,
}

/// A [`Tip`] as a manifest stores it.
#[derive(Clone, PartialEq, Message)]
struct SavedTip {
    #[prost(uint64, tag = "1")]
    offset: u64,
    #[prost(uint64, tag = "2")]
    sequence: u64,
    #[prost(uint64, tag = "3")]
    incarnation: u64,
    #[prost(btree_map = "string, message", tag = "4")]
    epochs: BTreeMap<String, Epoch>,
    #[prost(uint64, tag = "5")]
    imported: u64,
    #[prost(message, optional, tag = "6")]
    audiences: Option<Audiences>,
}

impl From<Tip> for SavedTip {
    fn from(tip: Tip) -> Self {
        Self {
            offset: tip.offset.get(),
            sequence: tip.sequence.get(),
            incarnation: tip.incarnation.get(),
            epochs: tip.epochs,
            imported: tip.imported.get(),
            audiences: tip.audiences,
        }
    }
}

impl From<SavedTip> for Tip {
    fn from(saved: SavedTip) -> Self {
        Self {
            offset: Offset::new(saved.offset),
            sequence: Sequence::new(saved.sequence),
            incarnation: Incarnation::new(saved.incarnation),
            epochs: saved.epochs,
            imported: Offset::new(saved.imported),
            audiences: saved.audiences,
        }
    }
}

impl Known {
    /// Returns how much a process without this index would have to read. Events with no key have no entry.
    fn unsaved(&self) -> usize {
        let saved_through = self.index.saved_through.max(self.tip.incarnation.tombstone());
        self.index.tail.len().max(self.tip.offset.since(saved_through) as usize)
    }
}

impl Stream {
    /// Returns the saved manifest's sequence, and the manifest if it is of this incarnation.
    async fn manifest(&self, incarnation: Incarnation) -> Result<(Sequence, Option<Manifest>)> {
        let Some(message) = self.cached(MANIFEST).await? else { return Ok((Sequence::ZERO, None)) };
        let manifest = Manifest::decode(message.payload).ok();
        Ok((message.sequence, manifest.filter(|manifest| manifest.tip.incarnation == incarnation.get())))
    }

    pub(crate) async fn adopt_saved_index(&self, incarnation: Incarnation) -> Result<()> {
        if let (_, Some(manifest)) = self.manifest(incarnation).await? {
            self.adopt(manifest);
        }
        Ok(())
    }

    fn adopt(&self, Manifest { tip, runs }: Manifest) {
        let known = &mut self.0.state.lock().known;
        let tip = Tip::from(tip);
        let through = tip.offset;
        if through > known.tip.offset {
            *known = Known { tip, index: Index::default(), recent: Default::default() };
        } else if tip.incarnation != known.tip.incarnation || through < known.index.saved_through {
            return;
        }
        known.index.adopt(runs, through);
    }

    pub(super) async fn replace_lost_runs(&self, lost: &[Run]) -> Result<()> {
        let are_in_use = || *self.0.state.lock().known.index.runs == *lost;
        self.adopt_saved_index(self.tip().incarnation).await?;
        if are_in_use() {
            self.purge_cached(MANIFEST).await?;
            self.purge_cached("run.>").await?;
            self.rebuild_index().await?;
            self.save_index_if_long();
        }
        Ok(())
    }

    pub(crate) fn save_index_if_long(&self) {
        let mut state = self.0.state.lock();
        if state.known.unsaved() < LONG_TAIL || std::mem::replace(&mut state.is_saving_index, true) {
            return;
        }
        drop(state);
        let stream = self.clone();
        let saving = async move {
            stream.save_index(LONG_TAIL).await;
            stream.0.state.lock().is_saving_index = false;
        };
        self.host().spawn(saving).detach();
    }

    pub(crate) async fn save_index_before_sleep(&self) {
        let least = TAIL_WORTH_SAVING as usize;
        if self.0.state.lock().known.unsaved() >= least {
            self.save_index(least).await;
        }
    }

    async fn save_index(&self, least: usize) {
        if let Err(error) = self.try_save_index(least).await {
            tracing::debug!(stream = %self.id(), %error, "the index was not saved");
        }
    }

    async fn try_save_index(&self, least: usize) -> Result<()> {
        let (sequence, saved) = self.manifest(self.tip().incarnation).await?;
        if let Some(saved) = saved {
            self.adopt(saved);
        }
        let (tip, base, mut entries) = {
            let known @ Known { tip, index, .. } = &self.0.state.lock().known;
            if known.unsaved() < least {
                return Ok(());
            }
            let entries: Vec<_> = index.tail.iter().map(|(name, slot)| (*name, *slot)).collect();
            (tip.clone(), index.runs.clone(), entries)
        };
        // Each run stays more than twice the size of the next, so there are few of them.
        let (mut runs, mut merged) = (base.to_vec(), Vec::new());
        while let Some(last) =
            runs.pop_if(|last| last.entries <= (2 * entries.len() as u64).min(LARGEST_MERGE))
        {
            let Some(older) = self.entries_of(&last).await? else {
                return self.replace_lost_runs(&base).await;
            };
            entries.extend(older);
            merged.push(last);
        }
        entries.sort();
        let run = self.write_run(&entries).await?;
        runs.push(run.clone());

        let incarnation = tip.incarnation;
        let manifest = Manifest { tip: tip.into(), runs };
        let write = Write {
            subject: self.subject_under(Space::Checkpoints, MANIFEST),
            payload: manifest.encode_to_vec().into(),
            expect: Expect::Subject(sequence),
            ..Write::default()
        };
        let unused = match self.broker().write(write).await {
            Ok(_) => {
                self.adopt(manifest);
                merged
            }
            Err(BrokerError::Conflict) => {
                self.adopt_saved_index(incarnation).await?;
                vec![run]
            }
            Err(error) => return Err(error.into()),
        };
        for run in &unused {
            self.delete_run(run).await?;
        }
        self.purge_if_removed_since(incarnation).await
    }
}
