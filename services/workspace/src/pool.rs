//! The sandboxes that one worker has.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use everturn_base::{Signal, StreamId, Timestamp};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::sandbox::Sandbox;

pub(crate) struct Pool {
    slots: Mutex<HashMap<StreamId, Weak<Slot>>>,
    /// One for each sandbox that may be in use. Idle ones take the room that is left.
    permits: Semaphore,
}

/// One conversation's place. Its sandbox ends when nobody holds this.
#[derive(Default)]
pub(crate) struct Slot {
    pub idle: Mutex<Option<Idle>>,
    /// The call whose command is to stop.
    pub interrupted: Signal<u64>,
}

pub(crate) struct Idle {
    pub sandbox: Sandbox,
    /// The offset of its `sandbox/started`.
    pub started: u64,
    pub since: Timestamp,
}

impl Pool {
    pub fn new(sandboxes: usize) -> Self {
        Self { slots: Mutex::default(), permits: Semaphore::new(sandboxes) }
    }

    pub fn slot(&self, conversation: &StreamId) -> Arc<Slot> {
        let mut slots = self.slots.lock();
        slots.retain(|_, slot| slot.strong_count() > 0);
        let slot = slots.get(conversation).and_then(Weak::upgrade).unwrap_or_default();
        slots.insert(conversation.clone(), Arc::downgrade(&slot));
        slot
    }

    pub async fn permit(&self) -> Option<SemaphorePermit<'_>> {
        self.permits.acquire().await.ok()
    }

    /// For the holder of a permit who is about to start a sandbox: ends those idle longest that no longer fit.
    pub fn make_room(&self) {
        let slots: Vec<_> = self.slots.lock().values().filter_map(Weak::upgrade).collect();
        let mut idle: Vec<_> =
            slots.iter().filter_map(|slot| Some((slot.idle.lock().as_ref()?.since, slot))).collect();
        idle.sort_by_key(|(since, _)| std::cmp::Reverse(*since));
        for (_, slot) in idle.into_iter().skip(self.permits.available_permits()) {
            drop(slot.idle.lock().take());
        }
    }
}
