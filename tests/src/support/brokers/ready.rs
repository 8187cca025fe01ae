//! Waits for brokers to be usable.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

pub const PATIENCE: Duration = Duration::from_secs(120);
const ATTEMPT_WITHIN: Duration = Duration::from_secs(3);
const STREAM_NOT_FOUND: u32 = 10059;

/// Retries until `attempt` succeeds, or returns its last error after `PATIENCE`.
pub async fn eventually<T, F: Future<Output = Result<T>>>(attempt: impl Fn() -> F) -> Result<T> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match attempt().await {
            Err(_) if Instant::now() < deadline => sleep(Duration::from_millis(50)).await,
            outcome => return outcome,
        }
    }
}

/// Waits until the node accepts clients, whether or not its cluster has a leader.
pub async fn node(monitor_url: &str) -> Result<()> {
    let http = everturn_http::client_builder().no_proxy().timeout(ATTEMPT_WITHIN).build()?;
    let url = format!("{monitor_url}/healthz?js-enabled-only=true");
    eventually(|| async { Ok(http.get(&url).send().await?.error_for_status().map(drop)?) }).await
}

/// Waits until the cluster can place a stream. A new leader refuses streams until it has heard from its peers, so this
/// places one and removes it.
pub async fn cluster(urls: &str, replicas: usize) -> Result<()> {
    let stream = json!({"name": "harness-probe", "storage": "memory", "num_replicas": replicas}).to_string();
    let url = urls.split(',').next().unwrap_or(urls);
    eventually(|| async {
        let reply = request(url, "$JS.API.STREAM.CREATE.harness-probe", &stream).await?;
        ensure!(reply["error"].is_null(), "{reply}");
        Ok(())
    })
    .await?;
    eventually(|| async {
        let reply = request(url, "$JS.API.STREAM.DELETE.harness-probe", "").await?;
        ensure!(reply["success"] == true || reply["error"]["err_code"] == STREAM_NOT_FOUND, "{reply}");
        Ok(())
    })
    .await
}

/// Sends one request to one node, on a connection of its own.
pub async fn request(url: &str, subject: &str, body: &str) -> Result<Value> {
    let address: async_nats::ServerAddr = url.parse()?;
    let (user, password) = (address.username().unwrap_or_default(), address.password().unwrap_or_default());
    let client = async_nats::ConnectOptions::with_user_and_password(user.to_owned(), password.to_owned())
        .connection_timeout(ATTEMPT_WITHIN)
        .request_timeout(Some(ATTEMPT_WITHIN))
        .connect(address)
        .await?;
    let reply = client.request(subject.to_owned(), body.to_owned().into()).await?;
    Ok(serde_json::from_slice(&reply.payload)?)
}
