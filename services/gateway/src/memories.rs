//! What agents remember of a user, which people can read, correct and delete.

use axum::{Json, http::StatusCode};
use everturn_agent_contract::memory::{self, Changed, Operation, Stamp, WrittenBy, file_path, rewrite};
use everturn_base::Timestamp;
use everturn_contracts::conversation::Principal;
use everturn_descriptor::api::Level;
use everturn_journal::{Append, NewEvent, Outcome, Stream};
use everturn_projects_contract::erasure_record::record_stream;
use everturn_workspace_contract::files::Edit;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use crate::{
    accounts::{InTenant, UserPath},
    http::{
        caller::Caller,
        input::{At, Body, Query},
        problem::Result,
        routes::{Access, Routes},
        store::{GATEWAY, Store, append, append_work, gateway},
    },
};

pub(crate) fn routes() -> Routes {
    Routes::default().with(
        Access::from(Level::Operate).for_tenants(),
        [routes!(get, remove), routes!(write, edit, delete)],
    )
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct InMemory {
    project: String,
    user: String,
    /// The file's path, such as `notes.md`.
    path: String,
}

#[derive(Deserialize, ToSchema)]
pub(crate) struct MemoryText {
    /// The file's whole text. A line that the file has already keeps its time and its sources.
    text: String,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Memory {
    files: Vec<MemoryFile>,
}

#[derive(Serialize, ToSchema)]
struct MemoryFile {
    path: String,
    lines: Vec<MemoryLine>,
}

#[derive(Serialize, ToSchema)]
struct MemoryLine {
    text: String,
    #[schema(value_type = String, format = DateTime)]
    written_at: Timestamp,
    by: WrittenBy,
    /// The turns that wrote this line, or a line that it was made from, oldest first.
    sources: Vec<MemorySource>,
}

#[derive(PartialEq, Serialize, ToSchema)]
struct MemorySource {
    conversation: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    channel: Option<String>,
    turn: String,
}

impl From<&memory::Line> for MemoryLine {
    fn from(line: &memory::Line) -> Self {
        let mut sources = Vec::from_iter(line.sources.iter().map(|source| MemorySource {
            conversation: source.place.conversation.name().to_owned(),
            channel: source.place.conversation.channel().map(str::to_owned),
            turn: source.turn.to_string(),
        }));
        // One turn may have made several calls.
        sources.dedup();
        Self { text: line.text.clone(), written_at: line.written_at, by: line.by, sources }
    }
}

fn stream(store: &Store, project: &str, principal: &Principal) -> Result<Stream> {
    Ok(store.0.stream(&memory::stream(project, principal)?))
}

/// Read what agents remember of a user
#[utoipa::path(get, path = "/v1/projects/{project}/users/{user}/memory", operation_id = "get_memory",
    params(UserPath, InTenant), responses((status = 200, description = "The files, if there are any", body = Memory)))]
pub(crate) async fn get(
    store: Store,
    caller: Caller,
    At(at): At<UserPath>,
    Query(tenant): Query<InTenant>,
) -> Result<Json<Memory>> {
    let stream = stream(&store, &at.project, &tenant.principal(&caller, &at.user)?)?;
    let state = store.with_deadline(async { Ok(memory::open(&stream).await?.state) }).await?;
    let files = state.files.iter().map(|(path, lines)| MemoryFile {
        path: path.clone(),
        lines: lines.iter().map(MemoryLine::from).collect(),
    });
    Ok(Json(Memory { files: files.collect() }))
}

/// Delete a user's memory, with all that it has ever held
#[utoipa::path(delete, path = "/v1/projects/{project}/users/{user}/memory", operation_id = "delete_memory",
    params(UserPath, InTenant), responses((status = 204, description = "It is gone, or never was")))]
pub(crate) async fn remove(
    store: Store,
    caller: Caller,
    At(at): At<UserPath>,
    Query(tenant): Query<InTenant>,
) -> Result<StatusCode> {
    let stream = stream(&store, &at.project, &tenant.principal(&caller, &at.user)?)?;
    store.with_deadline(async { Ok(record_stream(&stream).await?) }).await?;
    store.with_deadline(async { Ok(rewrite::remove(&stream, GATEWAY).await?) }).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Create or replace a file of a user's memory
#[utoipa::path(put, path = "/v1/projects/{project}/users/{user}/memory/files/{*path}", operation_id = "write_memory_file",
    params(InMemory, InTenant), request_body = MemoryText, responses((status = 204, description = "It is written")))]
pub(crate) async fn write(
    store: Store,
    caller: Caller,
    At(at): At<InMemory>,
    Query(tenant): Query<InTenant>,
    body: Body,
) -> Result<StatusCode> {
    let MemoryText { text } = body.parse()?;
    change(&store, &tenant.principal(&caller, &at.user)?, &at, Operation::Write(text)).await
}

/// Replace a passage in a file of a user's memory
#[utoipa::path(patch, path = "/v1/projects/{project}/users/{user}/memory/files/{*path}", operation_id = "edit_memory_file",
    params(InMemory, InTenant), request_body = Edit, responses((status = 204, description = "It is edited")))]
pub(crate) async fn edit(
    store: Store,
    caller: Caller,
    At(at): At<InMemory>,
    Query(tenant): Query<InTenant>,
    body: Body,
) -> Result<StatusCode> {
    let edit: Edit = body.parse()?;
    change(&store, &tenant.principal(&caller, &at.user)?, &at, Operation::Edit(edit)).await
}

/// Delete a file of a user's memory
#[utoipa::path(delete, path = "/v1/projects/{project}/users/{user}/memory/files/{*path}", operation_id = "delete_memory_file",
    params(InMemory, InTenant), responses((status = 204, description = "It is gone, or never was")))]
pub(crate) async fn delete(
    store: Store,
    caller: Caller,
    At(at): At<InMemory>,
    Query(tenant): Query<InTenant>,
) -> Result<StatusCode> {
    change(&store, &tenant.principal(&caller, &at.user)?, &at, Operation::Delete).await
}

async fn change(
    store: &Store,
    principal: &Principal,
    at: &InMemory,
    operation: Operation,
) -> Result<StatusCode> {
    let (stream, path) = (stream(store, &at.project, principal)?, file_path("path", &at.path)?);
    let changing = async {
        loop {
            let folded = memory::open(&stream).await?;
            let stamp = Stamp { by: WrittenBy::Person, time: store.0.host().now(), source: None };
            let splices = folded.state.plan(&path, &operation, &stamp)?;
            if splices.is_empty() {
                return Ok(StatusCode::NO_CONTENT);
            }
            let is_cleanup = splices.values().all(|splice| splice.lines.is_empty());
            let event =
                NewEvent::new(gateway(), &Changed { by: WrittenBy::Person, conversation: None, splices })?;
            let bytes = event.payload.json().len();
            let decision = Append { expect_offset: Some(folded.offset), is_cleanup, ..Append::of([event]) };
            let outcome = if is_cleanup {
                append(&stream, decision).await?
            } else {
                append_work(&stream, decision, bytes, Ok(())).await?
            };
            if matches!(outcome, Outcome::Committed(_)) {
                return Ok(StatusCode::NO_CONTENT);
            }
        }
    };
    store.with_deadline(changing).await
}
