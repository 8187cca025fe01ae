//! A worker's streams: which are awake, which wait for room, and when the sleeping ones are due.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use everturn_base::{StreamId, Timestamp};
use everturn_fleet::{Cursors, DueBook, DueSlot, Load, Tenant, Waiting};
use everturn_journal::{Delivery, Fence, Journal};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};

use super::{
    WorkerSettings,
    mailbox::{Mail, Mailbox},
    partition::{Awake, Key, Partition, Place},
    seat::Seat,
};
use crate::Domain;

/// A stream that holds its cursor this many commits behind the feed writes a `due` entry instead,
/// which bounds what a successor reads again.
const LONGEST_HOLD: u64 = 2048;
/// With this many streams waiting for room, the feeds pause.
const MOST_WAITING: usize = 100_000;

pub(crate) struct Roster {
    pub(super) journal: Journal,
    pub(super) domain: Domain,
    pub(super) settings: WorkerSettings,
    /// By processor and shard.
    pub(super) activations: Arc<[Vec<u64>]>,
    pub(super) due: DueBook,
    /// By shard: notified when a partition comes or goes.
    pub(super) moves: Vec<Notify>,
    pub(super) attempt_permits: Arc<Semaphore>,
    pub(super) awaiting_permits: AtomicUsize,
    /// Asks one idle actor to give up its seat.
    pub(super) crowded: Notify,
    released: Arc<Notify>,
    timers_changed: Notify,
    admitted: Notify,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    partitions: BTreeMap<u32, Partition>,
    /// By shard.
    feeds: Vec<Feed>,
    lingering: BTreeMap<u32, BTreeMap<Key, Awake>>,
    waiting: VecDeque<(u32, Key)>,
    seated: usize,
    timers: BTreeSet<(Timestamp, u32, Key)>,
}

#[derive(Clone, Copy, Default)]
struct Feed {
    position: u64,
    hurried_at: u64,
}

impl Roster {
    pub(super) fn new(
        journal: Journal,
        domain: Domain,
        settings: WorkerSettings,
        activations: Arc<[Vec<u64>]>,
        released: Arc<Notify>,
    ) -> Arc<Self> {
        let shards = journal.layout().shards as usize;
        Arc::new(Self {
            due: DueBook::new(journal.clone(), &domain.name),
            moves: (0..shards).map(|_| Notify::new()).collect(),
            attempt_permits: Arc::new(Semaphore::new(settings.max_attempts)),
            awaiting_permits: AtomicUsize::new(0),
            crowded: Notify::new(),
            timers_changed: Notify::new(),
            admitted: Notify::new(),
            state: Mutex::new(State { feeds: vec![Feed::default(); shards], ..State::default() }),
            journal,
            domain,
            settings,
            activations,
            released,
        })
    }

    /// Stops every actor and attempt. The cursors stay, for the last heartbeat.
    pub(super) fn abort(&self) {
        let mut state = self.state.lock();
        state.lingering.clear();
        state.waiting.clear();
        for partition in state.partitions.values_mut() {
            partition.opened_at = None;
            partition.awake.values_mut().for_each(|awake| awake.place = Place::Waiting(DueSlot::default()));
        }
    }

    fn in_shard<'a>(
        &self,
        state: &'a mut State,
        shard: u32,
    ) -> impl Iterator<Item = (&'a u32, &'a mut Partition)> + use<'a> {
        let layout = self.journal.layout();
        state.partitions.iter_mut().filter(move |(number, _)| layout.shard_of(**number) == shard)
    }

    /// Taken partitions whose entries are still to be loaded, with their epochs.
    pub(super) fn unopened(&self, shard: u32) -> Vec<(u32, u64)> {
        let mut state = self.state.lock();
        let unopened =
            self.in_shard(&mut state, shard).filter(|(_, partition)| partition.opened_at.is_none());
        unopened.map(|(number, partition)| (*number, partition.fence.epoch.revision)).collect()
    }

    pub(super) fn highest_cursor(&self, shard: u32) -> u64 {
        self.in_shard(&mut self.state.lock(), shard)
            .flat_map(|(_, partition)| partition.fed.clone())
            .max()
            .unwrap_or(0)
    }

    pub(super) fn open(&self, taken: &[(u32, u64)], entries: Vec<(String, StreamId, DueSlot)>, head: u64) {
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
    pub(super) fn restart_feed(&self, shard: u32) -> Option<(Vec<u32>, u64)> {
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

    pub(super) fn deliver(self: &Arc<Self>, shard: u32, delivery: &Delivery) {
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

    pub(super) async fn room_to_wait(&self) {
        loop {
            let admitted = self.admitted.notified();
            if self.state.lock().waiting.len() < MOST_WAITING {
                return;
            }
            admitted.await;
        }
    }

    pub(super) async fn ring_timers(self: Arc<Self>) {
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

    fn put_to_sleep(&self, state: &mut State, number: u32, key: Key, slot: DueSlot) {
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

    fn wake(self: &Arc<Self>, state: &mut State, number: u32, key: &Key) {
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
    fn admit(self: &Arc<Self>, state: &mut State) {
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
    pub(super) fn first_mail(&self, mailbox: &Mailbox) -> Option<Mail> {
        let _delivering = self.state.lock();
        mailbox.collect()
    }

    pub(super) fn is_crowded(&self) -> bool {
        !self.state.lock().waiting.is_empty()
    }

    /// Ends an actor, unless mail has come. Its task is aborted at its next await.
    pub(super) fn vacate(self: &Arc<Self>, seat: &Seat) -> bool {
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

    fn named(&self, cursors: Vec<u64>) -> Cursors {
        self.domain.processors.iter().map(|processor| processor.name().to_owned()).zip(cursors).collect()
    }

    fn shard_index(&self, partition: u32) -> usize {
        self.journal.layout().shard_of(partition) as usize
    }
}

/// The roster as the fleet sees it.
pub(super) struct Tenancy(pub Arc<Roster>);

impl Tenant for Tenancy {
    fn take(&self, number: u32, fence: Fence, cursors: Cursors, deferred: BTreeSet<StreamId>) {
        metrics::counter!("everturn_partitions_taken_total").increment(1);
        let fed = self
            .0
            .domain
            .processors
            .iter()
            .map(|processor| cursors.get(processor.name()).copied().unwrap_or(0));
        self.0.state.lock().partitions.insert(number, Partition::new(fence, fed.collect(), deferred));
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
        let cursors = partition.cursors(state.feeds[self.0.shard_index(number)].position);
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
                state.partitions.get(&number)?.cursors(state.feeds[self.0.shard_index(number)].position),
            ),
        )
    }

    fn load(&self) -> Load {
        let state = self.0.state.lock();
        let load = Load {
            streams: state.seated,
            running: self.0.settings.max_attempts - self.0.attempt_permits.available_permits(),
            queued: state.waiting.len() + self.0.awaiting_permits.load(Ordering::Relaxed),
        };
        metrics::gauge!("everturn_streams_awake").set(load.streams as f64);
        metrics::gauge!("everturn_attempts_running").set(load.running as f64);
        metrics::gauge!("everturn_streams_queued").set(load.queued as f64);
        load
    }
}
