//! The sandboxes that one worker has.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use everturn_sdk::{FairPool, Permit, Signal, StreamId, Timestamp};
use parking_lot::Mutex;

use crate::sandbox::Sandbox;

pub(crate) struct Pool {
    slots: Mutex<HashMap<StreamId, Weak<Slot>>>,
    /// Holds one permit for each sandbox that may be in use. Idle sandboxes are kept only while permits are free.
    permits: FairPool,
}

/// Holds one conversation's sandbox between commands. The sandbox ends when the last reference to the slot is dropped.
#[derive(Default)]
pub(crate) struct Slot {
    pub idle: Mutex<Option<IdleSandbox>>,
    /// The call whose command is to stop.
    pub interrupted: Signal<u64>,
}

pub(crate) struct IdleSandbox {
    pub sandbox: Sandbox,
    /// The offset of the `sandbox/started` event that recorded this sandbox.
    pub started: u64,
    pub since: Timestamp,
}

impl Pool {
    pub fn new(sandboxes: usize) -> Self {
        Self { slots: Mutex::default(), permits: FairPool::with_headroom(sandboxes as u64) }
    }

    pub fn slot(&self, conversation: &StreamId) -> Arc<Slot> {
        let mut slots = self.slots.lock();
        slots.retain(|_, slot| slot.strong_count() > 0);
        let slot = slots.get(conversation).and_then(Weak::upgrade).unwrap_or_default();
        slots.insert(conversation.clone(), Arc::downgrade(&slot));
        slot
    }

    pub async fn permit(&self, project: &str) -> Permit {
        self.permits.acquire(project, 1).await
    }

    /// Ends the idle sandboxes that no longer fit. They are taken from the projects that have the most, and there
    /// they are those that have been idle longest. Call it with a permit, before starting one.
    pub fn make_room(&self) {
        let slots: Vec<_> =
            self.slots.lock().iter().filter_map(|(id, slot)| Some((id.clone(), slot.upgrade()?))).collect();
        let mut idle: Vec<_> = slots
            .iter()
            .filter_map(|(id, slot)| Some((slot.idle.lock().as_ref()?.since, id.project(), slot)))
            .collect();
        idle.sort_by_key(|(since, ..)| std::cmp::Reverse(*since));
        let (mut counts, mut ranked) = (HashMap::new(), Vec::new());
        for (_, project, slot) in idle {
            let count = counts.entry(project).or_insert_with(|| self.permits.held_by(project));
            *count += 1;
            ranked.push((*count, slot));
        }
        ranked.sort_by_key(|(count, _)| *count);
        let free = self.permits.capacity().saturating_sub(self.permits.held());
        for (_, slot) in ranked.into_iter().skip(free as usize) {
            drop(slot.idle.lock().take());
        }
    }
}
