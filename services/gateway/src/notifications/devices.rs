//! Devices. A token goes to the vault, and never comes back.

use axum::{Json, extract::State, http::StatusCode};
use everturn_base::Timestamp;
use everturn_contracts::notification::Kind;
use everturn_notifications::{Device, Devices, Enrolment};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{
    App,
    conversations::ProjectPath,
    definitions::NamePath,
    input::{At, Body, Query},
    page::{Page, Paging, limit},
    problem::{Code, Problem, Result},
    store::Store,
};

#[derive(Serialize, ToSchema)]
#[schema(as = Device)]
pub(super) struct Shown {
    name: String,
    revision: u64,
    #[schema(value_type = String, format = DateTime)]
    created_at: Timestamp,
    kinds: Vec<Kind>,
    status: DeviceStatus,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum DeviceStatus {
    Active,
    /// The push service no longer knows its token. It gets nothing until it is enrolled again.
    Unregistered,
}

fn show((name, device): (&String, &Device)) -> Shown {
    Shown {
        name: name.clone(),
        revision: device.revision,
        created_at: device.enrolled_at,
        kinds: device.kinds.clone(),
        status: if device.is_registered { DeviceStatus::Active } else { DeviceStatus::Unregistered },
    }
}

/// List devices, by name
#[utoipa::path(get, path = "/v1/projects/{project}/devices", operation_id = "list_devices",
    params(ProjectPath, Paging), responses((status = 200, description = "A page", body = Page<Shown>)))]
pub(super) async fn list(
    State(app): State<App>,
    store: Store,
    At(at): At<ProjectPath>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Shown>>> {
    let devices = Devices::new(&store.0, &app.keyring, &at.project)?;
    let registry = store.promptly(async { Ok(devices.registry().await?) }).await?.state;
    let mut rest = registry.0.iter().filter(|(name, _)| Some(*name) > paging.cursor.as_ref());
    let items: Vec<_> = rest.by_ref().take(limit(paging.limit)?).map(show).collect();
    let next = rest.next().and(items.last()).map(|last| last.name.clone());
    Ok(Json(Page { items, next }))
}

/// Read about a device
#[utoipa::path(get, path = "/v1/projects/{project}/devices/{name}", operation_id = "get_device",
    params(NamePath), responses((status = 200, description = "All but its token", body = Shown)))]
pub(super) async fn get(State(app): State<App>, store: Store, At(at): At<NamePath>) -> Result<Json<Shown>> {
    let devices = Devices::new(&store.0, &app.keyring, &at.project)?;
    let registry = store.promptly(async { Ok(devices.registry().await?) }).await?.state;
    let missing = || Problem::new(Code::DeviceNotFound, format!("there is no device named {}", at.name));
    registry.0.get_key_value(&at.name).map(show).map(Json).ok_or_else(missing)
}

/// Enrol a device
///
/// Each enrolment is a new revision, even with the same token.
#[utoipa::path(put, path = "/v1/projects/{project}/devices/{name}", operation_id = "put_device",
    params(NamePath), request_body = Enrolment, responses((status = 200, description = "All but its token", body = Shown)))]
pub(super) async fn put(
    State(app): State<App>,
    store: Store,
    At(at): At<NamePath>,
    body: Body,
) -> Result<Json<Shown>> {
    let enrolment = body.parse_ignoring(&["name", "revision", "created_at", "status"])?;
    let devices = Devices::new(&store.0, &app.keyring, &at.project)?;
    let device = store.promptly(async { Ok(devices.enrol(&at.name, &enrolment).await?) }).await?;
    Ok(Json(show((&at.name, &device))))
}

/// Delete a device
#[utoipa::path(delete, path = "/v1/projects/{project}/devices/{name}", operation_id = "delete_device",
    params(NamePath), responses((status = 204, description = "It is gone, or never was")))]
pub(super) async fn delete(State(app): State<App>, store: Store, At(at): At<NamePath>) -> Result<StatusCode> {
    let devices = Devices::new(&store.0, &app.keyring, &at.project)?;
    store.promptly(async { Ok(devices.delete(&at.name).await?) }).await?;
    Ok(StatusCode::NO_CONTENT)
}
