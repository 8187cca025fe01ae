//! Measures what waiting schedules cost the scheduler, and how late it fires others while they wait.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use everturn_base::{Host, Timestamp};
use everturn_contracts::turns::Turn;
use futures::{StreamExt, TryStreamExt, stream};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{Report, Stack, positive, samples::Samples, usage::megabytes};
use crate::client::Client;

const SCHEDULER: &str = "scheduler";
const CALLERS: usize = 32;
/// This wait is longer than a schedule, or anything that it has read, stays in the scheduler's memory.
const SETTLING: Duration = Duration::from_secs(5);
const WATCHED_SECONDS: u32 = 10;
const PATIENCE: Duration = Duration::from_secs(600);
/// This many probe schedules are enough to put some in every shard.
const PROBES: u32 = 32;

#[derive(clap::Args)]
pub struct Size {
    /// Schedules that wait throughout
    #[arg(long, default_value_t = 100_000)]
    waiting: u32,
    /// Further schedules that come due, each starting a turn
    #[arg(long, default_value_t = 2000, value_parser = positive())]
    firings: u32,
    /// How many of those come due each second
    #[arg(long, default_value_t = 100, value_parser = positive())]
    rate: u32,
}

pub async fn measure(stack: &mut Stack, size: &Size, report: &mut Report) -> Result<()> {
    let client = &stack.client.clone();
    caught_up(client, "empty").await?;
    idle("none waiting", stack, report).await?;

    // The waiting schedules are due on the last day of a month that is far away, whenever this runs.
    let month = (Host::system().now().to_string()[5..7].parse::<u32>()? + 5) % 12 + 1;
    let cron =
        |number| json!({"cron": format!("{} 9 L {month} *", number % 60), "timezone": "Europe/Berlin"});
    report.step(format!("declaring {} schedules", size.waiting));
    let began = Instant::now();
    declare(client, "waiting", size.waiting, cron).await?;
    let pace = began.elapsed() / size.waiting.max(CALLERS as u32);
    caught_up(client, "declared").await?;
    idle(&format!("{} waiting", size.waiting), stack, report).await?;

    report.step(format!("firing {}", size.firings));
    // The first firing is late enough that each schedule has left memory before it is due.
    let first = Host::system().now() + 2 * pace * size.firings + SETTLING;
    let due = |number| first + Duration::from_secs(1) * number / size.rate;
    declare(client, "firing", size.firings, |number| json!({"at": due(number)})).await?;
    ensure!(Host::system().now() < first, "declaring the firings took too long");
    Host::system().sleep_until(due(size.firings) + SETTLING).await;
    let sent = sent_at(client, "firing", size.firings).await?;
    let lateness = Samples((0..).zip(sent).map(|(number, sent)| sent.since(due(number))).collect());
    report.add(json!({
        "phase": "firing",
        "firings": lateness.count(),
        "late_p50_ms": lateness.percentile(50),
        "late_p99_ms": lateness.percentile(99),
        "peak_memory_mb": megabytes(stack.usage()?.of[SCHEDULER].peak_memory),
    }));

    report.step("killing the scheduler");
    stack.restart(SCHEDULER).await?;
    let began = Instant::now();
    caught_up(client, "restarted").await?;
    report.add(json!({"phase": "kill -9", "firing_again_after_ms": began.elapsed().as_millis() as u64}));
    idle("restarted", stack, report).await
}

/// Declares `count` schedules. Each sends to a conversation with the same name as itself.
async fn declare(client: &Client, prefix: &str, count: u32, when: impl Fn(u32) -> Value) -> Result<()> {
    let put = async |number| {
        let (name, mut schedule) = (format!("{prefix}-{number}"), when(number));
        (schedule["conversation"], schedule["text"]) = (json!(name), json!(format!("{name:.<200}")));
        client
            .persist(|| client.request(Method::PUT, &format!("schedules/{name}")).json(&schedule))
            .await
            .map(drop)
    };
    stream::iter(0..count).map(put).buffer_unordered(CALLERS).try_collect().await
}

/// Returns when each schedule's message was appended.
async fn sent_at(client: &Client, prefix: &str, count: u32) -> Result<Vec<Timestamp>> {
    let get = async |path: String| client.persist(|| client.request(Method::GET, &path)).await;
    let sent = async |number| loop {
        let history: Value = get(format!("schedules/{prefix}-{number}/history")).await?.json().await?;
        if let Some(turn) = history["items"][0]["turn"].as_str() {
            let turn: Turn =
                get(format!("conversations/{prefix}-{number}/turns/{turn}")).await?.json().await?;
            return Ok(turn.created_at);
        }
        sleep(Duration::from_millis(200)).await;
    };
    let all = stream::iter(0..count).map(sent).buffered(CALLERS).try_collect();
    tokio::time::timeout(PATIENCE, all).await.context("a schedule did not fire")?
}

/// Returns once the scheduler has fired what was declared after everything else.
async fn caught_up(client: &Client, prefix: &str) -> Result<()> {
    declare(client, prefix, PROBES, |_| json!({"at": Timestamp::default()})).await?;
    sent_at(client, prefix, PROBES).await.map(drop)
}

async fn idle(phase: &str, stack: &Stack, report: &mut Report) -> Result<()> {
    sleep(SETTLING).await;
    let before = stack.usage()?;
    report.wait(WATCHED_SECONDS, format!("watching the idle scheduler: {phase}")).await;
    let after = stack.usage()?;
    report.add(json!({
        "phase": phase,
        "idle_cpu_percent": after.percent_since(&before, |name| name == SCHEDULER),
        "memory_mb": megabytes(after.of[SCHEDULER].memory),
        "peak_memory_mb": megabytes(after.of[SCHEDULER].peak_memory),
    }));
    Ok(())
}
