//! Probes and metrics.

use std::{
    net::SocketAddr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anyhow::Context;
use axum::{Router, http::StatusCode, routing::get};
use everturn_journal::{Journal, Meters};
use everturn_telemetry::Metrics;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{Process, ServerLimits, serve_http};

/// Only probes and scrapers connect here.
const MOST_CONNECTIONS: u32 = 256;
const COMPACT_EVERY: Duration = Duration::from_secs(10);
/// The broker is asked about its storage at most once in this time, however many scrapes arrive.
const STORAGE_TRUSTED_FOR: Duration = Duration::from_secs(10);
/// How long a scrape waits for the broker. An unavailable broker must not fail the very scrape that would report it.
const STORAGE_PATIENCE: Duration = Duration::from_secs(2);

impl Process {
    /// Returns the routes `/healthz` and `/readyz`. The first says only that the process answers. A broker outage fails
    /// only `/readyz`, so that nobody restarts the process for it.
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

    /// Runs `measure` before each scrape. It must not do any I/O.
    pub fn on_scrape(&self, measure: impl Fn() + Send + 'static) {
        self.gauges.measures.lock().push(Box::new(measure));
    }

    /// Makes this process report how full the storage is, and when it was backed up. One kind of service is enough.
    pub fn measure_storage(&self, journal: Journal) {
        self.gauges.storage.get_or_init(|| journal);
    }

    /// Makes a domain's connection and writes show in the metrics, also before it has a journal.
    pub(crate) fn measure_journal(&self, domain: &str) -> impl FnOnce(&Journal) + use<> {
        let (meters, labels) = (Meters::new(domain), [("domain", domain.to_owned())]);
        let opened = Arc::new(OnceLock::<Journal>::new());
        let (journal, checked, gauges) = (opened.clone(), opened.clone(), self.gauges.clone());
        self.ready_when(move || checked.get().is_some_and(|journal| !journal.has_loss()));
        self.on_scrape(move || {
            let has_loss = journal.get().is_some_and(Journal::has_loss);
            metrics::gauge!("everturn_journal_damaged", &labels).set(u8::from(has_loss));
            let is_connected = journal.get().is_some_and(Journal::is_connected);
            metrics::gauge!("everturn_broker_connected", &labels).set(u8::from(is_connected));
        });
        move |journal| {
            journal.measure_with(meters);
            opened.get_or_init(|| journal.clone());
            gauges.journals.lock().push(journal.clone());
        }
    }
}

/// The gauges that are measured only at a scrape, so that they cost nothing in a process that nobody monitors.
#[derive(Default)]
pub(crate) struct Gauges {
    measures: Mutex<Vec<Box<dyn Fn() + Send>>>,
    storage: OnceLock<Journal>,
    /// These are the services' main connections.
    pub journals: Mutex<Vec<Journal>>,
    storage_read_at: tokio::sync::Mutex<Option<Instant>>,
}

impl Gauges {
    async fn update(&self) {
        let _stays_as_it_was = tokio::time::timeout(STORAGE_PATIENCE, self.update_storage()).await;
        self.measures.lock().iter().for_each(|measure| measure());
    }

    async fn update_storage(&self) {
        let Some(journal) = self.storage.get() else { return };
        let mut read_at = self.storage_read_at.lock().await;
        if read_at.is_some_and(|at| at.elapsed() < STORAGE_TRUSTED_FOR) {
            return;
        }
        *read_at = Some(Instant::now());
        if let Ok(history) = journal.backup_history().await {
            let seconds = history.last_at.map_or(0, |at| at.as_micros() / 1_000_000);
            metrics::gauge!("everturn_last_backup_timestamp_seconds").set(seconds as f64);
        }
        // Nothing announces that a log was emptied by hand, so a monitored installation looks now and then.
        journal.suspect_loss();
        for log in journal.log_health().await.unwrap_or_default() {
            let missing = log.replicas.saturating_sub(log.current_replicas);
            metrics::gauge!("everturn_log_replicas_missing", "log" => log.name.clone()).set(missing as f64);
            metrics::gauge!("everturn_storage_used_ratio", "log" => log.name.clone()).set(log.used_ratio());
        }
        let _at_the_next_scrape = journal.bear_witness().await;
    }
}

pub(crate) async fn serve(address: SocketAddr, process: Process, metrics: Metrics) -> anyhow::Result<()> {
    let listener = tokio::net::TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot serve probes on {address}"))?;
    tracing::info!(address = %listener.local_addr()?, "serving probes");
    let (gauges, rendered) = (process.gauges.clone(), metrics.clone());
    let scrape = async move || {
        gauges.update().await;
        ([("content-type", "text/plain; version=0.0.4; charset=utf-8")], rendered.render())
    };
    let routes = process.probes().route("/metrics", get(scrape));
    tokio::spawn(serve_http(listener, routes, ServerLimits::new(MOST_CONNECTIONS), std::future::pending()));
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(COMPACT_EVERY).await;
            metrics.compact();
        }
    });
    Ok(())
}
