//! Probes and metrics.

use std::net::SocketAddr;

use anyhow::Context;
use axum::{Router, http::StatusCode, routing::get};

use crate::Process;

impl Process {
    /// `/healthz` says that the process answers. A broker outage fails only `/readyz`, so that nobody restarts it.
    pub fn probes(&self) -> Router {
        let process = self.clone();
        let ready = move || {
            let answer = if process.is_ready() {
                (StatusCode::OK, "ready\n")
            } else {
                (StatusCode::SERVICE_UNAVAILABLE, "not ready\n")
            };
            std::future::ready(answer)
        };
        Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(ready))
    }
}

pub(crate) async fn serve(
    address: SocketAddr,
    process: Process,
    metrics: impl Fn() -> String + Clone + Send + Sync + 'static,
) -> anyhow::Result<()> {
    let listener = tokio::net::TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot serve probes on {address}"))?;
    tracing::info!(address = %listener.local_addr()?, "serving probes");
    let routes = process.probes().route("/metrics", get(move || std::future::ready(metrics())));
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(())
}
