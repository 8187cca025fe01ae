//! What a tool's own server calls. It has no bearer token.

use axum::{
    Json,
    extract::{FromRequest, Request, State},
    http::StatusCode,
};
use everturn_contracts::{approval::Decider, calls::Progress};
use everturn_journal::Stream;
use serde::Deserialize;
use serde_json::Value;
use utoipa::IntoParams;
use utoipa_axum::routes;

use crate::{
    calls::outcomes::{Report, record_progress},
    http::{
        app::App,
        input::{At, Body, ProjectPath},
        problem::{Code, Problem, Result},
        project::project_since,
        routes::Routes,
        store::Store,
    },
};

pub(crate) fn routes() -> Routes {
    Routes::default().without_token([routes!(jwks), routes!(callback), routes!(progress)])
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct CallbackPath {
    project: String,
    /// The callback token from the request that began the job.
    token: String,
}

/// Read the keys that sign a project's requests to tools
#[utoipa::path(get, path = "/jwks/{project}", operation_id = "get_jwks", security(()),
    params(ProjectPath), responses((status = 200, description = "A JSON Web Key Set", body = Object)))]
pub(crate) async fn jwks(
    State(app): State<App>,
    store: Store,
    At(at): At<ProjectPath>,
) -> Result<Json<Value>> {
    let reading = async {
        project_since(&store, &at.project).await?;
        Ok(Json(app.vault(&store).jwks(&at.project).await?))
    };
    store.with_deadline(reading).await
}

/// Report a job's outcome
///
/// It settles a running call, and resolves an uncertain one. Repeats are harmless.
#[utoipa::path(post, path = "/callbacks/{project}/{token}", operation_id = "call_back", security(()),
    params(CallbackPath), request_body = Report, responses((status = 200, description = "The outcome is recorded")))]
pub(crate) async fn callback(
    State(app): State<App>,
    store: Store,
    At(at): At<CallbackPath>,
    request: Request,
) -> Result<StatusCode> {
    let (stream, call) = store.with_deadline(verified(&app, &store, &at)).await?;
    let report: Report = Body::from_request(request, &app).await?.parse()?;
    let by = Decider { token: "callback".to_owned(), user: None };
    store.with_deadline(report.record(&app.vault(&store), &stream, call, by)).await?;
    Ok(StatusCode::OK)
}

/// Report a job's progress
///
/// The conversation's user is shown it. A report that follows the last one too closely is dropped.
#[utoipa::path(post, path = "/callbacks/{project}/{token}/progress", operation_id = "report_progress", security(()),
    params(CallbackPath), request_body = Progress, responses((status = 200, description = "The call is still running")))]
pub(crate) async fn progress(
    State(app): State<App>,
    store: Store,
    At(at): At<CallbackPath>,
    request: Request,
) -> Result<StatusCode> {
    let (stream, call) = store.with_deadline(verified(&app, &store, &at)).await?;
    let progress = Body::from_request(request, &app).await?.parse()?;
    store.with_deadline(record_progress(&app.vault(&store), &stream, call, progress)).await?;
    Ok(StatusCode::OK)
}

/// Returns the conversation and the call that a callback's token names. Call it before reading the body, so that a stranger
/// cannot make the gateway hold one in memory.
async fn verified(app: &App, store: &Store, at: &CallbackPath) -> Result<(Stream, u64)> {
    let callback = app.vault(store).verify_callback(&at.project, &at.token).await?;
    let stream = store.0.stream(&callback.conversation);
    stream.refresh().await?;
    if stream.event_at(callback.call).await?.is_some_and(|request| request.lineage.era != callback.era) {
        return Err(Problem::new(Code::CALL_NOT_FOUND, "this call was lost in a restore"));
    }
    Ok((stream, callback.call))
}
