//! Runs the indexer and answers questions, and begins again from the stored index after any fault.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::Result;
use everturn_sdk::{Backoff, Store};

use crate::{
    answers::Answers,
    engine::{Location, Lost},
    index::Index,
    indexer::{Freshness, Indexer},
    ranking::Ranker,
};

const AFTER_FAULT: Backoff = Backoff { first: Duration::from_millis(250), longest: Duration::from_secs(10) };

pub(crate) struct Service {
    location: Location,
    ranker: Arc<Ranker>,
    is_ready: AtomicBool,
}

/// Marks the service as not ready when it is dropped, as it is when another replica takes over a shared index.
struct Running<'a>(&'a Service);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.set_ready(false);
    }
}

impl Service {
    pub fn new(location: Location, ranker: Ranker) -> Self {
        // Each metric is exported from the start, also by a replica that does not own a shared index.
        let _registered = (
            ["everturn_search_ready", "everturn_search_pending_folders"].map(|name| metrics::gauge!(name)),
            ["everturn_search_passages_total", "everturn_search_unreadable_files_total"]
                .map(|name| metrics::counter!(name)),
            metrics::histogram!("everturn_search_seconds"),
        );
        Self { location, ranker: Arc::new(ranker), is_ready: AtomicBool::new(false) }
    }

    pub fn is_ready(&self) -> bool {
        self.is_ready.load(Ordering::Relaxed)
    }

    fn set_ready(&self, is_ready: bool) {
        self.is_ready.store(is_ready, Ordering::Relaxed);
        metrics::gauge!("everturn_search_ready").set(f64::from(is_ready));
    }

    /// Runs until it is dropped.
    pub async fn run(self: Arc<Self>, store: Store) {
        let _running = Running(&self);
        let (mut retries, mut is_lost) = (AFTER_FAULT.start(), false);
        loop {
            self.set_ready(false);
            let Err(error) = self.serve(&store, is_lost).await;
            if self.is_ready() {
                retries.reset();
            }
            is_lost = error.is::<Lost>();
            self.set_ready(false);
            tracing::warn!(error = format!("{error:#}"), "the search index will be opened again");
            retries.pause().await;
        }
    }

    async fn serve(&self, store: &Store, is_lost: bool) -> Result<Infallible> {
        let index = Index { engine: self.location.open(store, is_lost).await?, ranker: self.ranker.clone() };
        let freshness = Freshness::new();
        let indexer = Indexer::open(store, &index, &freshness).await?;
        let answering = async {
            // Until then it does not listen, so questions go to a replica that can answer them.
            freshness.built().await;
            self.set_ready(true);
            Answers { index: &index, freshness: &freshness }.serve(store).await
        };
        tokio::select! {
            failed = indexer.run() => failed,
            failed = answering => failed,
        }
    }
}
