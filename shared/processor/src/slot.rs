//! An attempt's place among those that its worker runs at once, which it gives up while it waits for something else.

use std::sync::Arc;

use everturn_base::{Permit, Resident};
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Notify;

/// What an attempt needs to start.
pub(crate) struct AttemptPermit {
    slot: Permit,
    /// This is `None` for a stream's only attempt, which is counted with the stream.
    _memory: Option<Resident>,
}

impl AttemptPermit {
    pub fn new(slot: Permit, mut memory: Option<Resident>) -> Self {
        if let Some(memory) = &mut memory {
            memory.end_reservation();
        }
        Self { slot, _memory: memory }
    }
}

/// The attempt and its actor share this.
#[derive(Clone)]
pub(crate) struct Slot {
    state: Arc<Mutex<State>>,
    /// This tells the actor that the attempt has begun or ceased to wait.
    changed: Arc<Notify>,
}

struct State {
    /// This is `None` once the runner is done with the attempt.
    permit: Option<AttemptPermit>,
    waits: u32,
}

struct Waiting<'a>(&'a Slot);

impl Slot {
    pub fn new(permit: AttemptPermit, changed: Arc<Notify>) -> Self {
        Self { state: Arc::new(Mutex::new(State { permit: Some(permit), waits: 0 })), changed }
    }

    /// Runs `wait` without the slot. It takes the slot back even if the worker is full by then, because what it has
    /// waited for would otherwise lie idle, and be kept from other projects.
    pub async fn release_during<T>(&self, wait: impl Future<Output = T>) -> T {
        let mut wait = std::pin::pin!(wait);
        if let Some(output) = wait.as_mut().now_or_never() {
            return output;
        }
        self.count_waits(1);
        let waiting = Waiting(self);
        let output = wait.await;
        drop(waiting);
        if self.state.lock().permit.is_none() {
            // The runner has recorded that the attempt did nothing, and is about to drop it.
            std::future::pending::<()>().await;
        }
        output
    }

    pub fn is_waiting(&self) -> bool {
        self.state.lock().waits > 0
    }

    /// Makes sure that an attempt which is waiting never goes on. Returns false if it is not waiting.
    pub fn revoke_if_waiting(&self) -> bool {
        let state = &mut *self.state.lock();
        state.permit.take_if(|_| state.waits > 0).is_some()
    }

    pub fn revoke(&self) {
        self.state.lock().permit = None;
    }

    fn count_waits(&self, change: i32) {
        let state = &mut *self.state.lock();
        state.waits = state.waits.saturating_add_signed(change);
        if let Some(permit) = &mut state.permit {
            permit.slot.resize(u64::from(state.waits == 0));
            self.changed.notify_one();
        }
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.count_waits(-1);
    }
}

/// The actor's side of a [`Slot`], which frees the slot at once when it is dropped.
pub(crate) struct HeldSlot(pub Slot);

impl Drop for HeldSlot {
    fn drop(&mut self) {
        self.0.revoke();
    }
}
