//! The workers domain: offers work to users' own workers, and watches their leases.
//!
//! No step of a turn passes through it, because the gateway writes those. `docs/internals/architecture.md` explains how
//! the two work together.

mod dispatcher;
mod exchange;
mod gauges;

use everturn_contracts::work::DOMAIN;
use everturn_sdk::{
    Domain,
    service::{Process, WorkerOptions},
};

use self::{dispatcher::Dispatcher, exchange::Exchange, gauges::Gauges};

#[derive(Clone, Default, clap::Args)]
pub struct WorkersSettings;

pub fn domain() -> Domain {
    domain_around(Exchange::default())
}

fn domain_around(exchange: Exchange) -> Domain {
    let dispatcher = Dispatcher(exchange.clone());
    Domain::new(DOMAIN).built_in().with(dispatcher).with_task(move |store| exchange.clone().run(store))
}

pub async fn run(process: &Process, _: WorkersSettings, worker: &WorkerOptions) -> anyhow::Result<()> {
    let (exchange, gauges) = (Exchange::default(), Gauges::default());
    let measured = exchange.clone();
    process.on_scrape(move || gauges.publish(measured.loads()));
    worker.run(process, domain_around(exchange)).await
}
