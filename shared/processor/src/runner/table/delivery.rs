//! Turns a delivered commit into mail for the processors that want it.

use std::{
    cell::{Cell, LazyCell},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use everturn_base::{Offset, Sequence};
use everturn_journal::Delivery;

use super::{Admission, State, StreamTable};
use crate::runner::{
    mailbox::{HookStart, Mail},
    partition::{Pace, Partition, Place},
};

impl StreamTable {
    pub fn deliver(self: &Arc<Self>, pace: Pace, delivery: &Delivery) {
        let events = LazyCell::new(|| delivery.inline_events());
        for (index, processor) in self.domain.processors.iter().enumerate() {
            if !processor.streams().contains(&delivery.stream)
                || !self.domain.serves(index, delivery.stream.project())
            {
                continue;
            }
            let (key, mut state) = ((index, delivery.stream.clone()), self.state.lock());
            let Some(partition) = state.partitions.get(&delivery.partition) else { return };
            let awake = partition.awake.get(&key);
            if let Some(Place::Running { stream, .. }) = awake.map(|awake| &awake.place) {
                stream.take_in(delivery);
            }
            let Some(wanted_since) = self.wanted_since(partition, index, pace, delivery) else { continue };
            if let Some(follower) = self.domain.followers.get(&index) {
                drop(state);
                self.hand_to_follower(index, &**follower, delivery);
                continue;
            }
            let mut admission = Admission::Unasked;
            if awake.is_none() && !partition.asleep.contains_key(&key) {
                let is_live =
                    pace == Pace::Live && partition.opened_at.is_some_and(|head| delivery.position() > head);
                // The processor's own code runs here, so the lock is not held. If it panics, the actor will too.
                let epoch = partition.fence.epoch;
                drop(state);
                let wakes = || events.as_ref().is_none_or(|all| all.iter().any(|it| processor.wakes_for(it)));
                if !catch_unwind(AssertUnwindSafe(wakes)).unwrap_or(true) {
                    continue;
                }
                if is_live
                    && let Some(all) = events.as_ref()
                    && all.first().is_some_and(|first| first.offset == 1)
                {
                    let event_bytes = all.iter().map(|event| event.payload.json().len() as u64).sum();
                    admission = Admission::New { event_bytes };
                }
                state = self.state.lock();
                if state.partitions.get(&delivery.partition).is_none_or(|now| now.fence.epoch != epoch) {
                    return;
                }
            }
            self.wake(&mut state, delivery.partition, &key, admission);
            self.post(&mut state, index, pace, delivery, wanted_since);
        }
    }

    /// Returns the sequence since which the processor has wanted something in this commit. It is `None` if the
    /// processor wants nothing in it, or if the interests that do are fed from elsewhere.
    fn wanted_since(
        &self,
        partition: &Partition,
        index: usize,
        pace: Pace,
        delivery: &Delivery,
    ) -> Option<Sequence> {
        let (interests, sequence) = (&self.interests[index], delivery.position());
        let shard = self.journal.layout().shard_of(delivery.partition);
        let lanes = partition.lanes.iter().filter(|lane| lane.processor == index);
        let lanes = lanes.filter(|lane| lane.by == Some(pace) && lane.before < sequence);
        let is_recent = interests.activations(shard).all(|activation| activation < sequence);
        let since = Cell::new(None::<Sequence>);
        let note = |number| {
            let own = if is_recent { Sequence::ZERO } else { interests.wanted_since(number, shard) };
            since.set(Some(since.get().map_or(own, |other| other.min(own))));
        };
        let has_no_label = delivery.may_hold(|event_type| {
            for (number, interest) in interests.in_type(event_type) {
                let is_fed = lanes.clone().any(|lane| lane.interests.0.contains(&number));
                if is_fed && interest.selection.contains(delivery) {
                    note(number);
                }
            }
            false
        });
        if has_no_label {
            lanes.flat_map(|lane| &lane.interests.0).copied().for_each(note);
        }
        since.get()
    }

    fn post(&self, state: &mut State, index: usize, pace: Pace, delivery: &Delivery, wanted_since: Sequence) {
        let (key, sequence) = ((index, delivery.stream.clone()), delivery.position());
        let Some(partition) = state.partitions.get(&delivery.partition) else { return };
        let Some(awake) = partition.awake.get(&key) else { return };
        if let Place::Running { stream, .. } = &awake.place {
            stream.take_in(delivery);
        }
        // The actor will meet an unreadable commit itself, and must not pass anything before it.
        let (after, through) = delivery
            .offset_range()
            .map_or((Offset::ZERO, Offset::ZERO), |offsets| (offsets.start().previous(), *offsets.end()));
        let start = if sequence > wanted_since || self.domain.processors[index].reads_all_history() {
            HookStart { offset: Some(after), activation: None }
        } else {
            HookStart { offset: None, activation: Some(wanted_since) }
        };
        let is_backlog = pace == Pace::CatchingUp || partition.opened_at.is_none_or(|head| sequence <= head);
        let is_old = is_backlog || matches!(awake.place, Place::Waiting(_));
        let now = self.journal.host().now();
        let time = delivery.time().unwrap_or(now);
        awake.mailbox.put(Mail { first_sequence: sequence, after, start, through, is_old, time });
        state.lateness.note(now, time);
    }
}
