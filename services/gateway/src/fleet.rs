//! The installation as a whole, for operators.

use std::time::Duration;

use axum::Json;
use everturn_contracts::DOMAINS;
use everturn_fleet::{Checkup, FleetReport};
use everturn_journal::Verification;

use crate::{
    problem::{Code, Problem, Result},
    store::Store,
};

const CHECKUP_PATIENCE: Duration = Duration::from_secs(20);

/// Show workers, partitions, lag, and what is owed
#[utoipa::path(get, path = "/v1/fleet", operation_id = "get_fleet", responses((status = 200, description = "Each domain", body = Object)))]
pub(crate) async fn report(store: Store) -> Result<Json<FleetReport>> {
    Ok(Json(store.promptly(async { Ok(everturn_fleet::report(&store.0).await?) }).await?))
}

/// Show what `everturn doctor` judges
///
/// It waits up to three seconds to see which workers are alive.
#[utoipa::path(get, path = "/v1/checkup", operation_id = "get_checkup", responses((status = 200, description = "The broker, its logs and each domain", body = Object)))]
pub(crate) async fn checkup(store: Store) -> Result<Json<Checkup>> {
    let checkup = tokio::time::timeout(CHECKUP_PATIENCE, everturn_fleet::checkup(&store.0, DOMAINS)).await;
    Ok(Json(checkup.map_err(|_| Problem::new(Code::BrokerUnavailable, "the broker did not answer"))??))
}

/// Check the whole journal
///
/// It reads every commit, so it takes as long as the journal is large.
#[utoipa::path(post, path = "/v1/verify", operation_id = "verify_journal", responses((status = 200, description = "Counts and flaws", body = Object)))]
pub(crate) async fn verify(store: Store) -> Result<Json<Verification>> {
    Ok(Json(store.0.verify().await?))
}
