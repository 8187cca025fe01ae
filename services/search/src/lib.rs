//! The search domain: keeps an index of folders, conversations and memory, and answers questions from it.
//!
//! The index is a view of the journal. `indexer` builds it, `answers` reads it, and an `engine` stores it.
//! `docs/guides/search.md` is the manual.

mod answers;
mod engine;
mod index;
mod indexer;
mod key;
mod owner;
pub mod passages;
mod ranking;
mod service;

use std::sync::Arc;

use everturn_sdk::{
    Domain,
    service::{Process, WorkerOptions},
};
use everturn_search_contract::DOMAIN;

use self::{
    engine::{EngineSettings, Location},
    ranking::{Ranker, RankingSettings},
    service::Service,
};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Search")]
pub struct SearchSettings {
    #[command(flatten)]
    pub engine: EngineSettings,
    #[command(flatten)]
    pub ranking: RankingSettings,
}

pub async fn run(process: &Process, settings: SearchSettings, worker: &WorkerOptions) -> anyhow::Result<()> {
    let location = Location::new(&settings.engine)?;
    let is_shared = location.is_shared();
    let service = Arc::new(Service::new(location, Ranker::new(&settings.ranking)?));
    let domain = Domain::new(DOMAIN).built_in();
    let domain = if is_shared {
        domain.with(owner::Owner(Some(service))).with_task(owner::announce)
    } else {
        // A rolling update then keeps the old replica until the new one has built its index.
        let watched = service.clone();
        process.ready_when(move || watched.is_ready());
        domain.with(owner::Owner(None)).with_task(move |store| service.clone().run(store))
    };
    worker.run(process, domain).await
}
