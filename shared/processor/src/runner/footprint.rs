//! Counts the memory that an actor takes against its worker's budget.

use std::io;

use everturn_base::{Resident, StoredEvent};
use serde::Serialize;

/// What an actor takes apart from its state, and what each of its attempts takes with its connection.
const ACTOR_BYTES: u64 = 12 * 1024;
pub(super) const ATTEMPT_BYTES: u64 = 48 * 1024;
/// A state is copied when it is saved, so its JSON counts twice.
const STATE_COPIES: u64 = 2;
/// A state is not measured for fewer bytes of new events than this.
const LEAST_UNMEASURED: u64 = 64 * 1024;

/// Returns how much to reserve for a stream that has only the events which woke it.
pub(super) fn new_stream_bytes(event_bytes: u64) -> u64 {
    ACTOR_BYTES + event_bytes * STATE_COPIES + ATTEMPT_BYTES
}

/// Estimates a state's size as its JSON when it was last measured, and all the events that were folded since. It is
/// measured again when that estimate has doubled, so the cost for each event is constant.
pub(super) struct Footprint {
    memory: Resident,
    measured: u64,
    unmeasured: u64,
}

impl Footprint {
    pub fn new(memory: Resident) -> Self {
        Self { memory, measured: 0, unmeasured: 0 }
    }

    pub fn add(&mut self, event: &StoredEvent) {
        self.unmeasured += event.payload.json().len() as u64;
    }

    pub fn measure(&mut self, fold: &impl Serialize) {
        let mut counter = Counter(0);
        let _counted_so_far = serde_json::to_writer(&mut counter, fold);
        (self.measured, self.unmeasured) = (counter.0, 0);
    }

    /// Brings the count up to date. The first call ends the reservation for loading. It counts one attempt, since any
    /// further ones have memory of their own.
    pub fn update(&mut self, fold: Option<&impl Serialize>, has_attempt: bool) {
        if let Some(fold) = fold.filter(|_| self.unmeasured > self.measured.max(LEAST_UNMEASURED)) {
            self.measure(fold);
        }
        let state = (self.measured + self.unmeasured) * STATE_COPIES;
        self.memory.resize(ACTOR_BYTES + state + u64::from(has_attempt) * ATTEMPT_BYTES);
    }
}

struct Counter(u64);

impl io::Write for Counter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
