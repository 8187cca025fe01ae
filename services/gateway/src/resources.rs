//! The routes of every kind of resource that a descriptor lists.

use std::sync::Arc;

use axum::{
    Json,
    extract::{FromRequest, Request, State},
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::{MethodFilter, on},
};
use everturn_base::Invalid;
use everturn_descriptor::{
    api::{Level, Method, Page},
    resource::{About, Call, Context, Operation, ResourceKind},
};
use serde::{Deserialize, Serialize};
use utoipa::{
    IntoParams, ToSchema,
    openapi::{HttpMethod, Paths},
};
use utoipa_axum::{router::UtoipaMethodRouter, routes};

use crate::http::{
    app::App,
    caller::Caller,
    input::{At, Body, NamePath, ProjectPath},
    problem::Result,
    routes::Routes,
    store::Store,
};

pub(crate) fn routes() -> Routes {
    Routes::default().with(Level::Operate, [routes!(list)])
}

/// Returns the routes of all the kinds.
pub(crate) fn of_descriptors() -> Routes {
    let mut routes = Routes::default();
    for kind in ResourceKind::all() {
        for operation in (kind.operations)() {
            routes = routes.with(operation.level, [route(&kind.about, operation)]);
        }
    }
    routes
}

fn route(about: &'static About, operation: Operation) -> UtoipaMethodRouter<App> {
    let (documented, filter) = match operation.method {
        Method::Get => (HttpMethod::Get, MethodFilter::GET),
        Method::Put => (HttpMethod::Put, MethodFilter::PUT),
        Method::Post => (HttpMethod::Post, MethodFilter::POST),
        Method::Patch => (HttpMethod::Patch, MethodFilter::PATCH),
        Method::Delete => (HttpMethod::Delete, MethodFilter::DELETE),
    };
    let (mut entry, schemas) = (operation.entry.clone(), operation.schemas.clone());
    let in_path = if operation.path.contains("{name}") {
        NamePath::into_params(|| None)
    } else {
        ProjectPath::into_params(|| None)
    };
    entry.parameters.get_or_insert_default().splice(..0, in_path.into_iter().map(Into::into));
    let mut paths = Paths::new();
    paths.add_path_operation(
        format!("/v1/projects/{{project}}/{}{}", about.plural, operation.path),
        vec![documented],
        entry,
    );

    let operation = Arc::new(operation);
    let handler = move |State(app): State<App>, store: Store, At(at): At<Address>, request: Request| async move {
        let context = Context { journal: store.0, keyring: app.keyring.clone(), project: at.project };
        let name = at.name.or(about.only_name.map(str::to_owned)).unwrap_or_default();
        answer(&operation, context, name, request).await
    };
    (schemas, paths, on(filter, handler))
}

#[derive(Deserialize)]
struct Address {
    project: String,
    name: Option<String>,
}

async fn answer(operation: &Operation, context: Context, name: String, request: Request) -> Result<Response> {
    let (query, headers) = (request.uri().query().unwrap_or_default().to_owned(), request.headers().clone());
    let body = if operation.entry.request_body.is_some() {
        Body::from_request(request, &()).await.map(|body| body.0).map_err(|problem| problem.0)
    } else {
        Err(Invalid::new("body", "is not read by this route").into())
    };
    let json = operation.run(Call { context, name, query, headers, body }).await?;
    if operation.status == StatusCode::NO_CONTENT {
        return Ok(operation.status.into_response());
    }
    Ok((operation.status, [(CONTENT_TYPE, "application/json")], json).into_response())
}

/// A kind of resource that can be declared.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = ResourceKind)]
pub struct ListedKind {
    /// Its segment in paths, and its table in a file for `everturn apply`.
    pub name: String,
    /// What one of them is called.
    pub noun: String,
    /// What they are for.
    pub summary: String,
    /// It is false if a project has exactly one resource of this kind, whose path then holds no name.
    pub is_named: bool,
    /// The fields that a declaration may have.
    pub fields: Vec<String>,
    /// The values that its field `kind` may have, if those depend on the gateway.
    pub variants: Vec<String>,
}

impl From<&ResourceKind> for ListedKind {
    fn from(kind: &ResourceKind) -> Self {
        Self {
            name: kind.about.plural.to_owned(),
            noun: kind.about.noun.to_owned(),
            summary: kind.about.summary.to_owned(),
            is_named: kind.about.only_name.is_none(),
            fields: (kind.fields)(),
            variants: (kind.variants)().into_iter().map(str::to_owned).collect(),
        }
    }
}

/// Returns the kinds that the caller may read, in the order in which they are applied.
pub(crate) fn readable_by(caller: &Caller) -> Vec<ListedKind> {
    ResourceKind::all()
        .into_iter()
        .filter(|kind| caller.level() >= kind.about.read_level && caller.tenant().is_none())
        .map(Into::into)
        .collect()
}

/// List the kinds of resource that the token may read
///
/// A kind may refer to those before it.
#[utoipa::path(get, path = "/v1/projects/{project}/resources", operation_id = "list_resource_kinds",
    params(ProjectPath), responses((status = 200, description = "All of them", body = Page<ListedKind>)))]
async fn list(caller: Caller) -> Json<Page<ListedKind>> {
    Json(Page { items: readable_by(&caller), next: None })
}
