//! The installation as a whole, for operators.

use axum::Json;
use everturn_fleet::FleetReport;
use everturn_journal::Verification;

use crate::{problem::Result, store::Store};

/// Show workers, partitions, lag, and what is owed
#[utoipa::path(get, path = "/v1/fleet", operation_id = "get_fleet", responses((status = 200, description = "Each domain", body = Object)))]
pub(crate) async fn report(store: Store) -> Result<Json<FleetReport>> {
    Ok(Json(store.promptly(async { Ok(everturn_fleet::report(&store.0).await?) }).await?))
}

/// Check the whole journal
///
/// It reads every commit, so it takes as long as the journal is large.
#[utoipa::path(post, path = "/v1/verify", operation_id = "verify_journal", responses((status = 200, description = "Counts and flaws", body = Object)))]
pub(crate) async fn verify(store: Store) -> Result<Json<Verification>> {
    Ok(Json(store.0.verify().await?))
}
