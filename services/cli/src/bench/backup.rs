//! Times `everturn backup` into a store: a full one, and an incremental one after the same change at each size.

use std::time::Duration;

use anyhow::{Context, Result};
use everturn::{
    backups::{Inventory, Store},
    local_broker::{LocalBroker, locate},
};
use everturn_base::Host;
use everturn_service::BrokerSettings;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use super::{
    Programs, Report, positive,
    restore::{COMMITS_A_STREAM, WRITERS, fill},
    samples::rounded,
    stack::time_command,
};

/// The backups are thrown away, so their key need not be secret.
const KEY: &str = "AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA=";

#[derive(clap::Args)]
pub struct Size {
    /// The sizes of the journal, from the smallest
    #[arg(long, value_delimiter = ',', default_value = "15000,150000", value_parser = positive())]
    commits: Vec<u32>,
    /// The commits between the full backup and the incremental one
    #[arg(long, default_value_t = 1500, value_parser = positive())]
    changed: u32,
}

pub async fn measure(programs: &Programs, size: &Size, report: &mut Report) -> Result<()> {
    let folder = tempfile::Builder::new().prefix("everturn-bench-").tempdir()?;
    let binary = locate(programs.nats_server.as_deref()).await?;
    let broker = LocalBroker::start(&binary, &folder.path().join("nats")).await?;
    let journal = BrokerSettings::at(broker.url()).open(&Host::system()).await?;
    let url = format!("file://{}/store", folder.path().display());
    let store = Store::with_key(&url, KEY.parse()?)?;

    let mut streams = 0;
    for commits in &size.commits {
        let missing = commits.div_ceil(COMMITS_A_STREAM).saturating_sub(streams);
        let changed = size.changed.div_ceil(COMMITS_A_STREAM);
        for (kind, added) in [("full", missing), ("incremental", changed), ("incremental", 0)] {
            report.step(format!("writing {} commits, and taking a backup", added * COMMITS_A_STREAM));
            let filling = stream::iter(streams..streams + added).map(|number| fill(&journal, number));
            filling.buffer_unordered(WRITERS).try_collect::<()>().await?;
            streams += added;

            let time = back_up(broker.url(), &url, kind == "full").await?;
            let inventory = Inventory::of(&store).await?;
            report.add(json!({
                "journal_commits": streams * COMMITS_A_STREAM,
                "kind": kind,
                "copied_commits": COMMITS_A_STREAM * if kind == "full" { streams } else { added },
                "bytes": inventory.all().next_back().context("the store holds no backup")?.bytes,
                "seconds": rounded(time.as_secs_f64()),
            }));
        }
    }
    broker.stop().await;
    Ok(())
}

async fn back_up(broker: &str, store: &str, is_full: bool) -> Result<Duration> {
    let mut arguments = vec!["backup", store];
    arguments.extend(is_full.then_some("--full"));
    time_command(broker, &arguments, &[("EVERTURN_BACKUP_KEY", KEY.to_owned())]).await
}
