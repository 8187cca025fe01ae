//! The installation as a whole, for operators.

use std::time::Duration;

use axum::{Json, extract::State};
use everturn_descriptor::{
    Descriptor,
    api::Level,
    hooks::{self, CheckedConnection},
};
use everturn_fleet::{Checkup, FleetReport};
use everturn_journal::Verification;
use everturn_tool_calls::checkup::{ToolWarning, check_installation};
use utoipa_axum::routes;

use crate::http::{
    app::App,
    problem::{Code, Problem, Result},
    routes::Routes,
    store::Store,
};

pub(crate) fn routes() -> Routes {
    Routes::default().with(
        Level::Root,
        [
            routes!(report),
            routes!(verify),
            routes!(checkup),
            routes!(check_tools),
            routes!(check_connections),
        ],
    )
}

/// The report, which a checkup includes, makes a read for each partition of each processor.
const CHECKUP_PATIENCE: Duration = Duration::from_secs(20);

/// Show workers, partitions, lag, and what is owed
#[utoipa::path(get, path = "/v1/fleet", operation_id = "get_fleet", responses((status = 200, description = "Each domain", body = Object)))]
pub(crate) async fn report(store: Store) -> Result<Json<FleetReport>> {
    Ok(Json(store.in_time(CHECKUP_PATIENCE, async { Ok(everturn_fleet::report(&store.0).await?) }).await?))
}

/// Show what `everturn doctor` judges
///
/// It waits up to three seconds to see which workers are alive.
#[utoipa::path(get, path = "/v1/checkup", operation_id = "get_checkup", responses((status = 200, description = "The broker, its logs and each domain", body = Object)))]
pub(crate) async fn checkup(State(app): State<App>) -> Result<Json<Checkup>> {
    let store = Store::even_after_a_loss(&app)?;
    let checkup =
        tokio::time::timeout(CHECKUP_PATIENCE, everturn_fleet::checkup(&store.0, &Descriptor::needs())).await;
    Ok(Json(checkup.map_err(|_| Problem::new(Code::BROKER_UNAVAILABLE, "the broker did not answer"))??))
}

/// Check the whole journal
///
/// It reads every commit, so it takes as long as the journal is large.
#[utoipa::path(post, path = "/v1/verify", operation_id = "verify_journal", responses((status = 200, description = "Counts and flaws", body = Object)))]
pub(crate) async fn verify(State(app): State<App>) -> Result<Json<Verification>> {
    let store = Store::even_after_a_loss(&app)?;
    Ok(Json(store.0.verify().await?))
}

/// Check the tools of every project
///
/// It finds names that mean no tool, and tries each MCP server. `everturn doctor` shows the result.
#[utoipa::path(get, path = "/v1/checkup/tools", operation_id = "get_tools_checkup",
    responses((status = 200, description = "The warnings", body = Vec<ToolWarning>)))]
pub(crate) async fn check_tools(store: Store) -> Result<Json<Vec<ToolWarning>>> {
    Ok(Json(check_installation(&store.0).await?))
}

/// Show the status of every project's connections
///
/// It calls no vendor, and shows what the channels' workers last met. `everturn doctor` shows the result.
#[utoipa::path(get, path = "/v1/checkup/connections", operation_id = "get_connections_checkup",
    responses((status = 200, description = "The connections", body = Vec<CheckedConnection>)))]
pub(crate) async fn check_connections(store: Store) -> Result<Json<Vec<CheckedConnection>>> {
    Ok(Json(hooks::check_connections(&store.0).await?))
}
