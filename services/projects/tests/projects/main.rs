#![allow(clippy::unwrap_used)]

mod approvals;
mod erasure;
mod memories;
mod removal;
mod temporary;

use std::time::Duration;

use everturn_sdk::testkit::Sim;
use everturn_secrets::Keyring;

const MINUTE: Duration = Duration::from_secs(60);

fn keyring() -> Keyring {
    Keyring::of([7; 32])
}

async fn deploy(sim: &Sim) {
    sim.deploy(|| everturn_projects::domain(keyring())).await;
}
