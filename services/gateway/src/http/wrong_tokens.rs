//! Counts and logs the tokens that are refused.

use std::time::Duration;

use everturn_telemetry::{Metric, MetricList};
use metrics::counter;
use parking_lot::Mutex;
use tokio::time::Instant;

/// Anybody can send wrong tokens, so they must not be able to fill the log.
const LOGGED_EVERY: Duration = Duration::from_secs(10);

const REFUSED: &str = "everturn_tokens_refused_total";
const METRICS: &[Metric] =
    &[Metric::counter(REFUSED, "Requests whose token was unknown, revoked or expired")];
everturn_descriptor::submit!(MetricList(METRICS));

#[derive(Default)]
pub(crate) struct WrongTokens(Mutex<Unlogged>);

#[derive(Default)]
struct Unlogged {
    count: u64,
    since: Option<Instant>,
}

impl WrongTokens {
    /// Records one refusal. No part of the token is logged, because it may be a mistyped real one.
    pub fn record(&self) {
        counter!(REFUSED).increment(1);
        let mut unlogged = self.0.lock();
        unlogged.count += 1;
        if unlogged.since.is_none_or(|since| since.elapsed() >= LOGGED_EVERY) {
            let count =
                std::mem::replace(&mut *unlogged, Unlogged { count: 0, since: Some(Instant::now()) }).count;
            drop(unlogged);
            tracing::warn!(count, "refused requests whose token is unknown, revoked or expired");
        }
    }
}

/// Reports the counter as zero, so that the first refusal shows as an increase.
pub(crate) fn declare() {
    counter!(REFUSED).increment(0);
}
