use axum::{Json, http::StatusCode};
use everturn_base::Invalid;
use everturn_contracts::egress::{Egress, NAME};

use super::{Declared, Revised};
use crate::{
    conversations::ProjectPath,
    input::{At, Body},
    problem::{Code, Result},
    store::Store,
};

impl Declared for Egress {
    const NOUN: &str = "list of egress rules";
    const NOT_FOUND: Code = Code::NotFound;

    fn validate(&self) -> std::result::Result<(), Invalid> {
        self.check()
    }

    fn undeclared(_: &str) -> Option<Self> {
        Some(Self::default())
    }
}

/// Read the egress rules
#[utoipa::path(get, path = "/v1/projects/{project}/egress", operation_id = "get_egress",
    params(ProjectPath), responses((status = 200, description = "The rules in force", body = Revised<Egress>)))]
pub(crate) async fn get(store: Store, At(at): At<ProjectPath>) -> Result<Json<Revised<Egress>>> {
    store.definitions(&at.project).get(NAME).await.map(Json)
}

/// Replace the egress rules
#[utoipa::path(put, path = "/v1/projects/{project}/egress", operation_id = "put_egress",
    params(ProjectPath), request_body = Egress, responses((status = 200, description = "The rules in force", body = Revised<Egress>)))]
pub(crate) async fn put(store: Store, At(at): At<ProjectPath>, body: Body) -> Result<Json<Revised<Egress>>> {
    store.definitions(&at.project).put(NAME, &body).await.map(Json)
}

/// Delete the egress rules
#[utoipa::path(delete, path = "/v1/projects/{project}/egress", operation_id = "delete_egress",
    params(ProjectPath), responses((status = 204, description = "There are none")))]
pub(crate) async fn delete(store: Store, At(at): At<ProjectPath>) -> Result<StatusCode> {
    store.definitions::<Egress>(&at.project).delete(NAME, None).await
}
