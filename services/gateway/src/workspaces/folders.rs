//! Folders, which conversations share.

use axum::{
    Json,
    http::{HeaderMap, StatusCode},
    response::Response,
};
use everturn_base::Invalid;
use everturn_descriptor::api::{Page, Paging, limit};
use everturn_journal::{Append, NewEvent, Stream};
use everturn_projects_contract::erasure_record::record_stream;
use everturn_telemetry::current_trace;
use everturn_workspace_contract::{
    files::{Edit, Listed, Workspace},
    workspace::{self, FOLDERS, FolderCreated},
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::files::{self, Listing, Upload};
use crate::http::{
    input::{At, Body, NamePath, ProjectPath, Query},
    problem::{Code, Problem, Result},
    store::{GATEWAY, Store, append_work, gateway},
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct InFolder {
    project: String,
    name: String,
    /// The file's path, such as `notes/plan.md`.
    path: String,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Folder {
    name: String,
    files: u64,
    bytes: u64,
    /// The version of the folder's tree, such as a commit, if a domain fills the folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<String>,
}

/// A folder has no settings.
#[derive(Deserialize, ToSchema)]
struct NewFolder {}

impl Folder {
    async fn read(stream: Stream) -> Result<Option<Self>> {
        let workspace = Workspace::open(&stream).await?;
        let (files, bytes, version) = match (&workspace.contents().filled, workspace.contents().usage()) {
            (Some(filled), _) => (filled.files, filled.bytes, Some(filled.version.clone())),
            (None, (files, bytes)) => (files as u64, bytes, None),
        };
        Ok(workspace.exists().then(|| Self {
            name: workspace::folder_name(stream.id()),
            files,
            bytes,
            version,
        }))
    }
}

pub(super) fn stream(store: &Store, project: &str, name: &str) -> Result<Stream> {
    Ok(store.0.stream(&workspace::folder(project, name)?))
}

pub(super) fn not_found() -> Problem {
    Problem::new(Code::FOLDER_NOT_FOUND, "there is no such folder")
}

fn birth() -> Result<NewEvent> {
    Ok(NewEvent::birth(gateway(), &FolderCreated {})?)
}

/// List folders, the latest changed first
#[utoipa::path(get, path = "/v1/projects/{project}/folders", operation_id = "list_folders",
    params(ProjectPath, Paging), responses((status = 200, description = "A page", body = Page<Folder>)))]
pub(super) async fn list(
    store: Store,
    At(at): At<ProjectPath>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Folder>>> {
    store.page_of(&at.project, FOLDERS, paging.cursor, limit(paging.limit)?, Folder::read).await.map(Json)
}

/// Read a folder's size
#[utoipa::path(get, path = "/v1/projects/{project}/folders/{name}", operation_id = "get_folder",
    params(NamePath), responses((status = 200, description = "The folder", body = Folder)))]
pub(super) async fn get(store: Store, At(at): At<NamePath>) -> Result<Json<Folder>> {
    store
        .with_deadline(Folder::read(stream(&store, &at.project, &at.name)?))
        .await?
        .map(Json)
        .ok_or_else(not_found)
}

/// Create a folder, unless it exists
#[utoipa::path(put, path = "/v1/projects/{project}/folders/{name}", operation_id = "put_folder",
    params(NamePath), request_body = NewFolder, responses((status = 200, description = "The folder", body = Folder)))]
pub(super) async fn put(store: Store, At(at): At<NamePath>, body: Body) -> Result<Json<Folder>> {
    let (stream, NewFolder {}) =
        (stream(&store, &at.project, &at.name)?, body.parse_ignoring(&["name", "files", "bytes"])?);
    if workspace::is_kept(&at.name) {
        return Err(
            Invalid::new("name", "must not hold `/`: such folders are those that domains fill").into()
        );
    }
    let _born_or_there = store.with_deadline(append_work(&stream, Append::of([birth()?]), 0, Ok(()))).await?;
    get(store, At(at)).await
}

/// Delete a folder, with all that it has ever held
///
/// Its mounts stay, and show none of its files.
#[utoipa::path(delete, path = "/v1/projects/{project}/folders/{name}", operation_id = "delete_folder",
    params(NamePath), responses((status = 204, description = "It is gone, or never was")))]
pub(super) async fn remove(store: Store, At(at): At<NamePath>) -> Result<StatusCode> {
    let stream = stream(&store, &at.project, &at.name)?;
    store.with_deadline(async { Ok(record_stream(&stream).await?) }).await?;
    store.with_deadline(async { Ok(stream.remove(GATEWAY, current_trace()).await?) }).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List the files of a folder, by path
#[utoipa::path(get, path = "/v1/projects/{project}/folders/{name}/files", operation_id = "list_folder_files",
    params(NamePath, Listing), responses((status = 200, description = "A page", body = Page<Listed>)))]
pub(super) async fn list_files(
    store: Store,
    At(at): At<NamePath>,
    Query(asked): Query<Listing>,
) -> Result<Json<Page<Listed>>> {
    files::list(&store, &stream(&store, &at.project, &at.name)?, asked).await
}

/// Read a file of a folder
#[utoipa::path(get, path = "/v1/projects/{project}/folders/{name}/files/{*path}", operation_id = "read_folder_file", params(InFolder),
    responses((status = 200, description = "Its bytes", body = String, content_type = "application/octet-stream")))]
pub(super) async fn read(store: Store, At(at): At<InFolder>) -> Result<Response> {
    files::read(&store, &stream(&store, &at.project, &at.name)?, &at.path).await
}

/// Create or replace a file of a folder
///
/// The body is the file's bytes. It creates the folder if need be.
#[utoipa::path(put, path = "/v1/projects/{project}/folders/{name}/files/{*path}", operation_id = "write_folder_file", params(InFolder),
    request_body(content = String, content_type = "application/octet-stream"),
    responses((status = 200, description = "The file", body = Listed)))]
pub(super) async fn write(store: Store, At(at): At<InFolder>, upload: Upload) -> Result<Json<Listed>> {
    files::write(&store, &stream(&store, &at.project, &at.name)?, birth()?, &at.path, upload).await
}

/// Replace a passage in a file of a folder
#[utoipa::path(patch, path = "/v1/projects/{project}/folders/{name}/files/{*path}", operation_id = "edit_folder_file",
    params(InFolder, ("Idempotency-Key" = Option<String>, Header, description = "The same key and edit are applied once")),
    request_body = Edit, responses((status = 204, description = "It is edited")))]
pub(super) async fn edit(
    store: Store,
    At(at): At<InFolder>,
    headers: HeaderMap,
    body: Body,
) -> Result<StatusCode> {
    files::edit(&store, &stream(&store, &at.project, &at.name)?, &at.path, &headers, body).await
}

/// Delete a file of a folder, or a directory with all that is in it
#[utoipa::path(delete, path = "/v1/projects/{project}/folders/{name}/files/{*path}", operation_id = "delete_folder_file", params(InFolder),
    responses((status = 204, description = "It is gone, or never was")))]
pub(super) async fn delete(store: Store, At(at): At<InFolder>) -> Result<StatusCode> {
    files::delete(&store, &stream(&store, &at.project, &at.name)?, &at.path).await
}
