//! This module keeps to a vendor's rate limits across all the conversations of one worker.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

/// Vendors allow bursts, so calls are spaced out only for this long after one was refused.
const THROTTLED_FOR: Duration = Duration::from_secs(60);
const THROTTLED_GAP: Duration = Duration::from_secs(1);
const LONGEST_QUEUEING: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(60 * 60);

/// Hands out slots for calls. Each key names one of the vendor's limits.
#[derive(Default)]
pub struct RateLimiter(Mutex<HashMap<String, Limit>>);

struct Limit {
    next: Instant,
    throttled_until: Instant,
}

impl RateLimiter {
    /// Takes a slot, after which the next one is at least `gap` away. If no slot is free, it returns how long
    /// to wait.
    pub fn try_acquire(&self, key: &str, gap: Duration) -> Result<(), Duration> {
        let (limits, now) = (&mut *self.0.lock(), Instant::now());
        limits.retain(|_, limit| now < limit.next.max(limit.throttled_until));
        let limit = limits.entry(key.to_owned()).or_insert(Limit { next: now, throttled_until: now });
        if now < limit.next {
            return Err(limit.next - now);
        }
        limit.next = now + if now < limit.throttled_until { gap.max(THROTTLED_GAP) } else { gap };
        Ok(())
    }

    /// Waits briefly for a slot. If none will be free soon, it returns how long to wait, so that an attempt can
    /// end and leave the waiting to the runner.
    pub async fn acquire(&self, key: &str) -> Result<(), Duration> {
        let latest = Instant::now() + LONGEST_QUEUEING;
        while let Err(wait) = self.try_acquire(key, Duration::ZERO) {
            if Instant::now() + wait > latest {
                return Err(wait);
            }
            sleep(wait).await;
        }
        Ok(())
    }

    /// Refuses every slot for as long as the vendor has asked, up to an hour.
    pub fn pause(&self, key: &str, pause: Duration) {
        let next = Instant::now() + pause.min(LONGEST_PAUSE);
        self.0.lock().insert(key.to_owned(), Limit { next, throttled_until: next + THROTTLED_FOR });
    }
}
