//! Remembers the pause that each model has asked of each call.
//!
//! The journal holds only the time of a call's next attempt, which is the earliest that any of its models
//! allows. After a takeover, a model may therefore be asked once too early, and then asks for the pause
//! again.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

/// A call's key, and a model's place in its list.
type Asked = (String, usize);

#[derive(Default)]
pub(crate) struct RetryPauses(Mutex<HashMap<Asked, Instant>>);

impl RetryPauses {
    pub fn note(&self, asked: Asked, pause: Duration) {
        let (mut pauses, now) = (self.0.lock(), Instant::now());
        if pauses.len() == pauses.capacity() {
            pauses.retain(|_, until| *until > now);
        }
        pauses.insert(asked, now + pause.min(everturn_contracts::limits::TURN_DEADLINE));
    }

    pub fn left(&self, asked: &Asked) -> Option<Duration> {
        self.0.lock().get(asked)?.checked_duration_since(Instant::now()).filter(|left| !left.is_zero())
    }
}
