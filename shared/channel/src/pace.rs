//! Keeping to a vendor's rate limits, across all the threads that this worker has.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

/// Vendors allow bursts, so calls are spaced only for a while after one was refused.
const CAREFUL_FOR: Duration = Duration::from_secs(60);
const CAREFUL_GAP: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60 * 60);

#[derive(Default)]
pub struct Pace(Mutex<HashMap<String, Limit>>);

struct Limit {
    next: Instant,
    careful_until: Instant,
}

impl Pace {
    /// Takes the turn, after which the next is `gap` away at least. Otherwise it says how long to wait.
    pub fn take(&self, key: &str, gap: Duration) -> Result<(), Duration> {
        let (limits, now) = (&mut *self.0.lock(), Instant::now());
        limits.retain(|_, limit| now < limit.next.max(limit.careful_until));
        let limit = limits.entry(key.to_owned()).or_insert(Limit { next: now, careful_until: now });
        if now < limit.next {
            return Err(limit.next - now);
        }
        limit.next = now + if now < limit.careful_until { gap.max(CAREFUL_GAP) } else { gap };
        Ok(())
    }

    pub fn pause(&self, key: &str, pause: Duration) {
        let next = Instant::now() + pause.min(LONGEST_PAUSE);
        self.0.lock().insert(key.to_owned(), Limit { next, careful_until: next + CAREFUL_FOR });
    }
}
