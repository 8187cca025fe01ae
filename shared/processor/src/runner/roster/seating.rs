//! Waking streams, giving them an actor, and putting them to sleep.

use std::sync::Arc;

use everturn_base::Timestamp;
use everturn_fleet::{DueSlot, Waiting};

use super::{Roster, State};
use crate::runner::{
    Seat,
    mailbox::{Mail, Mailbox},
    partition::{Awake, Key, Place},
};

impl Roster {
    pub(in crate::runner) async fn ring_timers(self: Arc<Self>) {
        loop {
            let next = {
                let (state, now) = (&mut *self.state.lock(), self.journal.host().now());
                while let Some((_, number, key)) = state.timers.first().filter(|(at, ..)| *at <= now).cloned()
                {
                    state.timers.pop_first();
                    self.wake(state, number, &key);
                }
                state.timers.first().map(|(at, ..)| *at)
            };
            tokio::select! {
                biased;
                () = self.timers_changed.notified() => {}
                () = self.journal.host().sleep_until(next.unwrap_or_default()), if next.is_some() => {}
            }
        }
    }

    pub(super) fn put_to_sleep(&self, state: &mut State, number: u32, key: Key, slot: DueSlot) {
        let (Some(partition), Some(due)) = (state.partitions.get_mut(&number), slot.due()) else { return };
        let failed_on_another_build =
            due.stopped.as_ref().is_some_and(|stopped| stopped.build != self.settings.build);
        let at = if failed_on_another_build && due.waiting != Waiting::Resume {
            Timestamp::default()
        } else {
            due.at
        };
        state.timers.insert((at, number, key.clone()));
        partition.asleep.insert(key, (at, slot));
        self.timers_changed.notify_one();
    }

    pub(super) fn wake(self: &Arc<Self>, state: &mut State, number: u32, key: &Key) {
        let Some(partition) = state.partitions.get_mut(&number).filter(|it| !it.awake.contains_key(key))
        else {
            return;
        };
        let (at, slot) = partition.asleep.remove(key).unwrap_or_default();
        state.timers.remove(&(at, number, key.clone()));
        partition.awake.insert(key.clone(), Awake { mailbox: Arc::default(), place: Place::Waiting(slot) });
        state.waiting.push_back((number, key.clone()));
        self.admit(state);
    }

    /// Gives free seats to those that have waited longest.
    pub(super) fn admit(self: &Arc<Self>, state: &mut State) {
        while state.seated < self.settings.max_streams
            && let Some((number, key)) = state.waiting.pop_front()
        {
            // A deferred stream joins the queue again when it is released.
            if let Some(partition) = state.partitions.get_mut(&number)
                && partition.opened_at.is_some()
                && !partition.deferred.contains(&key.1)
                && let Some(awake) = partition.awake.get_mut(&key)
                && let Place::Waiting(slot) = &mut awake.place
            {
                let stream = self.journal.stream(&key.1);
                let seat = Seat {
                    roster: self.clone(),
                    partition: number,
                    processor: key.0,
                    stream: stream.clone(),
                    fence: partition.fence.clone(),
                    mailbox: awake.mailbox.clone(),
                    slot: std::mem::take(slot),
                };
                let actor = self.journal.host().spawn(self.domain.processors[key.0].tend(seat));
                awake.place = Place::Seated { stream, _actor: actor };
                state.seated += 1;
            }
        }
        if !state.waiting.is_empty() {
            self.crowded.notify_one();
        }
        self.admitted.notify_waiters();
    }

    /// A new actor may run before the delivery that woke it has been put in its mailbox. The lock waits for that.
    pub(in crate::runner) fn first_mail(&self, mailbox: &Mailbox) -> Option<Mail> {
        let _delivering = self.state.lock();
        mailbox.collect()
    }

    pub(in crate::runner) fn is_crowded(&self) -> bool {
        !self.state.lock().waiting.is_empty()
    }

    /// Ends an actor, unless mail has come. Its task is aborted at its next await.
    pub(in crate::runner) fn vacate(self: &Arc<Self>, seat: &Seat) -> bool {
        let (state, key) = (&mut *self.state.lock(), (seat.processor, seat.stream.id().clone()));
        let is_ours =
            |awake: Option<&Awake>| awake.is_some_and(|awake| Arc::ptr_eq(&awake.mailbox, &seat.mailbox));
        if let Some(lingering) = state.lingering.get_mut(&seat.partition).filter(|it| is_ours(it.get(&key))) {
            lingering.remove(&key);
            self.released.notify_one();
        } else if let Some(partition) =
            state.partitions.get_mut(&seat.partition).filter(|it| is_ours(it.awake.get(&key)))
        {
            if seat.mailbox.unpassed().is_some() {
                return false;
            }
            partition.awake.remove(&key);
            self.put_to_sleep(state, seat.partition, key, seat.slot.clone());
        } else {
            return true;
        }
        state.seated -= 1;
        self.admit(state);
        true
    }
}
