//! Chooses the one replica that writes to a shared index. With two writers, the slower could bring back what the
//! other has erased.

use std::sync::Arc;

use anyhow::Context;
use everturn_contracts::DEFAULT;
use everturn_sdk::{
    Batch, Failure, Invalid, Keeper, Keeps, Nothing, Plan, Processor, Recorded, Reducer, Skip, Store,
    StreamId, Streams, Timestamp, retry::Backoff,
};
use everturn_search_contract::{INDEXES, IndexDeclared};
use serde::{Deserialize, Serialize};

use crate::{indexer::journal_error, service::Service};

/// The processor of the one stream that stands for the index. Whoever owns that stream runs the service. With
/// an embedded index there is none for it to run.
pub(crate) struct Owner(pub Option<Arc<Service>>);

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Declared(bool);

#[derive(PartialEq)]
pub(crate) struct Serve;

impl Reducer for Declared {
    type Consumes = IndexDeclared;

    fn reduce(&mut self, _: &Recorded<IndexDeclared>) -> Result<(), Skip> {
        self.0 = true;
        Ok(())
    }
}

impl Processor for Owner {
    const NAME: &'static str = "search-index";
    const STREAMS: Streams = Streams::Kind(INDEXES);
    const ALL_HISTORY: bool = true;

    type State = Declared;
    type Emits = Nothing;
    type Performs = ();

    fn reconcile(&self, declared: &Declared, plan: &mut Plan<Self>) {
        if declared.0 && self.0.is_some() && plan.stream().project() == DEFAULT {
            plan.keep(Serve);
        }
    }
}

impl Keeps<Serve> for Owner {
    async fn keep(&self, keeper: &Keeper<Self>, _: &Serve) -> Result<(), Failure> {
        if let Some(service) = &self.0 {
            service.clone().run(keeper.store().detached()).await;
        }
        Ok(())
    }
}

fn stream_id() -> Result<StreamId, Invalid> {
    StreamId::new(DEFAULT, [INDEXES, "shared"])
}

/// Returns the time when that stream was created.
pub(crate) async fn declared_at(store: &Store) -> anyhow::Result<Timestamp> {
    let read = async {
        // A replica that is cut off from the broker may have a successor, so it waits here and leaves the index alone.
        store.commits().heads().await?;
        store.open(&stream_id()?).await?.read(0, 1).await
    };
    Ok(read.await.map_err(journal_error)?.first().context("the index has not been declared")?.time)
}

/// Creates that stream, unless it exists.
pub(crate) async fn announce(store: Store) {
    let create = || async {
        let stream = store.open(&stream_id()?).await?;
        stream.write(Batch::new().birth(&IndexDeclared {})).await
    };
    let mut retries = Backoff::BROKER.start();
    while create().await.is_err() {
        retries.pause().await;
    }
}
