//! The processors that have joined this installation, users' own among them. The gateway links none.

mod state;

use axum::{Json, extract::State, http::StatusCode};
use everturn_base::StreamId;
use everturn_descriptor::api::{Level, Page, limit};
use everturn_fleet::{Contract, KnownEvent};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use crate::http::{
    app::App,
    input::{At, ProjectPath, Query},
    problem::Result,
    routes::Routes,
    store::Store,
};

pub(crate) fn routes() -> Routes {
    Routes::default()
        .with(Level::Operate, [routes!(list), routes!(state::get)])
        .with(Level::Root, [routes!(forget)])
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Filter {
    /// Lists only the processors that fold the stream with this path.
    stream: Option<String>,
    /// The `next` value of the previous page.
    cursor: Option<String>,
    limit: Option<usize>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct ProcessorPath {
    /// The processor's id, `DOMAIN.NAME`.
    processor: String,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Processor {
    /// The processor's id, `DOMAIN.NAME`.
    id: String,
    domain: String,
    name: String,
    /// What the paths of its streams begin with, such as `app/orders/`.
    streams: String,
    events: Vec<ProcessorEvent>,
}

#[derive(Serialize, ToSchema)]
struct ProcessorEvent {
    r#type: String,
    /// Whether clients may append it.
    public: bool,
    /// The JSON Schema that a client's payload must pass.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    schema: Option<Value>,
}

impl From<&Contract> for Processor {
    fn from(contract: &Contract) -> Self {
        let event = |(name, known): (&String, &KnownEvent)| {
            let schema = match known {
                KnownEvent::Public(schema) => Some(schema.clone()),
                KnownEvent::Private => None,
            };
            ProcessorEvent { r#type: name.clone(), public: schema.is_some(), schema }
        };
        Self {
            id: contract.id(),
            domain: contract.domain.clone(),
            name: contract.name.clone(),
            streams: contract.streams.iter().map(|segment| format!("{segment}/")).collect(),
            events: contract.events.iter().map(event).collect(),
        }
    }
}

/// List the processors that have ever started and that serve the project, by id
#[utoipa::path(get, path = "/v1/projects/{project}/processors", operation_id = "list_processors",
    params(ProjectPath, Filter), responses((status = 200, description = "A page", body = Page<Processor>)))]
pub(crate) async fn list(
    State(app): State<App>,
    store: Store,
    At(at): At<ProjectPath>,
    Query(filter): Query<Filter>,
) -> Result<Json<Page<Processor>>> {
    let stream = filter.stream.map(|path| StreamId::parse(&at.project, &path)).transpose()?;
    let (mut contracts, limit) = (app.contracts(&store, stream.as_ref()).await?, limit(filter.limit)?);
    contracts
        .retain(|contract| contract.projects.include(&at.project) && Some(contract.id()) >= filter.cursor);
    contracts.sort_by_key(|contract| contract.id());
    let items = contracts.iter().take(limit).map(|contract| Processor::from(&**contract)).collect();
    Ok(Json(Page { items, next: contracts.get(limit).map(|contract| contract.id()) }))
}

/// Forget a processor that is retired
///
/// Its event types are then no longer checked. A worker that hosts it brings it back when it starts.
#[utoipa::path(delete, path = "/v1/processors/{processor}", operation_id = "forget_processor",
    params(ProcessorPath), responses((status = 204, description = "It is gone, or never was")))]
pub(crate) async fn forget(
    State(app): State<App>,
    store: Store,
    At(at): At<ProcessorPath>,
) -> Result<StatusCode> {
    if let Some(contract) = app.contracts(&store, None).await?.iter().find(|it| it.id() == at.processor) {
        let forgetting = async {
            everturn_journal::about_to_write().await?;
            Ok(everturn_fleet::forget(&store.0, contract).await?)
        };
        store.with_deadline(forgetting).await?;
    }
    Ok(StatusCode::NO_CONTENT)
}
