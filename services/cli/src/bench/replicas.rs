//! Measures whether throughput grows with the number of agent workers, when each may make only a limited number of
//! calls at once to a model that takes a second.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;
use tokio::time::Instant;

use super::{Report, Stack, load::Load, positive};

/// How many conversations run for each model call that may be under way, so that a little work is always waiting.
const DEMAND: f64 = 1.5;

#[derive(clap::Args)]
pub struct Size {
    /// How many agents run; each count is one run
    #[arg(long, value_delimiter = ',', default_value = "1,2,4", value_parser = positive())]
    agents: Vec<u32>,
    /// The calls that each may make at once
    #[arg(long, default_value_t = 64, value_parser = positive())]
    concurrency: u32,
    /// The length of each run
    #[arg(long, default_value_t = 20, value_parser = positive())]
    seconds: u32,
}

pub async fn measure(stack: &mut Stack, size: &Size, report: &mut Report) -> Result<()> {
    ensure!(size.agents.is_sorted(), "--agents must rise");
    stack.model.tally().delay = Duration::from_secs(1);
    stack.max_attempts = Some(size.concurrency);
    stack.drain_oldest_agent().await?;
    let mut first_rate_an_agent = None;
    for &agents in &size.agents {
        while stack.agents() < agents as usize {
            stack.add_agent().await?;
        }
        let conversations = (f64::from(agents) * f64::from(size.concurrency) * DEMAND) as u32;
        let load = Load::start(&stack.client, conversations);
        // The calls begin in waves a second apart, so the count begins and ends between two.
        tokio::time::sleep(Duration::from_millis(1750)).await;
        let (began, before) = (Instant::now(), load.turns());
        report.wait(size.seconds, format!("{agents} agents, {conversations} conversations")).await;
        let rate = (load.turns() - before) as f64 / began.elapsed().as_secs_f64();
        load.finish().await?;
        let linear = f64::from(agents) * *first_rate_an_agent.get_or_insert(rate / f64::from(agents));
        report.add(json!({
            "agents": agents,
            "conversations": conversations,
            "turns_per_second": rate.round() as u64,
            "percent_of_linear": (100.0 * rate / linear).round() as u64,
        }));
    }
    Ok(())
}
