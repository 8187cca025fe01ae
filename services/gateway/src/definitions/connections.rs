//! Connections are read and listed like any definition. Their credentials go to the vault, and never come back.

use axum::{Json, extract::State, http::StatusCode};
use everturn_base::Invalid;
use everturn_contracts::connection::{self, Connection};
use everturn_hooks::{Connections, Declaration};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::{Declared, NamePath, Revised, agents};
use crate::{
    App,
    conversations::ProjectPath,
    input::{At, Body, Query},
    page::{Page, Paging},
    problem::{Code, Result},
    store::Store,
};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// What reading adds. It is ignored when it is put back.
const READ_ONLY: [&str; 5] = ["name", "revision", "created_at", "credentials", "hook"];

/// Its other fields, credentials among them, depend on its kind.
#[derive(Serialize, ToSchema)]
#[schema(as = Connection)]
pub(crate) struct Shown {
    /// The vendor, such as `slack`.
    kind: String,
    /// The default is `default`.
    #[serde(skip_serializing_if = "Option::is_none")]
    agent: Option<String>,
    /// The vendor's base address.
    #[serde(skip_serializing_if = "Option::is_none")]
    api_url: Option<String>,
    #[serde(flatten)]
    settings: Map<String, Value>,
    /// The names of the credentials that it has.
    #[schema(read_only, required = false)]
    credentials: Vec<String>,
    /// The path of its webhook.
    #[schema(read_only, required = false)]
    hook: String,
}

impl Declared for Connection {
    const NOUN: &str = "connection";
    const NOT_FOUND: Code = Code::ConnectionNotFound;

    fn validate(&self) -> std::result::Result<(), Invalid> {
        everturn_hooks::kind(&self.kind).map(drop)
    }

    fn check_name(name: &str) -> std::result::Result<(), Invalid> {
        connection::check_name("name", name)
    }
}

fn show(
    project: &str,
    Revised { name, revision, created_at, definition }: Revised<Connection>,
) -> Revised<Shown> {
    let Connection { kind, agent, api_url, settings, credentials, .. } = definition;
    let hook =
        format!("/hooks/{}/{}", utf8_percent_encode(project, ESCAPED), utf8_percent_encode(&name, ESCAPED));
    Revised {
        name,
        revision,
        created_at,
        definition: Shown { kind, agent, api_url, settings, credentials, hook },
    }
}

/// List connections, the latest changed first
#[utoipa::path(get, path = "/v1/projects/{project}/connections", operation_id = "list_connections",
    params(ProjectPath, Paging), responses((status = 200, description = "A page", body = Page<Revised<Shown>>)))]
pub(crate) async fn list(
    store: Store,
    At(at): At<ProjectPath>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Revised<Shown>>>> {
    let Page { items, next } = store.definitions(&at.project).list(paging).await?;
    Ok(Json(Page { items: items.into_iter().map(|item| show(&at.project, item)).collect(), next }))
}

/// Read a connection
#[utoipa::path(get, path = "/v1/projects/{project}/connections/{name}", operation_id = "get_connection",
    params(NamePath), responses((status = 200, description = "All but its credentials", body = Revised<Shown>)))]
pub(crate) async fn get(store: Store, At(at): At<NamePath>) -> Result<Json<Revised<Shown>>> {
    Ok(Json(show(&at.project, store.definitions(&at.project).get(&at.name).await?)))
}

/// Declare a connection
///
/// The body is the whole connection, with its credentials. It becomes a new revision only if something differs.
#[utoipa::path(put, path = "/v1/projects/{project}/connections/{name}", operation_id = "put_connection",
    params(NamePath), request_body = Shown, responses((status = 200, description = "All but its credentials", body = Revised<Shown>)))]
pub(crate) async fn put(
    State(app): State<App>,
    store: Store,
    At(at): At<NamePath>,
    body: Body,
) -> Result<Json<Revised<Shown>>> {
    let mut fields: Map<String, Value> = body.parse()?;
    if fields.get("name").is_some_and(|given| *given != at.name) {
        return Err(Invalid::new("name", "differs from the name in the path").into());
    }
    fields.retain(|field, _| !READ_ONLY.contains(&field.as_str()));
    let declared = Declaration::parse(fields)?;
    if let Some(agent) = declared.agent() {
        agents::check_addressee(&store, &at.project, agent, None).await?;
    }
    let connections = Connections::new(&store.0, &app.keyring);
    let revision =
        store.promptly(async { Ok(connections.put(&at.project, &at.name, &declared).await?) }).await?;
    Ok(Json(show(&at.project, Revised::new(&at.name, revision))))
}

/// Delete a connection
///
/// Its conversations stay.
#[utoipa::path(delete, path = "/v1/projects/{project}/connections/{name}", operation_id = "delete_connection",
    params(NamePath), responses((status = 204, description = "It is gone, or never was")))]
pub(crate) async fn delete(State(app): State<App>, store: Store, At(at): At<NamePath>) -> Result<StatusCode> {
    Connection::check_name(&at.name)?;
    let connections = Connections::new(&store.0, &app.keyring);
    store.promptly(async { Ok(connections.delete(&at.project, &at.name).await?) }).await?;
    Ok(StatusCode::NO_CONTENT)
}
