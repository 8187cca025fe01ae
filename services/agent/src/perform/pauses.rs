//! Which models have told which calls to wait.
//!
//! The journal holds only a call's next try, the earliest of its models'. A successor may therefore ask
//! a model once before its time, and is then told again.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

/// A call's key, and a model's place in its list.
type Asked = (String, usize);

#[derive(Default)]
pub(crate) struct Pauses(Mutex<HashMap<Asked, Instant>>);

impl Pauses {
    pub fn note(&self, asked: Asked, pause: Duration) {
        let (mut pauses, now) = (self.0.lock(), Instant::now());
        if pauses.len() == pauses.capacity() {
            pauses.retain(|_, until| *until > now);
        }
        pauses.insert(asked, now + pause.min(everturn_base::limits::TURN_DEADLINE));
    }

    pub fn left(&self, asked: &Asked) -> Option<Duration> {
        self.0.lock().get(asked)?.checked_duration_since(Instant::now()).filter(|left| !left.is_zero())
    }
}
