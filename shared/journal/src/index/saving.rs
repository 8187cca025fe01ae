//! Saving and loading the index. Any process may save it; the manifest's revision picks the winner.

use everturn_broker::{Error as BrokerError, Expect, Write};
use prost::Message;

use super::{Index, pages::Run};
use crate::{
    Result, Stream, TAIL_WORTH_SAVING,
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
    tip: Tip,
    #[prost(message, repeated, tag = "2")]
    runs: Vec<Run>,
}

impl Known {
    /// What a process without this index would have to go through. Events with no key have no entry.
    fn unsaved(&self) -> usize {
        self.index
            .tail
            .len()
            .max((self.tip.offset - self.index.saved_through.max(self.tip.incarnation)) as usize)
    }
}

impl Stream {
    /// The saved manifest's revision, and the manifest if it is of this incarnation.
    async fn manifest(&self, incarnation: u64) -> Result<(u64, Option<Manifest>)> {
        let Some(message) = self.cached(MANIFEST).await? else { return Ok((0, None)) };
        let manifest = Manifest::decode(message.payload).ok();
        Ok((message.sequence, manifest.filter(|manifest| manifest.tip.incarnation == incarnation)))
    }

    pub(crate) async fn adopt_saved_index(&self, incarnation: u64) -> Result<()> {
        if let (_, Some(manifest)) = self.manifest(incarnation).await? {
            self.adopt(manifest);
        }
        Ok(())
    }

    fn adopt(&self, Manifest { tip, runs }: Manifest) {
        let known = &mut self.0.state.lock().known;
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
        let (revision, saved) = self.manifest(self.tip().incarnation).await?;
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
        let manifest = Manifest { tip, runs };
        let write = Write {
            subject: self.subject_under(Space::Checkpoints, MANIFEST),
            payload: manifest.encode_to_vec().into(),
            expect: Expect::Subject(revision),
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
