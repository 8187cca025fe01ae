//! Opens partitions, and keeps track of how far each shard's feeds have got.

use std::collections::BTreeSet;

use everturn_base::{KeyRevision, Sequence, StreamId};
use everturn_fleet::DueSlot;

use super::{State, StreamTable};
use crate::runner::partition::{Pace, Partition};

/// A stream that holds its cursor this many commits behind the feed writes a `due` entry instead,
/// which bounds what a successor reads again.
const LONGEST_HOLD: u64 = 2048;
/// With this many streams waiting for room, the feeds pause.
const MOST_WAITING: usize = 100_000;
/// A feed that is catching up pauses much sooner, so that live work queues behind little of it.
const MOST_WAITING_TO_CATCH_UP: usize = 256;
/// A cursor this many commits behind its shard is fed apart.
const FAR_BEHIND: u64 = 4 * LONGEST_HOLD;

impl StreamTable {
    fn in_shard<'a>(
        &self,
        state: &'a mut State,
        shard: u32,
    ) -> impl Iterator<Item = (&'a u32, &'a mut Partition)> + use<'a> {
        let layout = self.journal.layout();
        state.partitions.iter_mut().filter(move |(number, _)| layout.shard_of(**number) == shard)
    }

    /// Returns the taken partitions whose entries are still to be loaded, with their epochs.
    pub fn unopened(&self, shard: u32) -> Vec<(u32, KeyRevision)> {
        let mut state = self.state.lock();
        let unopened =
            self.in_shard(&mut state, shard).filter(|(_, partition)| partition.opened_at.is_none());
        unopened.map(|(number, partition)| (*number, partition.fence.epoch.key_revision())).collect()
    }

    pub fn highest_cursor(&self, shard: u32) -> Sequence {
        self.in_shard(&mut self.state.lock(), shard)
            .flat_map(|(_, partition)| partition.lanes.iter().map(|lane| lane.before))
            .max()
            .unwrap_or(Sequence::ZERO)
    }

    pub fn open(
        &self,
        shard: u32,
        taken: &[(u32, KeyRevision)],
        entries: Vec<(String, StreamId, DueSlot)>,
        head: Sequence,
    ) {
        let state = &mut *self.state.lock();
        let feed = &mut state.feeds[shard as usize];
        feed.head = feed.head.max(head);
        let mut opened = BTreeSet::new();
        for (number, epoch) in taken {
            if let Some(partition) =
                state.partitions.get_mut(number).filter(|it| it.fence.epoch.key_revision() == *epoch)
            {
                partition.opened_at = Some(head);
                opened.insert(*number);
            }
        }
        for (processor, stream, slot) in entries {
            let number = self.journal.layout().partition_of(&stream);
            if let Some(processor) =
                self.domain.processors.iter().position(|hosted| hosted.name() == processor)
                && opened.contains(&number)
            {
                self.put_to_sleep(state, number, (processor, stream), slot);
            }
        }
    }

    /// Returns, for each pace, the partitions that the shard's next feed is for, and the sequence that it starts
    /// after.
    pub fn restart_feeds(&self, shard: u32) -> [(Vec<u32>, Sequence); 2] {
        let state = &mut *self.state.lock();
        let feed = &mut state.feeds[shard as usize];
        let (positions, head) = (std::mem::take(&mut feed.positions), feed.head);
        let mut feeds = [(Vec::new(), Sequence::MAX), (Vec::new(), Sequence::MAX)];
        for (number, partition) in
            self.in_shard(state, shard).filter(|(_, partition)| partition.opened_at.is_some())
        {
            for lane in &mut partition.lanes {
                let before = lane.through(positions);
                let pace = if before + FAR_BEHIND < head { Pace::CatchingUp } else { Pace::Live };
                (lane.before, lane.by) = (before, Some(pace));
                let (numbers, after) = &mut feeds[pace as usize];
                numbers.extend((numbers.last() != Some(number)).then_some(*number));
                *after = before.min(*after);
            }
        }
        feeds
    }

    /// Notes that a feed has delivered everything up to a sequence.
    pub fn pass(&self, shard: u32, pace: Pace, sequence: Sequence) {
        let state = &mut *self.state.lock();
        let feed = &mut state.feeds[shard as usize];
        feed.positions[pace as usize] = sequence;
        feed.head = feed.head.max(sequence);
        if pace == Pace::CatchingUp && sequence + LONGEST_HOLD >= feed.head {
            self.moves[shard as usize].notify_waiters();
        }
        if sequence >= feed.holders_checked_at + LONGEST_HOLD / 2 {
            feed.holders_checked_at = sequence;
            for (_, partition) in self.in_shard(state, shard) {
                for awake in partition.awake.values() {
                    awake.mailbox.request_due_entry_if_before(sequence.back(LONGEST_HOLD));
                }
            }
        }
    }

    pub async fn room_to_wait(&self, pace: Pace) {
        let most = if pace == Pace::Live { MOST_WAITING } else { MOST_WAITING_TO_CATCH_UP };
        loop {
            let admitted = self.admitted.notified();
            if self.state.lock().room.queue.waiting() + self.streams_awaiting_memory() < most {
                return;
            }
            admitted.await;
        }
    }
}
