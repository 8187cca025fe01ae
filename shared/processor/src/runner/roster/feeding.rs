//! Opening partitions, and turning their commits into mail.

use std::{collections::BTreeSet, sync::Arc};

use everturn_base::StreamId;
use everturn_fleet::DueSlot;
use everturn_journal::Delivery;

use super::{Roster, State};
use crate::runner::{
    mailbox::Mail,
    partition::{Fed, Pace, Partition, Place},
};

/// A stream that holds its cursor this many commits behind the feed writes a `due` entry instead,
/// which bounds what a successor reads again.
const LONGEST_HOLD: u64 = 2048;
/// With this many streams waiting for room, the feeds pause.
const MOST_WAITING: usize = 100_000;
/// The same for a feed that is catching up, so that live work queues behind little of it.
const MOST_WAITING_TO_CATCH_UP: usize = 256;
/// A cursor this many commits behind its shard is fed apart.
const FAR_BEHIND: u64 = 4 * LONGEST_HOLD;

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
            .flat_map(|(_, partition)| partition.fed.iter().map(|fed| fed.before))
            .max()
            .unwrap_or(0)
    }

    pub fn open(
        &self,
        shard: u32,
        taken: &[(u32, u64)],
        entries: Vec<(String, StreamId, DueSlot)>,
        head: u64,
    ) {
        let state = &mut *self.state.lock();
        let feed = &mut state.feeds[shard as usize];
        feed.head = feed.head.max(head);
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

    /// For each pace: the partitions that the shard's next feed is for, and the sequence that it starts after.
    pub fn restart_feeds(&self, shard: u32) -> [(Vec<u32>, u64); 2] {
        let state = &mut *self.state.lock();
        let feed = &mut state.feeds[shard as usize];
        let (positions, head) = (std::mem::take(&mut feed.positions), feed.head);
        let mut feeds = [(Vec::new(), u64::MAX), (Vec::new(), u64::MAX)];
        for (number, partition) in
            self.in_shard(state, shard).filter(|(_, partition)| partition.opened_at.is_some())
        {
            for fed in &mut partition.fed {
                let before = fed.through(positions);
                let pace = if before + FAR_BEHIND < head { Pace::CatchingUp } else { Pace::Live };
                *fed = Fed { before, by: Some(pace) };
                let (numbers, after) = &mut feeds[pace as usize];
                numbers.extend((numbers.last() != Some(number)).then_some(*number));
                *after = before.min(*after);
            }
        }
        feeds
    }

    pub fn deliver(self: &Arc<Self>, shard: u32, pace: Pace, delivery: &Delivery) {
        let (state, sequence) = (&mut *self.state.lock(), delivery.sequence());
        (0..self.domain.processors.len())
            .for_each(|processor| self.deliver_to(state, processor, pace, delivery));

        let feed = &mut state.feeds[shard as usize];
        feed.positions[pace as usize] = sequence;
        feed.head = feed.head.max(sequence);
        if pace == Pace::CatchingUp && sequence + LONGEST_HOLD >= feed.head {
            self.moves[shard as usize].notify_waiters();
        }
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

    fn deliver_to(self: &Arc<Self>, state: &mut State, index: usize, pace: Pace, delivery: &Delivery) {
        let (processor, sequence, number) =
            (&self.domain.processors[index], delivery.sequence(), delivery.partition);
        let Some(partition) = state.partitions.get(&number) else { return };
        let Fed { before, by } = partition.fed[index];
        if by != Some(pace) || sequence <= before || !processor.streams().contains(&delivery.stream) {
            return;
        }
        let key = (index, delivery.stream.clone());
        let is_backlog = pace == Pace::CatchingUp || partition.opened_at.is_none_or(|head| sequence <= head);
        let is_wanted = delivery.may_hold(|event_type| processor.is_woken_by(event_type));
        if is_wanted {
            self.wake(state, number, &key);
        }
        let Some(awake) = state.partitions.get(&number).and_then(|partition| partition.awake.get(&key))
        else {
            return;
        };
        if let Place::Seated { stream, .. } = &awake.place {
            stream.take_in(delivery);
        }
        if is_wanted {
            // The actor will meet an unreadable commit itself, and must not pass anything before it.
            let (after, through) =
                delivery.offsets().map_or((0, 0), |offsets| (offsets.start() - 1, *offsets.end()));
            let is_old = is_backlog || matches!(awake.place, Place::Waiting(_));
            let now = self.journal.host().now();
            let time = delivery.time().unwrap_or(now);
            awake.mailbox.put(Mail { first_sequence: sequence, after, through, is_old, time });
            state.lateness.note(now, time);
        }
    }

    pub async fn room_to_wait(&self, pace: Pace) {
        let most = if pace == Pace::Live { MOST_WAITING } else { MOST_WAITING_TO_CATCH_UP };
        loop {
            let admitted = self.admitted.notified();
            if self.state.lock().waiting.len() < most {
                return;
            }
            admitted.await;
        }
    }
}
