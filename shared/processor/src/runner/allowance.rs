//! Limits how many events a processor may append to a stream with no input, so that it cannot run away.

use everturn_base::{Author, EventSet, StoredEvent, limits};
use tokio::time::Instant;

use super::actor::Halt;
use crate::Processor;

/// Past this many requests and settlements with no event from outside, processors are only keeping one another
/// busy. It is above what the longest legitimate piece of work can hold.
const MOST_HANDED_ON: usize = 1_000_000;

/// Counts how many more events a processor may append. Time and input refill it.
pub(super) struct Allowance {
    events: f64,
    burst: f64,
    at: Instant,
    /// How many events of other processors have counted as input since the last one from outside.
    handed_on: usize,
}

impl Allowance {
    pub fn new(burst: u32) -> Self {
        Self { events: burst.into(), burst: burst.into(), at: Instant::now(), handed_on: 0 }
    }

    /// Refills the allowance if the event is input for `P`.
    pub fn credit<P: Processor>(&mut self, event: &StoredEvent) {
        match &event.author {
            Author::Processor(name) => {
                if name == P::NAME || self.handed_on == MOST_HANDED_ON || !is_others_work::<P>(event) {
                    return;
                }
                self.handed_on += 1;
            }
            _ => self.handed_on = 0,
        }
        self.events = (self.events + f64::from(limits::RUNAWAY_REFILL)).max(self.burst);
    }

    pub fn check(&mut self, events: usize) -> Result<(), Halt> {
        let refill = std::mem::replace(&mut self.at, Instant::now()).elapsed().as_secs_f64()
            * f64::from(limits::RUNAWAY_REFILL);
        self.events = self.events.max((self.events + refill).min(self.burst));
        if self.events < events as f64 { Err(Halt::Runaway) } else { Ok(()) }
    }

    pub fn spend(&mut self, events: usize) {
        self.events -= events as f64;
    }

    /// Caps the allowance once nothing is owed, so that what past input earned is not saved up for a later
    /// runaway.
    pub fn rest(&mut self) {
        self.events = self.events.min(self.burst);
    }
}

/// Returns whether an event requests or settles another processor's work. Whoever requests work pays for it, so a
/// processor that only follows that work need not pay again. The settlement of a request that `P` could have made
/// earns it nothing, or it could ask and be answered for ever.
fn is_others_work<P: Processor>(event: &StoredEvent) -> bool {
    match event.event_type.strip_suffix("-settled") {
        Some(name) => !P::Emits::contains(&format!("{name}-requested")),
        None => event.event_type.ends_with("-requested"),
    }
}
