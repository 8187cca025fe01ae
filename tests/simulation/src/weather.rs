//! Seeded faults between a process and the broker.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use everturn_base::{Host, Timestamp};
use everturn_broker::{Connection, Error, Write};
use everturn_testkit::{Fate, Interference};
use futures::future::BoxFuture;

pub struct Weather {
    dice: Host,
    /// In percent of requests.
    storm: AtomicU32,
}

impl Weather {
    pub fn new(seed: u64) -> Arc<Self> {
        Arc::new(Self { dice: Host::simulated(seed, Timestamp::default()), storm: AtomicU32::new(0) })
    }

    pub fn set_storm(&self, percent: u32) {
        self.storm.store(percent, Ordering::Relaxed);
    }

    pub fn below(&self, end: u64) -> u64 {
        u64::from_le_bytes(self.dice.random()) % end
    }

    pub fn millis(&self, end: u64) -> Duration {
        Duration::from_millis(self.below(end))
    }

    fn strikes(&self) -> bool {
        self.below(100) < self.storm.load(Ordering::Relaxed).into()
    }
}

impl Interference for Weather {
    fn write(&self, _: &Write) -> Fate {
        if !self.strikes() {
            return Fate::Slow(self.millis(3), self.millis(3));
        }
        let time_out = Duration::from_secs(2);
        match self.below(6) {
            0 => Fate::Refused(Error::Unavailable("wrong last sequence (10164)".to_owned())),
            1 => Fate::Unconfirmed { time_out, lands_after: None },
            2 => Fate::Unconfirmed { time_out, lands_after: Some(Duration::ZERO) },
            3 => Fate::Unconfirmed { time_out, lands_after: Some(self.millis(8000)) },
            4 => Fate::Slow(self.millis(1900), Duration::ZERO),
            _ => Fate::Slow(Duration::ZERO, self.millis(1900)),
        }
    }

    fn is_read_stale(&self) -> bool {
        self.strikes()
    }

    fn loses_broadcast(&self) -> bool {
        self.strikes()
    }

    /// In a storm the broker often says this of processes that are alive and connected.
    fn has_hung_up(&self, _: &Connection) -> bool {
        self.storm.load(Ordering::Relaxed) > 0 && self.below(2) == 0
    }

    fn has_replicas(&self) -> bool {
        true
    }

    /// A lost feed is made anew from its own position, so to its reader it is a long silence.
    fn delay(&self, _: &str, is_feed: bool) -> BoxFuture<'static, ()> {
        let longest = match (self.strikes() && self.below(4) == 0, is_feed) {
            (true, true) => 4000,
            (true, false) => 500,
            (false, _) => 2,
        };
        let delay = self.millis(longest);
        Box::pin(async move {
            if !delay.is_zero() {
                tokio::time::sleep(delay).await;
            }
        })
    }
}
