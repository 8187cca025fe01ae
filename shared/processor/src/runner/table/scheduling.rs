//! Wakes streams, gives each an actor, and puts them to sleep.

use std::sync::Arc;

use everturn_base::Timestamp;
use everturn_fleet::{DueSlot, Waiting};

use super::{Admission, State, StreamTable};
use crate::runner::{
    ActorContext,
    breakers::Stop,
    footprint::Footprint,
    mailbox::{Mail, Mailbox},
    partition::{Awake, Key, Place},
};

impl StreamTable {
    pub(in crate::runner) async fn run_timers(self: Arc<Self>) {
        loop {
            let next = {
                let (state, now) = (&mut *self.state.lock(), self.journal.host().now());
                while let Some((_, number, key)) = state.timers.first().filter(|(at, ..)| *at <= now).cloned()
                {
                    state.timers.pop_first();
                    self.wake(state, number, &key, Admission::Unasked);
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
        // The entry stays in the broker, for a build that serves this project.
        if !self.domain.serves(key.0, key.1.project()) {
            return;
        }
        let is_unwatched = slot.due().is_some_and(|due| state.is_unwatched(key.1.project(), due));
        let (Some(partition), Some(due)) = (state.partitions.get_mut(&number), slot.due()) else { return };
        let is_lifted = due.stopped.is_some() && Stop::of(Some(due), &self.settings.build).is_none();
        let is_awaited = due.reservation.as_ref().is_some_and(|it| self.interests[key.0].can_take_up(it));
        let is_unoffered = due.waiting == Waiting::Taker && !partition.offers.contains_key(&key);
        let at = if is_lifted || is_awaited || is_unwatched || is_unoffered {
            Timestamp::default()
        } else {
            due.at
        };
        state.timers.insert((at, number, key.clone()));
        partition.asleep.insert(key, (at, slot));
        self.timers_changed.notify_one();
    }

    pub(super) fn wake(self: &Arc<Self>, state: &mut State, number: u32, key: &Key, admission: Admission) {
        let Some(partition) = state.partitions.get_mut(&number).filter(|it| !it.awake.contains_key(key))
        else {
            return;
        };
        let (at, slot) = partition.asleep.remove(key).unwrap_or_default();
        state.timers.remove(&(at, number, key.clone()));
        partition
            .awake
            .insert(key.clone(), Awake { mailbox: Arc::default(), place: Place::Waiting(slot), admission });
        state.room.wait(number, key);
        self.admit(state);
    }

    /// Starts actors for the streams whose turn it is, as far as there is room.
    pub(super) fn admit(self: &Arc<Self>, state: &mut State) {
        while let Some((number, key)) = state.room.queue.pop() {
            // A deferred stream joins the queue again when it is released.
            if let Some(partition) = state.partitions.get_mut(&number)
                && partition.opened_at.is_some()
                && !partition.deferred.contains(&key.1)
                && let Some(awake) = partition.awake.get_mut(&key)
                && let Place::Waiting(slot) = &mut awake.place
                && let Some(memory) = self.memory_for(number, &key, &mut awake.admission)
            {
                let stream = self.journal.stream(&key.1);
                let context = ActorContext {
                    table: self.clone(),
                    partition: number,
                    processor: key.0,
                    stream: stream.clone(),
                    fence: partition.fence.clone(),
                    mailbox: awake.mailbox.clone(),
                    crowded: state.room.enter(key.1.project()),
                    slot: std::mem::take(slot),
                    footprint: Footprint::new(memory),
                    owner_deaths: partition.deaths,
                    has_offers: partition.offers.contains_key(&key),
                };
                let running = self.domain.processors[key.0].step(context);
                let actor = self.journal.host().spawn(self.run_queue.in_turns(key.1.project(), running));
                awake.place = Place::Running { stream, is_queued: false, _actor: actor };
            } else {
                state.room.queue.replace(key.1.project(), 1, 0);
            }
        }
        state.room.ask_for_room();
        self.admitted.notify_waiters();
    }

    /// Returns an actor's first mail. A new actor may run before the delivery that woke it has been put in its
    /// mailbox. The lock waits for that.
    pub(in crate::runner) fn first_mail(&self, mailbox: &Mailbox) -> Option<Mail> {
        let _delivering = self.state.lock();
        mailbox.collect()
    }

    /// Ends an actor, unless mail has come. Its task is aborted at its next await.
    pub(in crate::runner) fn end_actor(self: &Arc<Self>, context: &ActorContext) -> bool {
        let (state, key) = (&mut *self.state.lock(), (context.processor, context.stream.id().clone()));
        let is_ours =
            |awake: Option<&Awake>| awake.is_some_and(|awake| Arc::ptr_eq(&awake.mailbox, &context.mailbox));
        let ended = if let Some(finishing) =
            state.finishing.get_mut(&context.partition).filter(|it| is_ours(it.get(&key)))
        {
            self.released.notify_one();
            finishing.remove(&key)
        } else if let Some(partition) =
            state.partitions.get_mut(&context.partition).filter(|it| is_ours(it.awake.get(&key)))
        {
            if context.mailbox.unpassed().is_some() {
                return false;
            }
            let ended = partition.awake.remove(&key);
            self.put_to_sleep(state, context.partition, key.clone(), context.slot.clone());
            ended
        } else {
            None
        };
        let Some(ended) = ended else { return true };
        state.room.leave(&key, &ended);
        self.admit(state);
        true
    }
}
