use axum::{Json, http::StatusCode};
use everturn_base::Invalid;
use everturn_contracts::retention::{NAME, Retention};

use super::{Declared, Revised};
use crate::{
    conversations::ProjectPath,
    input::{At, Body},
    problem::{Code, Result},
    store::Store,
};

impl Declared for Retention {
    const NOUN: &str = "retention period";
    const NOT_FOUND: Code = Code::NotFound;

    fn validate(&self) -> std::result::Result<(), Invalid> {
        self.check()
    }

    fn undeclared(_: &str) -> Option<Self> {
        Some(Self::default())
    }
}

/// Read how long finished conversations are kept
#[utoipa::path(get, path = "/v1/projects/{project}/retention", operation_id = "get_retention", params(ProjectPath),
    responses((status = 200, description = "The period in force", body = Revised<Retention>)))]
pub(crate) async fn get(store: Store, At(at): At<ProjectPath>) -> Result<Json<Revised<Retention>>> {
    store.definitions(&at.project).get(NAME).await.map(Json)
}

/// Set how long finished conversations are kept
///
/// It also covers the conversations that exist already.
#[utoipa::path(put, path = "/v1/projects/{project}/retention", operation_id = "put_retention", params(ProjectPath),
    request_body = Retention, responses((status = 200, description = "The period in force", body = Revised<Retention>)))]
pub(crate) async fn put(
    store: Store,
    At(at): At<ProjectPath>,
    body: Body,
) -> Result<Json<Revised<Retention>>> {
    store.definitions(&at.project).put(NAME, &body).await.map(Json)
}

/// Keep conversations for good
#[utoipa::path(delete, path = "/v1/projects/{project}/retention", operation_id = "delete_retention", params(ProjectPath),
    responses((status = 204, description = "Retention is off")))]
pub(crate) async fn delete(store: Store, At(at): At<ProjectPath>) -> Result<StatusCode> {
    store.definitions::<Retention>(&at.project).delete(NAME, None).await
}
