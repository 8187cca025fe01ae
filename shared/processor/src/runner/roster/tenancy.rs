//! The roster as the fleet sees it.

use std::{collections::BTreeSet, sync::Arc};

use everturn_base::StreamId;
use everturn_fleet::{Cursors, Load, Tenant};
use everturn_journal::Fence;

use super::Roster;
use crate::runner::partition::{Partition, Place};

impl Roster {
    fn named(&self, cursors: Vec<u64>) -> Cursors {
        self.domain.processors.iter().map(|processor| processor.name().to_owned()).zip(cursors).collect()
    }

    fn shard_index(&self, partition: u32) -> usize {
        self.journal.layout().shard_of(partition) as usize
    }
}

pub(crate) struct Tenancy(pub Arc<Roster>);

impl Tenant for Tenancy {
    fn take(&self, number: u32, fence: Fence, cursors: Cursors, deferred: BTreeSet<StreamId>) {
        let fed = self
            .0
            .domain
            .processors
            .iter()
            .map(|processor| cursors.get(processor.name()).copied().unwrap_or(0));
        self.0.state.lock().partitions.insert(number, Partition::new(fence, fed, deferred));
        self.0.moves[self.0.shard_index(number)].notify_waiters();
    }

    fn defer(&self, number: u32, streams: BTreeSet<StreamId>) {
        let state = &mut *self.0.state.lock();
        let Some(partition) = state.partitions.get_mut(&number).filter(|it| it.deferred != streams) else {
            return;
        };
        let before = std::mem::replace(&mut partition.deferred, streams);
        let released = partition
            .awake
            .keys()
            .filter(|(_, stream)| before.contains(stream) && !partition.deferred.contains(stream));
        state.waiting.extend(released.map(|key| (number, key.clone())));
        self.0.admit(state);
    }

    fn leave(&self, number: u32) -> Cursors {
        let state = &mut *self.0.state.lock();
        let Some(partition) = state.partitions.remove(&number) else { return Cursors::new() };
        let cursors = partition.cursors(state.feeds[self.0.shard_index(number)].positions);
        for (key, awake) in partition.awake {
            if awake.mailbox.leave() {
                state.lingering.entry(number).or_default().insert(key, awake);
            } else if matches!(awake.place, Place::Seated { .. }) {
                state.seated -= 1;
            }
        }
        for (key, (at, _)) in partition.asleep {
            state.timers.remove(&(at, number, key));
        }
        state.waiting.retain(|(waiting, _)| *waiting != number);
        self.0.admit(state);
        self.0.moves[self.0.shard_index(number)].notify_waiters();
        self.0.named(cursors)
    }

    fn lingering(&self, number: u32) -> BTreeSet<StreamId> {
        self.0
            .state
            .lock()
            .lingering
            .get(&number)
            .into_iter()
            .flatten()
            .map(|((_, stream), _)| stream.clone())
            .collect()
    }

    fn cursors(&self, number: u32) -> Option<Cursors> {
        let state = self.0.state.lock();
        Some(
            self.0.named(
                state.partitions.get(&number)?.cursors(state.feeds[self.0.shard_index(number)].positions),
            ),
        )
    }

    fn load(&self) -> Load {
        self.0.load()
    }
}
