//! A conversation's files, as its agents see them.

use axum::{
    Json,
    http::{HeaderMap, StatusCode},
    response::Response,
};
use everturn_descriptor::api::Page;
use everturn_workspace_contract::files::{Edit, Listed};
use serde::Deserialize;
use utoipa::IntoParams;

use super::files::{self, Listing, Upload};
use crate::{
    conversations::{ConversationPath, birth},
    http::{
        input::{At, Body, Query},
        problem::Result,
        store::Store,
    },
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(super) struct InConversation {
    project: String,
    id: String,
    /// The file's path, such as `notes/plan.md`.
    path: String,
}

/// List the files of a conversation, by path
#[utoipa::path(get, path = "/v1/projects/{project}/conversations/{id}/files", operation_id = "list_conversation_files",
    params(ConversationPath, Listing), responses((status = 200, description = "A page", body = Page<Listed>)))]
pub(super) async fn list(
    store: Store,
    At(at): At<ConversationPath>,
    Query(asked): Query<Listing>,
) -> Result<Json<Page<Listed>>> {
    files::list(&store, &store.conversation(&at.project, &at.id)?, asked).await
}

/// Read a file of a conversation
#[utoipa::path(get, path = "/v1/projects/{project}/conversations/{id}/files/{*path}", operation_id = "read_conversation_file", params(InConversation),
    responses((status = 200, description = "Its bytes", body = String, content_type = "application/octet-stream")))]
pub(super) async fn read(store: Store, At(at): At<InConversation>) -> Result<Response> {
    files::read(&store, &store.conversation(&at.project, &at.id)?, &at.path).await
}

/// Create or replace a file of a conversation
///
/// The body is the file's bytes. It creates the conversation if need be.
#[utoipa::path(put, path = "/v1/projects/{project}/conversations/{id}/files/{*path}", operation_id = "write_conversation_file", params(InConversation),
    request_body(content = String, content_type = "application/octet-stream"),
    responses((status = 200, description = "The file", body = Listed)))]
pub(super) async fn write(store: Store, At(at): At<InConversation>, upload: Upload) -> Result<Json<Listed>> {
    files::write(&store, &store.conversation(&at.project, &at.id)?, birth()?, &at.path, upload).await
}

/// Replace a passage in a file of a conversation
#[utoipa::path(patch, path = "/v1/projects/{project}/conversations/{id}/files/{*path}", operation_id = "edit_conversation_file",
    params(InConversation, ("Idempotency-Key" = Option<String>, Header, description = "The same key and edit are applied once")),
    request_body = Edit, responses((status = 204, description = "It is edited")))]
pub(super) async fn edit(
    store: Store,
    At(at): At<InConversation>,
    headers: HeaderMap,
    body: Body,
) -> Result<StatusCode> {
    files::edit(&store, &store.conversation(&at.project, &at.id)?, &at.path, &headers, body).await
}

/// Delete a file of a conversation, or a directory with all that is in it
#[utoipa::path(delete, path = "/v1/projects/{project}/conversations/{id}/files/{*path}", operation_id = "delete_conversation_file", params(InConversation),
    responses((status = 204, description = "It is gone, or never was")))]
pub(super) async fn delete(store: Store, At(at): At<InConversation>) -> Result<StatusCode> {
    files::delete(&store, &store.conversation(&at.project, &at.id)?, &at.path).await
}
