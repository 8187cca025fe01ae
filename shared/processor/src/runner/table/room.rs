//! Shares the room for streams in memory between projects.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use everturn_base::FairQueue;
use tokio::sync::Notify;

use super::StreamTable;
use crate::runner::{
    ActorContext,
    partition::{Awake, Key, Place},
};

/// Past this many streams that only wait, further ones count against the worker's limit again.
const MOST_QUEUED: usize = 65_536;

/// The streams that wait for an actor, and the count of those that have one.
pub(super) struct Room {
    /// Each stream comes with its partition.
    pub queue: FairQueue<(u32, Key)>,
    /// This counts all the actors.
    pub actors: usize,
    /// This counts the actors that take up no room, because all their attempts wait for another pool.
    pub queued: usize,
    /// Each of these asks one of a project's idle actors to end.
    crowded: BTreeMap<String, Weak<Notify>>,
}

impl Room {
    pub fn new(streams: usize) -> Self {
        Self {
            queue: FairQueue::with_headroom(streams as u64),
            actors: 0,
            queued: 0,
            crowded: BTreeMap::new(),
        }
    }

    pub fn wait(&mut self, partition: u32, key: &Key) {
        self.queue.push(key.1.project(), 1, (partition, key.clone()));
    }

    /// Counts a new actor, and returns the signal that asks it to end while it is idle.
    pub fn enter(&mut self, project: &str) -> Arc<Notify> {
        self.actors += 1;
        self.crowded.get(project).and_then(Weak::upgrade).unwrap_or_else(|| {
            let signal = Arc::default();
            self.crowded.retain(|_, signal| signal.strong_count() > 0);
            self.crowded.insert(project.to_owned(), Arc::downgrade(&signal));
            signal
        })
    }

    /// Gives back the room of a stream that is no longer awake, if it had any.
    pub fn leave(&mut self, key: &Key, awake: &Awake) {
        if let Place::Running { is_queued, .. } = awake.place {
            self.actors -= 1;
            self.queued -= usize::from(is_queued);
            self.queue.replace(key.1.project(), u64::from(!is_queued), 0);
        }
    }

    /// Asks idle actors to end, but not for a project that has more streams in memory than their own.
    pub fn ask_for_room(&self) {
        let Some(least) = self.queue.held_by_next() else { return };
        let larger = self.crowded.iter().filter(|(project, _)| self.queue.held_by(project) >= least);
        for signal in larger.filter_map(|(_, signal)| signal.upgrade()) {
            signal.notify_one();
        }
    }
}

impl StreamTable {
    /// Returns whether a project's idle actors should end, so that waiting streams can have their room.
    pub(in crate::runner) fn is_crowded(&self, project: &str) -> bool {
        let queue = &self.state.lock().room.queue;
        queue.held_by_next().is_some_and(|least| queue.held_by(project) >= least)
    }

    /// Notes whether all of an actor's attempts wait for another pool. While they do, it takes up no room, so that a
    /// backlog for one provider keeps out no stream that needs another.
    pub(in crate::runner) fn set_queued(self: &Arc<Self>, context: &ActorContext, wanted: bool) {
        let (state, key) = (&mut *self.state.lock(), (context.processor, context.stream.id().clone()));
        let awake = state.partitions.get_mut(&context.partition).and_then(|it| it.awake.get_mut(&key));
        if let Some(Awake { mailbox, place: Place::Running { is_queued, .. }, .. }) = awake
            && Arc::ptr_eq(mailbox, &context.mailbox)
            && *is_queued != wanted
            && !(wanted && state.room.queued >= MOST_QUEUED)
        {
            *is_queued = wanted;
            state.room.queued = if wanted { state.room.queued + 1 } else { state.room.queued - 1 };
            state.room.queue.replace(key.1.project(), u64::from(wanted), u64::from(!wanted));
            self.admit(state);
        }
    }
}
