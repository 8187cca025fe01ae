//! Notifications, and what became of their pushes.

use axum::Json;
use everturn_base::{StreamId, Timestamp, check_id, obligation::Fault};
use everturn_descriptor::api::{Level, Page, Paging, limit};
use everturn_devices_contract::{
    Notification, Sending, Stage,
    notification::{KIND, Raised},
};
use everturn_journal::Stream;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use crate::http::{
    input::{At, NamePath, ProjectPath, Query},
    problem::{Code, Problem, Result},
    routes::Routes,
    store::Store,
};

pub(crate) fn routes() -> Routes {
    Routes::default().with(Level::Operate, [routes!(list), routes!(get)])
}

#[derive(Serialize, ToSchema)]
#[schema(as = Notification)]
struct Shown {
    #[serde(flatten)]
    raised: Raised,
    #[schema(value_type = String, format = DateTime)]
    created_at: Timestamp,
    /// The notification was withdrawn, because its call no longer needs a person.
    withdrawn: bool,
    pushes: Vec<Push>,
}

#[derive(Serialize, ToSchema)]
struct Push {
    device: String,
    status: PushStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    error: Option<Fault>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum PushStatus {
    Pending,
    /// Expo has accepted the push.
    Accepted,
    /// Expo has handed the push to Apple or Google.
    HandedOver,
    Failed,
    Uncertain,
    Expired,
    Cancelled,
}

impl From<Sending> for Push {
    fn from(Sending { device, stage }: Sending) -> Self {
        let (status, error) = match stage {
            Stage::Pending => (PushStatus::Pending, None),
            Stage::Accepted { .. } => (PushStatus::Accepted, None),
            Stage::HandedOver => (PushStatus::HandedOver, None),
            Stage::Failed(fault) => (PushStatus::Failed, Some(fault)),
            Stage::Uncertain(fault) => (PushStatus::Uncertain, Some(fault)),
            Stage::Expired => (PushStatus::Expired, None),
            Stage::Cancelled => (PushStatus::Cancelled, None),
        };
        Self { device, status, error }
    }
}

async fn read(stream: Stream) -> Result<Option<Shown>> {
    stream.refresh().await?;
    let state = stream.view::<Notification>("notification").await?.state;
    let pushes = state.pushes.values().cloned().map(Push::from).collect();
    let withdrawn = state.is_withdrawn;
    Ok(state.raised.clone().map(|(created_at, raised)| Shown { raised, created_at, withdrawn, pushes }))
}

/// List notifications, the latest activity first
#[utoipa::path(get, path = "/v1/projects/{project}/notifications", operation_id = "list_notifications",
    params(ProjectPath, Paging), responses((status = 200, description = "A page", body = Page<Shown>)))]
async fn list(
    store: Store,
    At(at): At<ProjectPath>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Shown>>> {
    store.page_of(&at.project, KIND, paging.cursor, limit(paging.limit)?, read).await.map(Json)
}

/// Read a notification
#[utoipa::path(get, path = "/v1/projects/{project}/notifications/{name}", operation_id = "get_notification",
    params(NamePath), responses((status = 200, description = "It, and what became of each push", body = Shown)))]
async fn get(store: Store, At(at): At<NamePath>) -> Result<Json<Shown>> {
    check_id("id", &at.name)?;
    let found =
        store.with_deadline(read(store.0.stream(&StreamId::new(&at.project, [KIND, &at.name])?))).await?;
    let missing =
        || Problem::new(Code::NOTIFICATION_NOT_FOUND, format!("there is no notification {}", at.name));
    found.map(Json).ok_or_else(missing)
}
