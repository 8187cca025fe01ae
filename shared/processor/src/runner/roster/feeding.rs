//! Opening partitions, and turning their commits into mail.

use std::{collections::BTreeSet, sync::Arc};

use everturn_base::StreamId;
use everturn_fleet::DueSlot;
use everturn_journal::Delivery;

use super::{Roster, State};
use crate::runner::{
    mailbox::Mail,
    partition::{Partition, Place},
};

/// A stream that holds its cursor this many commits behind the feed writes a `due` entry instead,
/// which bounds what a successor reads again.
const LONGEST_HOLD: u64 = 2048;
/// With this many streams waiting for room, the feeds pause.
const MOST_WAITING: usize = 100_000;

impl Roster {
    fn in_shard<'a>(
        &self,
        state: &'a mut State,
        shard: u32,
    ) -> impl Iterator<Item = (&'a u32, &'a mut Partition)> + use<'a> {
        let layout = self.journal.layout();
        state.partitions.iter_mut().filter(move |(number, _)| layout.shard_of(**number) == shard)
    }

    /// Taken partitions whose entries are still to be loaded, with their epochs.
    pub fn unopened(&self, shard: u32) -> Vec<(u32, u64)> {
        let mut state = self.state.lock();
        let unopened =
            self.in_shard(&mut state, shard).filter(|(_, partition)| partition.opened_at.is_none());
        unopened.map(|(number, partition)| (*number, partition.fence.epoch.revision)).collect()
    }

    pub fn highest_cursor(&self, shard: u32) -> u64 {
        self.in_shard(&mut self.state.lock(), shard)
            .flat_map(|(_, partition)| partition.fed.clone())
            .max()
            .unwrap_or(0)
    }

    pub fn open(&self, taken: &[(u32, u64)], entries: Vec<(String, StreamId, DueSlot)>, head: u64) {
        let state = &mut *self.state.lock();
        let mut opened = BTreeSet::new();
        for (number, epoch) in taken {
            if let Some(partition) =
                state.partitions.get_mut(number).filter(|it| it.fence.epoch.revision == *epoch)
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

    /// The partitions that the shard's next feed is for, and the sequence that it starts after.
    pub fn restart_feed(&self, shard: u32) -> Option<(Vec<u32>, u64)> {
        let state = &mut *self.state.lock();
        let position = std::mem::take(&mut state.feeds[shard as usize]).position;
        let (mut numbers, mut after) = (Vec::new(), u64::MAX);
        for (number, partition) in
            self.in_shard(state, shard).filter(|(_, partition)| partition.opened_at.is_some())
        {
            partition.leave_feed(position);
            partition.is_in_feed = true;
            numbers.push(*number);
            after = partition.fed.iter().fold(after, |lowest, fed| lowest.min(*fed));
        }
        (!numbers.is_empty()).then_some((numbers, after))
    }

    pub fn deliver(self: &Arc<Self>, shard: u32, delivery: &Delivery) {
        let (sequence, number) = (delivery.sequence(), delivery.partition);
        let state = &mut *self.state.lock();
        for (index, processor) in self.domain.processors.iter().enumerate() {
            let Some(partition) = state.partitions.get(&number).filter(|partition| partition.is_in_feed)
            else {
                break;
            };
            if sequence <= partition.fed[index] || !processor.streams().contains(&delivery.stream) {
                continue;
            }
            let key = (index, delivery.stream.clone());
            let is_backlog = partition.opened_at.is_none_or(|head| sequence <= head);
            let is_wanted = delivery.may_hold(|event_type| processor.is_woken_by(event_type));
            if is_wanted {
                self.wake(state, number, &key);
            }
            let Some(awake) = state.partitions.get(&number).and_then(|partition| partition.awake.get(&key))
            else {
                continue;
            };
            if let Place::Seated { stream, .. } = &awake.place {
                stream.take_in(delivery);
            }
            let is_seated = matches!(awake.place, Place::Seated { .. });
            if is_wanted {
                // The actor will meet an unreadable commit itself, and must not pass anything before it.
                let (after, through) =
                    delivery.offsets().map_or((0, 0), |offsets| (offsets.start() - 1, *offsets.end()));
                awake.mailbox.put(Mail {
                    first_sequence: sequence,
                    after,
                    through,
                    is_old: is_backlog || !is_seated,
                });
            }
        }
        let feed = &mut state.feeds[shard as usize];
        feed.position = sequence;
        if sequence >= feed.hurried_at + LONGEST_HOLD / 2 {
            feed.hurried_at = sequence;
            for (_, partition) in self.in_shard(state, shard) {
                partition
                    .awake
                    .values()
                    .for_each(|awake| awake.mailbox.hurry_if_before(sequence.saturating_sub(LONGEST_HOLD)));
            }
        }
    }

    pub async fn room_to_wait(&self) {
        loop {
            let admitted = self.admitted.notified();
            if self.state.lock().waiting.len() < MOST_WAITING {
                return;
            }
            admitted.await;
        }
    }
}
