//! Shows what a project stores.

use axum::Json;
use everturn_descriptor::{api::Level, project_limits};
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use crate::http::{
    input::{At, ProjectPath},
    problem::Result,
    routes::Routes,
    store::Store,
};

pub(crate) fn routes() -> Routes {
    Routes::default().with(Level::Admin, [routes!(get)])
}

#[derive(Serialize, ToSchema)]
#[schema(as = ProjectStorage)]
pub(crate) struct Stored {
    /// All that counts against `limits.storage_mib`.
    bytes: u64,
    /// The part of `bytes` that is events.
    event_bytes: u64,
    /// The part of `bytes` that is files, attachments and large events.
    blob_bytes: u64,
    /// The project's `limits.storage_mib`, in bytes. Without one, the project has a share of what is free.
    #[serde(skip_serializing_if = "Option::is_none")]
    limit_bytes: Option<u64>,
    /// How many secrets and credentials the project has.
    secrets: u32,
    /// The project's `limits.secrets`.
    #[serde(skip_serializing_if = "Option::is_none")]
    secrets_limit: Option<u32>,
}

/// Read how much a project stores
#[utoipa::path(get, path = "/v1/projects/{project}/storage", operation_id = "get_storage",
    params(ProjectPath), responses((status = 200, description = "The project's use and its limits", body = Stored)))]
pub(crate) async fn get(store: Store, At(at): At<ProjectPath>) -> Result<Json<Stored>> {
    let reading =
        async { Ok((store.0.storage_use(&at.project).await?, project_limits(&store.0, &at.project).await?)) };
    let (used, limits) = store.with_deadline(reading).await?;
    Ok(Json(Stored {
        bytes: used.event_bytes + used.blob_bytes,
        event_bytes: used.event_bytes,
        blob_bytes: used.blob_bytes,
        limit_bytes: limits.storage_mib.map(|mebibytes| mebibytes.saturating_mul(1 << 20)),
        secrets: used.secrets,
        secrets_limit: limits.secrets,
    }))
}
