//! Lists users' workers, and the work that waits for them.

use axum::Json;
use everturn_workers_contract::survey::{self, Survey, Surveys};

use crate::http::{
    input::{At, ProjectPath},
    problem::{Code, Problem, Result},
    store::Store,
};

/// List your workers
///
/// It also shows the turns and the tool calls that wait for a worker.
#[utoipa::path(get, path = "/v1/projects/{project}/workers", operation_id = "list_workers",
    params(ProjectPath), responses((status = 200, description = "The workers and the unclaimed work", body = Survey)))]
pub(crate) async fn list(store: Store, At(at): At<ProjectPath>) -> Result<Json<Survey>> {
    let survey = store.with_deadline(async { Ok(survey::of_project(&store.0, &at.project).await) }).await?;
    let detail = "the `workers` domain is not running; start `everturn-workers`";
    survey.map(Json).ok_or_else(|| Problem::new(Code::PROCESSOR_UNAVAILABLE, detail))
}

/// List the workers of every project
///
/// `everturn fleet` and `everturn doctor` show the result.
#[utoipa::path(get, path = "/v1/fleet/workers", operation_id = "list_all_workers",
    responses((status = 200, description = "Each project's workers and unclaimed work", body = Surveys)))]
pub(crate) async fn list_all(store: Store) -> Result<Json<Surveys>> {
    store.with_deadline(async { Ok(Json(survey::of_installation(&store.0).await)) }).await
}
