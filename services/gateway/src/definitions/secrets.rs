//! Secrets are read and listed like any definition. Their values go to the vault, and never come back.

use axum::{Json, extract::State, http::StatusCode};
use everturn_base::{EventSet, Invalid, Timestamp};
use everturn_contracts::secret::{self, Secret, Used};
use everturn_secrets::Plaintext;
use everturn_telemetry::current_trace;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Declared, NamePath, Revised};
use crate::{
    App,
    conversations::ProjectPath,
    input::{At, Body, Query},
    page::{Page, Paging},
    problem::{Code, Problem, Result},
    store::Store,
};

#[derive(Deserialize, ToSchema)]
pub(crate) struct NewSecret {
    #[schema(write_only)]
    value: String,
    /// Where it may be sent. With none, only to the address or the program that a tool declares.
    origins: Option<Vec<String>>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct AuditEntry {
    #[schema(value_type = String, format = DateTime)]
    time: Timestamp,
    #[serde(flatten)]
    used: Used,
}

impl Declared for Secret {
    const NOUN: &str = "secret";
    const NOT_FOUND: Code = Code::SecretNotFound;

    fn validate(&self) -> std::result::Result<(), Invalid> {
        Self::new(&self.origins).map(drop)
    }

    fn check_name(name: &str) -> std::result::Result<(), Invalid> {
        secret::check_name("name", name)
    }
}

/// A parser's complaint quotes its input, and the value may be anywhere in a body that is malformed.
fn without_quotes(problem: Problem) -> Problem {
    if problem.code() != Code::InvalidRequest {
        return problem;
    }
    let invalid = match problem.document().field.as_deref() {
        Some("value") => Invalid::new("value", "must be a JSON string"),
        Some("origins") => Invalid::new("origins", "must be a list of strings"),
        _ => Invalid::new(
            "body",
            "must be a JSON object with a string `value`, perhaps a list of `origins`, and nothing else",
        ),
    };
    invalid.into()
}

/// List secrets, the latest changed first
#[utoipa::path(get, path = "/v1/projects/{project}/secrets", operation_id = "list_secrets",
    params(ProjectPath, Paging), responses((status = 200, description = "A page", body = Page<Revised<Secret>>)))]
pub(crate) async fn list(
    store: Store,
    At(at): At<ProjectPath>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Revised<Secret>>>> {
    store.definitions(&at.project).list(paging).await.map(Json)
}

/// Read about a secret
#[utoipa::path(get, path = "/v1/projects/{project}/secrets/{name}", operation_id = "get_secret",
    params(NamePath), responses((status = 200, description = "All but its value", body = Revised<Secret>)))]
pub(crate) async fn get(store: Store, At(at): At<NamePath>) -> Result<Json<Revised<Secret>>> {
    store.definitions(&at.project).get(&at.name).await.map(Json)
}

/// Store or replace a secret
#[utoipa::path(put, path = "/v1/projects/{project}/secrets/{name}", operation_id = "put_secret",
    params(NamePath), request_body = NewSecret, responses((status = 200, description = "All but its value", body = Revised<Secret>)))]
pub(crate) async fn put(
    State(app): State<App>,
    store: Store,
    At(at): At<NamePath>,
    body: Result<Body>,
) -> Result<Json<Revised<Secret>>> {
    let NewSecret { value, origins } = body.and_then(|body| Ok(body.parse()?)).map_err(without_quotes)?;
    let (vault, value, origins) = (app.vault(&store), Plaintext::new(value), origins.unwrap_or_default());
    let putting = async { Ok(vault.put(&at.project, &at.name, &value, &origins, current_trace()).await?) };
    Ok(Json(Revised::new(&at.name, store.promptly(putting).await?)))
}

/// Delete a secret
///
/// Its audit stays.
#[utoipa::path(delete, path = "/v1/projects/{project}/secrets/{name}", operation_id = "delete_secret",
    params(NamePath), responses((status = 204, description = "It is gone, or never was")))]
pub(crate) async fn delete(State(app): State<App>, store: Store, At(at): At<NamePath>) -> Result<StatusCode> {
    Secret::check_name(&at.name)?;
    store
        .promptly(async { Ok(app.vault(&store).delete(&at.project, &at.name, current_trace()).await?) })
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List a secret's uses, oldest first
#[utoipa::path(get, path = "/v1/projects/{project}/secrets/{name}/audit", operation_id = "list_secret_uses",
    params(NamePath, Paging), responses((status = 200, description = "A page", body = Page<AuditEntry>)))]
pub(crate) async fn audit(
    store: Store,
    At(at): At<NamePath>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<AuditEntry>>> {
    Secret::check_name(&at.name)?;
    let stream = store.0.stream(&secret::audit_stream(&at.project, &at.name)?);
    let page = store.events(&stream, &paging, |event| {
        Some(AuditEntry { time: event.time, used: Used::decode(event)?.ok()? })
    });
    page.await.map(Json)
}
