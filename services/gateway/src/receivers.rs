//! What a tool's own server calls. It has no bearer token.

use axum::{
    Json,
    extract::{FromRequest, Request, State},
    http::StatusCode,
};
use everturn_contracts::approval::Decider;
use serde::Deserialize;
use serde_json::Value;
use utoipa::IntoParams;
use utoipa_axum::routes;

use crate::{
    calls::outcomes::Report,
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
    Routes::default().without_token([routes!(jwks), routes!(callback)])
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
    let verifying = async { Ok(app.vault(&store).verify_callback(&at.project, &at.token).await?) };
    let callback = store.with_deadline(verifying).await?;
    // The body is read only after the token is verified, so that a stranger cannot make the gateway hold one in memory.
    let report: Report = Body::from_request(request, &app).await?.parse()?;
    let by = Decider { token: "callback".to_owned(), user: None };
    let stream = store.0.stream(&callback.conversation);
    let recording = async {
        stream.refresh().await?;
        if stream.event_at(callback.call).await?.is_some_and(|request| request.lineage.era != callback.era) {
            return Err(Problem::new(Code::CALL_NOT_FOUND, "this call was lost in a restore"));
        }
        report.record(&app.vault(&store), &stream, callback.call, by).await
    };
    store.with_deadline(recording).await?;
    Ok(StatusCode::OK)
}
