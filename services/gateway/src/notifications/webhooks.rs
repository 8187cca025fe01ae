//! Outgoing webhooks. Their secrets go to the vault, and never come back.

use axum::{Json, extract::State, http::StatusCode};
use everturn_base::{Timestamp, obligation::Fault};
use everturn_contracts::webhook::{KIND, Selection};
use everturn_journal::Stream;
use everturn_notifications::{Declaration, Stall, Subscription, Webhooks};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{
    App,
    conversations::ProjectPath,
    definitions::NamePath,
    input::{At, Body, Query},
    page::{Page, Paging, limit},
    problem::{Code, Problem, Result},
    store::Store,
};

/// What reading adds. It is ignored when it is put back.
const READ_ONLY: [&str; 7] =
    ["name", "revision", "created_at", "status", "delivered", "delivered_at", "failure"];

#[derive(Serialize, ToSchema)]
#[schema(as = Webhook)]
pub(super) struct Shown {
    name: String,
    revision: u64,
    #[schema(value_type = String, format = DateTime)]
    created_at: Timestamp,
    url: String,
    #[serde(flatten)]
    selection: Selection,
    status: WebhookStatus,
    /// How many events it has delivered, as of a few seconds ago.
    delivered: u64,
    #[schema(value_type = Option<String>, format = DateTime)]
    delivered_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    failure: Option<WebhookFailure>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum WebhookStatus {
    Active,
    Retrying,
    /// It waits to be resumed, and loses nothing meanwhile.
    Parked,
}

/// The event that stands in the way.
#[derive(Serialize, ToSchema)]
struct WebhookFailure {
    stream: String,
    offset: u64,
    #[schema(value_type = Object)]
    error: Fault,
    tries: u32,
    #[schema(value_type = Option<String>, format = DateTime)]
    retry_at: Option<Timestamp>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Resumption {
    /// Goes on after the event that it failed at, which is never delivered.
    skip: Option<bool>,
}

async fn read(stream: Stream) -> Result<Option<Shown>> {
    let state = Subscription::read(&stream).await?.state;
    let Some(webhook) = state.webhook.clone() else { return Ok(None) };
    let failure = state.stall.clone().map(|Stall { obstacle, failures, retry_at }| WebhookFailure {
        stream: obstacle.path,
        offset: obstacle.offset,
        error: obstacle.error,
        tries: failures,
        retry_at,
    });
    Ok(Some(Shown {
        name: stream.id().name().to_owned(),
        revision: state.revision,
        created_at: state.revised_at,
        url: webhook.url,
        selection: webhook.selection,
        status: match &failure {
            None => WebhookStatus::Active,
            Some(WebhookFailure { retry_at: Some(_), .. }) => WebhookStatus::Retrying,
            Some(_) => WebhookStatus::Parked,
        },
        delivered: state.delivered,
        delivered_at: state.delivered_at,
        failure,
    }))
}

/// The webhook as it is after a change.
async fn after(
    store: &Store,
    webhooks: &Webhooks<'_>,
    name: &str,
    change: impl Future<Output = everturn_secrets::Result<()>>,
) -> Result<Json<Shown>> {
    let changing = async {
        change.await?;
        read(webhooks.stream(name)?).await
    };
    let missing = || Problem::new(Code::WebhookNotFound, format!("there is no webhook named {name}"));
    store.promptly(changing).await?.map(Json).ok_or_else(missing)
}

/// List webhooks, the latest activity first
#[utoipa::path(get, path = "/v1/projects/{project}/webhooks", operation_id = "list_webhooks",
    params(ProjectPath, Paging), responses((status = 200, description = "A page", body = Page<Shown>)))]
pub(super) async fn list(
    store: Store,
    At(at): At<ProjectPath>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Shown>>> {
    store.page_of(&at.project, KIND, paging.cursor, limit(paging.limit)?, read).await.map(Json)
}

/// Read a webhook
#[utoipa::path(get, path = "/v1/projects/{project}/webhooks/{name}", operation_id = "get_webhook",
    params(NamePath), responses((status = 200, description = "All but its secrets", body = Shown)))]
pub(super) async fn get(State(app): State<App>, store: Store, At(at): At<NamePath>) -> Result<Json<Shown>> {
    after(&store, &Webhooks::new(&store.0, &app.keyring, &at.project), &at.name, async { Ok(()) }).await
}

/// Declare a webhook
///
/// A new one gets the events from now on. A changed one keeps its place, and is tried at once.
#[utoipa::path(put, path = "/v1/projects/{project}/webhooks/{name}", operation_id = "put_webhook",
    params(NamePath), request_body = Declaration, responses((status = 200, description = "All but its secrets", body = Shown)))]
pub(super) async fn put(
    State(app): State<App>,
    store: Store,
    At(at): At<NamePath>,
    body: Body,
) -> Result<Json<Shown>> {
    let declared = body.parse_ignoring(&READ_ONLY)?;
    let webhooks = Webhooks::new(&store.0, &app.keyring, &at.project);
    after(&store, &webhooks, &at.name, webhooks.put(&at.name, &declared)).await
}

/// Resume a webhook
///
/// One that is parked or waits to retry is tried at once. Any other stays as it is.
#[utoipa::path(post, path = "/v1/projects/{project}/webhooks/{name}/resume", operation_id = "resume_webhook",
    params(NamePath, Resumption), responses((status = 200, description = "All but its secrets", body = Shown)))]
pub(super) async fn resume(
    State(app): State<App>,
    store: Store,
    At(at): At<NamePath>,
    Query(Resumption { skip }): Query<Resumption>,
) -> Result<Json<Shown>> {
    let webhooks = Webhooks::new(&store.0, &app.keyring, &at.project);
    after(&store, &webhooks, &at.name, webhooks.resume(&at.name, skip.unwrap_or_default())).await
}

/// Delete a webhook
#[utoipa::path(delete, path = "/v1/projects/{project}/webhooks/{name}", operation_id = "delete_webhook",
    params(NamePath), responses((status = 204, description = "It is gone, or never was")))]
pub(super) async fn delete(State(app): State<App>, store: Store, At(at): At<NamePath>) -> Result<StatusCode> {
    let webhooks = Webhooks::new(&store.0, &app.keyring, &at.project);
    store.promptly(async { Ok(webhooks.delete(&at.name).await?) }).await?;
    Ok(StatusCode::NO_CONTENT)
}
