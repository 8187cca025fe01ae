//! Measures what should not depend on how many conversations are stored, and what each one costs the broker.

use anyhow::{Result, ensure};
use everturn_base::Host;
use everturn_service::BrokerSettings;
use futures::{StreamExt, TryStreamExt, stream};
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    Report, Stack,
    cold::FORGETTING_SECONDS,
    failover,
    load::{self, fresh_name},
    positive,
    samples::Samples,
    stack::{AGENT, BROKER, GATEWAY, is_service},
    usage::megabytes,
};
use crate::client::Page;

const CALLERS: usize = 64;
const WATCHED_SECONDS: u32 = 20;
const PAGE_ITEMS: usize = 50;
const ROUNDS: u32 = 5;

#[derive(clap::Args)]
pub struct Size {
    /// How many conversations are stored, each with one turn; it measures at each count
    #[arg(long, value_delimiter = ',', default_value = "10000,100000", value_parser = positive())]
    conversations: Vec<u32>,
}

pub async fn measure(stack: &mut Stack, size: &Size, report: &mut Report) -> Result<()> {
    ensure!(size.conversations.is_sorted(), "--conversations must rise");
    let mut stored = 0;
    for &count in &size.conversations {
        let (bar, client) = (report.step_of(count - stored, format!("growing to {count}")), &stack.client);
        let converse =
            async |number| load::turn(client, &format!("c{number}"), 0).await.inspect(|()| bar.inc(1));
        stream::iter(stored..count).map(converse).buffer_unordered(CALLERS).try_collect::<()>().await?;
        stored = count;

        report.wait(FORGETTING_SECONDS, "letting the conversations leave memory").await;
        let before = stack.usage()?;
        report.wait(WATCHED_SECONDS, "watching the idle fleet").await;
        let (idle, bytes) = (stack.usage()?, journal_bytes(stack).await?);
        report.step("listing");
        let pages = pages(stack).await?;
        report.step("restarting and killing agents");
        let start_ups = start_ups(stack).await?;
        let restarted = stack.usage()?;
        stack.add_agent().await?;
        let takeovers = failover::kills(stack, ROUNDS).await?;
        stack.drain_oldest_agent().await?;
        report.add(json!({
            "conversations": count,
            "start_up_p50_ms": start_ups.percentile(50),
            "takeover_p50_ms": takeovers.percentile(50),
            "page_p50_ms": pages.percentile(50),
            "services_idle_cpu_percent": idle.percent_since(&before, is_service),
            "broker_idle_cpu_percent": idle.percent_since(&before, |name| name == BROKER),
            "agent_peak_mb": megabytes(idle.of[AGENT].peak_memory),
            "agent_idle_mb": megabytes(idle.of[AGENT].memory),
            "agent_restarted_mb": megabytes(restarted.of[AGENT].memory),
            "gateway_peak_mb": megabytes(idle.of[GATEWAY].peak_memory),
            "gateway_idle_mb": megabytes(idle.of[GATEWAY].memory),
            "broker_peak_mb": megabytes(idle.of[BROKER].peak_memory),
            "broker_idle_mb": megabytes(idle.of[BROKER].memory),
            "stored_bytes_a_conversation": bytes / u64::from(count),
        }));
    }
    Ok(())
}

async fn journal_bytes(stack: &Stack) -> Result<u64> {
    let journal = BrokerSettings::at(stack.broker.url()).open_existing(&Host::system()).await?;
    Ok(journal.log_health().await?.iter().map(|log| log.bytes).sum())
}

/// Times the listing of conversations. Each request reads a new page, so the gateway has none of its conversations in
/// memory.
async fn pages(stack: &Stack) -> Result<Samples> {
    let (mut samples, mut cursor) = (Samples::default(), None);
    for _ in 0..4 * ROUNDS {
        let request = stack.client.request(Method::GET, "conversations").query(&[("limit", PAGE_ITEMS)]);
        let listing = async {
            cursor = stack.client.json::<Page<Value>>(request.query(&[("cursor", &cursor)])).await?.next;
            Ok(())
        };
        samples.time(listing).await?;
    }
    Ok(samples)
}

/// Times how long it takes from starting the only agent worker until a new message has its reply.
async fn start_ups(stack: &mut Stack) -> Result<Samples> {
    let mut samples = Samples::default();
    for _ in 0..ROUNDS {
        stack.drain_oldest_agent().await?;
        stack.spawn_agent()?;
        samples.time(load::turn(&stack.client, &fresh_name(), 0)).await?;
        stack.balanced().await?;
    }
    Ok(samples)
}
