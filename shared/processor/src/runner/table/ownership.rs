//! Lets the fleet give partitions to a [`StreamTable`], and take them away.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use everturn_base::StreamId;
use everturn_fleet::{Cursors, Features, InterestSet, Load, PartitionOwner};
use everturn_journal::Fence;

use super::{State, StreamTable};
use crate::runner::partition::{Lane, Partition};

impl StreamTable {
    fn cursors_of(&self, number: u32, partition: &Partition, state: &State) -> Cursors {
        let mut groups = BTreeMap::<_, InterestSet>::new();
        for (lane, sequence) in partition.cursors(state.feeds[self.shard_index(number)].positions) {
            groups.entry((lane.processor, sequence)).or_default().0.extend(&lane.interests.0);
        }
        let mut cursors = Cursors::default();
        for ((processor, sequence), interests) in groups {
            cursors.insert(self.domain.processors[processor].name(), &interests, sequence);
        }
        cursors
    }

    fn shard_index(&self, partition: u32) -> usize {
        self.journal.layout().shard_of(partition) as usize
    }
}

pub(crate) struct Ownership(pub Arc<StreamTable>);

impl PartitionOwner for Ownership {
    fn take(&self, number: u32, fence: Fence, cursors: Cursors, deferred: BTreeSet<StreamId>, deaths: u32) {
        let mut lanes = Vec::new();
        for (index, processor) in self.0.domain.processors.iter().enumerate() {
            let groups = self.0.interests[index].by_cursor(processor.name(), &cursors);
            lanes.extend(groups.into_iter().map(|(cursor, interests)| Lane::new(index, interests, cursor)));
        }
        self.0.state.lock().partitions.insert(number, Partition::new(fence, lanes, deferred, deaths));
        self.0.moves[self.0.shard_index(number)].notify_waiters();
    }

    fn is_recovering(&self, number: u32) -> bool {
        self.0.state.lock().partitions.get_mut(&number).is_some_and(Partition::is_recovering)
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
        for key in released {
            state.room.wait(number, key);
        }
        self.0.admit(state);
    }

    fn leave(&self, number: u32) -> Cursors {
        let state = &mut *self.0.state.lock();
        let Some(partition) = state.partitions.remove(&number) else { return Cursors::default() };
        let cursors = self.0.cursors_of(number, &partition, state);
        for (key, awake) in partition.awake {
            if awake.mailbox.leave() {
                state.finishing.entry(number).or_default().insert(key, awake);
            } else {
                state.room.leave(&key, &awake);
            }
        }
        for (key, (at, _)) in partition.asleep {
            state.timers.remove(&(at, number, key));
        }
        state.room.queue.retain(|(waiting, _)| *waiting != number);
        self.0.admit(state);
        self.0.moves[self.0.shard_index(number)].notify_waiters();
        cursors
    }

    fn finishing(&self, number: u32) -> BTreeSet<StreamId> {
        self.0
            .state
            .lock()
            .finishing
            .get(&number)
            .into_iter()
            .flatten()
            .map(|((_, stream), _)| stream.clone())
            .collect()
    }

    fn cursors(&self, number: u32) -> Option<Cursors> {
        let state = self.0.state.lock();
        Some(self.0.cursors_of(number, state.partitions.get(&number)?, &state))
    }

    fn note_that_a_build_has_left(&self) {
        self.0.build_left.notify_one();
    }

    fn note_features(&self, features: Features) {
        *self.0.fleet_features.lock() = features;
    }

    fn load(&self) -> Load {
        self.0.load()
    }
}
