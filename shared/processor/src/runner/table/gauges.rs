//! Computes a worker's gauges. They are read from its memory, and only when somebody asks.

use std::time::Duration;

use everturn_base::Timestamp;
use everturn_fleet::{DueSlot, Load, OpenCount};

use super::StreamTable;
use crate::runner::{
    mailbox::StreamGauges,
    partition::{Awake, Place},
};

/// How long a late delivery shows as lag.
const REMEMBERED: Duration = Duration::from_secs(10);

/// Remembers the longest delay in a recent delivery.
#[derive(Default)]
pub(super) struct Lateness {
    delay: Duration,
    at: Timestamp,
}

impl Lateness {
    pub fn note(&mut self, now: Timestamp, written: Timestamp) {
        let delay = now.since(written);
        if delay >= self.recent(now) {
            *self = Self { delay, at: now };
        }
    }

    fn recent(&self, now: Timestamp) -> Duration {
        if now.since(self.at) < REMEMBERED { self.delay } else { Duration::ZERO }
    }
}

#[derive(Default)]
pub(crate) struct Gauges {
    load: Load,
    lag: Duration,
    open: usize,
    oldest: Duration,
    stopped: usize,
    owned: usize,
}

impl Gauges {
    pub fn publish(&self, domain: &str) {
        for (name, value) in [
            ("everturn_attempts_running", self.load.running as f64),
            ("everturn_attempts_queued", self.load.queued as f64),
            ("everturn_streams_awake", self.load.streams as f64),
            ("everturn_feed_lag_seconds", self.lag.as_secs_f64()),
            ("everturn_open_obligations", self.open as f64),
            ("everturn_oldest_open_obligation_age_seconds", self.oldest.as_secs_f64()),
            ("everturn_stopped_streams", self.stopped as f64),
            ("everturn_partitions_owned", self.owned as f64),
        ] {
            metrics::gauge!(name, "domain" => domain.to_owned()).set(value);
        }
    }
}

impl StreamTable {
    pub(super) fn load(&self) -> Load {
        let state = self.state.lock();
        Load {
            streams: state.room.actors,
            running: self.attempt_permits.held() as usize,
            queued: state.room.queue.waiting()
                + self.attempt_permits.waiting()
                + state.room.queued
                + self.streams_awaiting_memory(),
        }
    }

    /// Returns whether any attempt may be starting, running or not yet recorded.
    pub(in crate::runner) fn has_attempts(&self) -> bool {
        let state = self.state.lock();
        let mut awake =
            state.partitions.values().map(|it| &it.awake).chain(state.finishing.values()).flatten();
        awake.any(|(_, awake)| awake.mailbox.is_busy())
    }

    pub(in crate::runner) fn gauges(&self) -> Gauges {
        let (load, now) = (self.load(), self.journal.host().now());
        let age = |since: Option<Timestamp>| since.map(|since| now.since(since)).unwrap_or_default();
        let state = self.state.lock();
        let partitions = state.partitions.values();
        let awake = partitions.clone().map(|it| &it.awake).chain(state.finishing.values()).flatten();
        let asleep = partitions.flat_map(|it| it.asleep.values()).map(|(_, slot)| stored(slot));

        let (mut open, mut stopped, mut lag) = (OpenCount::default(), 0, state.lateness.recent(now));
        for gauges in awake.map(|(_, awake)| gauges_of(awake)).chain(asleep) {
            open = open.plus(gauges.open);
            stopped += usize::from(gauges.is_stopped);
            lag = lag.max(age(gauges.behind_since));
        }
        Gauges {
            load,
            lag,
            open: open.count,
            oldest: age(open.since),
            stopped,
            owned: state.partitions.len(),
        }
    }
}

fn gauges_of(awake: &Awake) -> StreamGauges {
    let reported = awake.mailbox.gauges();
    match &awake.place {
        Place::Waiting(slot) => StreamGauges { behind_since: reported.behind_since, ..stored(slot) },
        Place::Running { .. } => reported,
    }
}

fn stored(slot: &DueSlot) -> StreamGauges {
    let Some(due) = slot.due() else { return StreamGauges::default() };
    StreamGauges { open: due.open, is_stopped: due.stopped.is_some(), behind_since: None }
}
