//! Computes every retry delay. The `backoff` crate is unmaintained, so nothing else may name it.

use std::time::Duration;

use backoff::{ExponentialBackoffBuilder, backoff::Backoff as _};

use crate::Host;

/// Delays that double from `first` up to `longest`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    /// The delay after the first failure.
    pub first: Duration,
    /// No delay is longer than this.
    pub longest: Duration,
}

impl Backoff {
    /// These delays suit a broker that is away or electing a leader.
    pub const BROKER: Self = Self { first: Duration::from_millis(5), longest: Duration::from_millis(500) };

    /// Returns the delay after `failures` failures, counted from 1.
    pub fn delay(self, failures: u32) -> Duration {
        // The crate's own jitter would draw on ambient randomness.
        let mut delays = ExponentialBackoffBuilder::new()
            .with_initial_interval(self.first.min(self.longest))
            .with_max_interval(self.longest)
            .with_multiplier(2.0)
            .with_randomization_factor(0.0)
            .with_max_elapsed_time(None)
            .build();
        for _ in 1..failures.min(64) {
            delays.next_backoff();
        }
        delays.current_interval
    }

    /// Returns the delay plus up to a quarter, so that those who failed together do not return together.
    pub fn jittered(self, failures: u32, host: &Host) -> Duration {
        let [share] = host.random();
        let delay = self.delay(failures);
        delay.saturating_add(delay / 1024 * u32::from(share))
    }

    /// Begins a retry loop.
    pub fn start(self) -> Retries {
        Retries { backoff: self, failures: 0 }
    }
}

/// The pauses of one retry loop.
pub struct Retries {
    backoff: Backoff,
    failures: u32,
}

impl Retries {
    /// Counts a failure, and waits for its delay.
    pub async fn pause(&mut self) {
        self.failures = self.failures.saturating_add(1);
        tokio::time::sleep(self.backoff.delay(self.failures)).await;
    }

    /// Returns how many failures there have been.
    pub fn failures(&self) -> u32 {
        self.failures
    }

    /// Starts again from the first delay.
    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_and_stop_at_the_longest() {
        let backoff = Backoff { first: Duration::from_millis(500), longest: Duration::from_secs(3) };
        let delays = [1, 2, 3, 4, u32::MAX].map(|failures| backoff.delay(failures).as_millis());
        assert_eq!(delays, [500, 1000, 2000, 3000, 3000]);
    }
}
