//! Timings, and how figures are rounded.

use std::time::Duration;

use anyhow::Result;
use tokio::time::Instant;

#[derive(Default)]
pub struct Samples(pub Vec<Duration>);

impl Samples {
    pub async fn time(&mut self, work: impl Future<Output = Result<()>>) -> Result<()> {
        let began = Instant::now();
        work.await?;
        self.0.push(began.elapsed());
        Ok(())
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Returns a percentile of the timings, in milliseconds.
    pub fn percentile(&self, percent: usize) -> f64 {
        let Some(last) = self.count().checked_sub(1) else { return f64::NAN };
        let rank = (self.count() * percent / 100).min(last);
        rounded(self.0.clone().select_nth_unstable(rank).1.as_secs_f64() * 1e3)
    }
}

pub fn rounded(figure: f64) -> f64 {
    (figure * 100.0).round() / 100.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_samples_in_any_order() {
        let samples = Samples((1..=200).rev().map(Duration::from_millis).collect());
        assert_eq!([0, 50, 99, 100].map(|percent| samples.percentile(percent)), [1.0, 101.0, 199.0, 200.0]);
    }
}
