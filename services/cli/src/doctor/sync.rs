//! Checks that each broker syncs a write before it acknowledges it. Only its monitoring port reports that.

use std::time::Duration;

use anyhow::Result;
use reqwest::{Client, Url};
use serde_json::Value;

use super::{Finding, Status};

const CHECK: &str = "sync";
const PATIENCE: Duration = Duration::from_secs(10);

pub(super) async fn examine(monitors: &[Url]) -> Result<Vec<Finding>> {
    if monitors.is_empty() {
        return Ok(vec![Finding::new(
            CHECK,
            Status::Unknown,
            "a broker shows its sync setting only on its monitoring port",
            "pass --monitor-url http://BROKER:8222, or see that its configuration has `sync_interval: always`",
        )]);
    }
    let http = everturn_http::client_builder().timeout(PATIENCE).build()?;
    Ok(futures::future::join_all(monitors.iter().map(|monitor| examine_one(&http, monitor))).await)
}

async fn examine_one(http: &Client, monitor: &Url) -> Finding {
    let broker = monitor.origin().ascii_serialization();
    let url = format!("{}/varz", monitor.as_str().trim_end_matches('/'));
    let reading = async { http.get(url).send().await?.error_for_status()?.json::<Value>().await };
    let varz = reading.await.unwrap_or_default();
    match varz["jetstream"]["config"].as_object() {
        Some(config) if config.get("sync_always") == Some(&Value::Bool(true)) => {
            Finding::ok(CHECK, format!("{broker} syncs every write"))
        }
        Some(_) => Finding::new(
            CHECK,
            Status::Failed,
            format!("{broker} acknowledges writes before it syncs them, so a power cut can lose some"),
            "set `sync_interval: always` in its `jetstream` block, and restart it",
        ),
        None => Finding::new(
            CHECK,
            Status::Warning,
            format!("{broker} did not show JetStream's settings"),
            "check that the broker is up, and that this is the address in its `http` setting",
        ),
    }
}
