//! Times `everturn restore`: beside its broker, far from it, and into other numbers of shards.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result};
use everturn::local_broker::{LocalBroker, locate};
use everturn_base::{Author, Host, Payload, StreamId};
use everturn_journal::{Append, Journal, NewEvent};
use everturn_service::BrokerSettings;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use super::{Programs, Report, latency::Delayed, positive, samples::rounded, stack::time_command};

/// A conversation of ten turns has about this many commits, of about this size.
pub const COMMITS_A_STREAM: u32 = 30;
const PAYLOAD_BYTES: usize = 500;
pub const WRITERS: usize = 64;

#[derive(clap::Args)]
pub struct Size {
    /// The sizes of the backups, from the smallest
    #[arg(long, value_delimiter = ',', default_value = "15000,150000", value_parser = positive())]
    commits: Vec<u32>,
    /// The round trip to a distant broker
    #[arg(long, default_value_t = 30)]
    latency_ms: u16,
}

pub async fn measure(programs: &Programs, size: &Size, report: &mut Report) -> Result<()> {
    let binary = locate(programs.nats_server.as_deref()).await?;
    let folder = tempfile::Builder::new().prefix("everturn-bench-").tempdir()?;
    let source = LocalBroker::start(&binary, folder.path()).await?;
    let journal = BrokerSettings::at(source.url()).open(&Host::system()).await?;
    let mut streams = 0;
    for commits in &size.commits {
        report.step(format!("writing {commits} commits"));
        let new = streams..commits.div_ceil(COMMITS_A_STREAM).max(streams);
        streams = new.end;
        stream::iter(new)
            .map(|number| fill(&journal, number))
            .buffer_unordered(WRITERS)
            .try_collect::<()>()
            .await?;
        let path = folder.path().join(format!("{commits}.backup"));
        let file = path.to_str().context("the temporary folder's name is not UTF-8")?;
        time_command(source.url(), &["backup", file], &[]).await?;

        // The backup has four shards. Sixteen split them, and three merge them.
        for (latency_ms, shards) in [(0, 4), (size.latency_ms, 4), (0, 16), (0, 3)] {
            report.step(format!("restoring {commits} commits into {shards} shards across {latency_ms} ms"));
            let seconds = restore(&binary, file, latency_ms, shards).await?.as_secs_f64();
            report.add(json!({
                "commits": streams * COMMITS_A_STREAM,
                "latency_ms": latency_ms,
                "shards": shards,
                "seconds": rounded(seconds),
                "commits_a_second": (f64::from(streams * COMMITS_A_STREAM) / seconds) as u64,
            }));
        }
    }
    source.stop().await;
    Ok(())
}

pub async fn fill(journal: &Journal, number: u32) -> Result<()> {
    let stream =
        journal.stream(&StreamId::parse(everturn_contracts::DEFAULT, &format!("app/bench/{number}"))?);
    let payload = Payload::new(&json!({"text": ".".repeat(PAYLOAD_BYTES)}))?;
    for key in 0..COMMITS_A_STREAM {
        let (event_type, key) = ("bench/filled".to_owned(), Some(key.to_string()));
        let event =
            NewEvent { event_type, payload: payload.clone(), key, author: Author::Client, chain: Vec::new() };
        let _committed = stream.append(Append::of([event])).await?;
    }
    Ok(())
}

async fn restore(binary: &Path, file: &str, latency_ms: u16, shards: u32) -> Result<Duration> {
    let folder = tempfile::Builder::new().prefix("everturn-bench-").tempdir()?;
    let broker = LocalBroker::start(binary, folder.path()).await?;
    let delayed = Delayed::to(broker.url(), Duration::from_millis(latency_ms.into())).await?;
    let url = if latency_ms == 0 { broker.url() } else { &delayed.url };
    let time = time_command(url, &["restore", file], &[("EVERTURN_SHARDS", shards.to_string())]).await?;
    time_command(broker.url(), &["verify"], &[]).await?;
    broker.stop().await;
    Ok(time)
}
