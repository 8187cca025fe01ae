//! Measures whole turns over HTTP. Its rounds alternate with those of the bare turn, so that both see the same
//! conditions on the disk.

use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use super::{
    Report, Stack,
    bare::Bare,
    load::Load,
    positive,
    samples::{Samples, rounded},
    stack::{AGENT, BENCH, BROKER, GATEWAY},
};

const OTHERS: &str = "other_domains";

#[derive(clap::Args)]
pub struct Size {
    /// How many conversations run side by side; each count is one run
    #[arg(long, value_delimiter = ',', default_value = "1,64", value_parser = positive())]
    conversations: Vec<u32>,
    #[arg(long, default_value_t = 3, value_parser = positive())]
    rounds: u32,
    /// The length of each half of a round
    #[arg(long, default_value_t = 4, value_parser = positive())]
    seconds: u32,
}

#[derive(Default)]
struct Side {
    samples: Samples,
    elapsed: Duration,
}

impl Side {
    async fn finish(&mut self, load: Load) -> Result<()> {
        let (samples, elapsed) = load.finish().await?;
        self.samples.0.extend(samples.0);
        self.elapsed += elapsed;
        Ok(())
    }

    fn rate(&self) -> f64 {
        self.samples.count() as f64 / self.elapsed.as_secs_f64()
    }
}

pub async fn measure(stack: &Stack, size: &Size, report: &mut Report) -> Result<()> {
    let limit = Bare::start(stack.broker.url()).await?;
    for &count in &size.conversations {
        let (mut bare, mut whole) = (Side::default(), Side::default());
        let mut costs = [GATEWAY, AGENT, OTHERS, BROKER, BENCH].map(|name| (name, Duration::ZERO));
        for round in 1..=size.rounds {
            let doing = |side| format!("{count} at once, round {round} of {}, {side}", size.rounds);
            let load = limit.load(count).await?;
            report.wait(size.seconds, doing("the bare broker")).await;
            bare.finish(load).await?;

            let (before, load) = (stack.usage(), Load::start(&stack.client, count));
            report.wait(size.seconds, doing("Everturn")).await;
            whole.finish(load).await?;
            if cfg!(target_os = "linux") {
                let (before, after, named) = (before?, stack.usage()?, costs.map(|(name, _)| name));
                for (group, cost) in &mut costs {
                    let is_in_group =
                        |name: &str| name == *group || (*group == OTHERS && !named.contains(&name));
                    *cost += after.cpu_since(&before, is_in_group);
                }
            }
        }
        let mut row = json!({
            "conversations": count,
            "turns": whole.samples.count(),
            "turns_per_second": whole.rate().round() as u64,
            "bare_turns_per_second": bare.rate().round() as u64,
            "percent_of_bare_rate": (100.0 * whole.rate() / bare.rate()).round() as u64,
            "p50_ms": whole.samples.percentile(50),
            "bare_p50_ms": bare.samples.percentile(50),
            "times_bare_p50": rounded(whole.samples.percentile(50) / bare.samples.percentile(50)),
            "p99_ms": whole.samples.percentile(99),
        });
        for (name, cost) in costs.into_iter().filter(|(_, cost)| !cost.is_zero()) {
            row[format!("{name}_cpu_us_a_turn")] =
                json!(cost.as_micros() as usize / whole.samples.count().max(1));
        }
        report.add(row);
    }
    Ok(())
}
