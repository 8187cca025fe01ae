//! The evals domain: tries an agent on the cases of a dataset, and grades the replies.
//!
//! Each try is a conversation whose tools are recorded, which the agent domain answers like any other. This domain only
//! starts those conversations and reads them. `docs/guides/evaluations.md` is the manual.

mod checks;
mod judges;
mod runner;
mod trial;

use everturn_built_in as _;
use everturn_evals_contract::DOMAIN;
use everturn_sdk::{
    Domain,
    service::{Process, WorkerOptions},
};

#[derive(Clone, Default, clap::Args)]
pub struct EvalsSettings;

pub fn domain() -> Domain {
    Domain::new(DOMAIN).built_in().with(runner::Runner)
}

pub async fn run(process: &Process, _: EvalsSettings, worker: &WorkerOptions) -> anyhow::Result<()> {
    for outcome in ["passed", "other"] {
        metrics::counter!("everturn_trials_total", "outcome" => outcome).increment(0);
    }
    worker.run(process, domain()).await
}
