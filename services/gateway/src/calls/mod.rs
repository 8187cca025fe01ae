//! Tool calls, as operators see them.

pub(crate) mod approvals;
mod edits;
mod inbox;
pub(crate) mod outcomes;
mod track;

use axum::{
    Json,
    body::Bytes,
    http::header::{CONTENT_DISPOSITION, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS},
    response::{IntoResponse, Response},
};
use everturn_base::{Invalid, StreamId};
use everturn_contracts::{
    calls::{Call, CallStatus},
    conversation::File,
};
use everturn_descriptor::api::{Level, Page, limit};
use everturn_journal::Stream;
use everturn_projects_contract::inbox::Inbox;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use self::{
    inbox::Search,
    track::{Tracked, may_change},
};
use crate::{
    conversations::{self, ConversationPath},
    http::{
        caller::Caller,
        input::{At, ProjectPath, Query, offset_id},
        problem::{Code, Problem, Result},
        routes::{Access, Routes},
        store::Store,
    },
};

pub(crate) fn routes() -> Routes {
    Routes::default()
        .with(
            Access::from(Level::Chat).for_tenants().audited_by_handler(),
            [routes!(approvals::list), routes!(approvals::get, approvals::decide)],
        )
        .with(
            Access::from(Level::Operate).for_tenants(),
            [
                routes!(uncertain),
                routes!(list),
                routes!(get),
                routes!(result, outcomes::report),
                routes!(file),
                routes!(outcomes::resolve),
            ],
        )
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct CallPath {
    project: String,
    id: String,
    call: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct CallFilePath {
    project: String,
    id: String,
    call: String,
    /// The file's index in the call's `files`, counted from 0.
    index: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Filter {
    turn: Option<u64>,
    status: Option<CallStatus>,
    /// The `next` value of the previous page.
    #[serde(alias = "after")]
    cursor: Option<u64>,
    limit: Option<usize>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct ProjectFilter {
    /// Must be `uncertain`.
    status: CallStatus,
    user: Option<String>,
    tenant: Option<String>,
    /// The `next` value of the previous page.
    #[serde(alias = "after")]
    cursor: Option<u64>,
    limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct ProjectCall {
    conversation: String,
    /// The channel, such as `slack`, if the conversation is a thread in one. Pass it as `?channel=` to reach that
    /// conversation.
    #[serde(skip_serializing_if = "Option::is_none")]
    channel: Option<String>,
    #[serde(flatten)]
    call: Call,
}

fn not_found() -> Problem {
    Problem::new(Code::CALL_NOT_FOUND, "there is no such call")
}

impl CallPath {
    fn locate(&self, store: &Store) -> Result<(Stream, u64)> {
        Ok((store.conversation(&self.project, &self.id)?, offset_id(&self.call).ok_or_else(not_found)?))
    }
}

async fn find(stream: &Stream, id: u64) -> Result<Tracked> {
    Tracked::read(stream, id, may_change).await?.ok_or_else(not_found)
}

/// List a project's uncertain calls, newest first
#[utoipa::path(get, path = "/v1/projects/{project}/calls", operation_id = "list_uncertain_calls",
    params(ProjectPath, ProjectFilter), responses((status = 200, description = "A page", body = Page<ProjectCall>)))]
pub(crate) async fn uncertain(
    store: Store,
    caller: Caller,
    At(at): At<ProjectPath>,
    Query(filter): Query<ProjectFilter>,
) -> Result<Json<Page<ProjectCall>>> {
    if filter.status != CallStatus::Uncertain {
        return Err(
            Invalid::new("status", "must be `uncertain`; other calls are listed by conversation").into()
        );
    }
    let search = Search {
        caller: &caller,
        inbox: Inbox::UncertainCalls,
        is_open: true,
        conversation: None,
        user: filter.user.as_deref(),
        tenant: filter.tenant.as_deref(),
        before: filter.cursor,
        limit: limit(filter.limit)?,
        may_matter: may_change,
    };
    let show = |stream: &StreamId, call: Call| {
        (call.status == CallStatus::Uncertain).then(|| ProjectCall {
            conversation: conversations::id_of(stream),
            channel: conversations::channel_of(stream),
            call,
        })
    };
    search.run(&store, &at.project, show).await.map(Json)
}

/// List a conversation's calls, oldest first
#[utoipa::path(get, path = "/v1/projects/{project}/conversations/{id}/calls", operation_id = "list_calls",
    params(ConversationPath, Filter), responses((status = 200, description = "A page", body = Page<Call>)))]
pub(crate) async fn list(
    store: Store,
    At(at): At<ConversationPath>,
    Query(filter): Query<Filter>,
) -> Result<Json<Page<Call>>> {
    let (stream, limit) = (store.conversation(&at.project, &at.id)?, limit(filter.limit)?);
    let (after, turn) =
        (filter.cursor.max(filter.turn).unwrap_or(0), filter.turn.map(|turn| turn.to_string()));
    store.with_deadline(track::scan(&stream, after, turn.as_ref(), filter.status, limit)).await.map(Json)
}

/// Read a call
#[utoipa::path(get, path = "/v1/projects/{project}/conversations/{id}/calls/{call}", operation_id = "get_call",
    params(CallPath), responses((status = 200, description = "The call", body = Call)))]
pub(crate) async fn get(store: Store, At(at): At<CallPath>) -> Result<Json<Call>> {
    let (stream, id) = at.locate(&store)?;
    Ok(Json(store.with_deadline(find(&stream, id)).await?.call))
}

/// Read a call's whole result
#[utoipa::path(get, path = "/v1/projects/{project}/conversations/{id}/calls/{call}/result", operation_id = "get_call_result",
    params(CallPath), responses((status = 200, description = "The result", content_type = "text/plain", body = String)))]
pub(crate) async fn result(store: Store, At(at): At<CallPath>) -> Result<Response> {
    let (stream, id) = at.locate(&store)?;
    let reading = async {
        let Tracked { call, whole, .. } = find(&stream, id).await?;
        match (whole, call.result) {
            (Some(blob), _) => stream.blob(&blob).await?.ok_or_else(not_found),
            (None, Some(text)) => Ok(text.into()),
            (None, None) => {
                Err(Problem::new(Code::CALL_HAS_NO_RESULT, "this call has no result; read its `status`"))
            }
        }
    };
    let as_text = [(CONTENT_TYPE, "text/plain; charset=utf-8"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
    Ok((as_text, store.with_deadline(reading).await?).into_response())
}

/// Download a file of a call's result
#[utoipa::path(get, path = "/v1/projects/{project}/conversations/{id}/calls/{call}/files/{index}", operation_id = "get_call_file",
    params(CallFilePath), responses((status = 200, description = "The file, with its own media type", content_type = "application/octet-stream", body = Vec<u8>)))]
pub(crate) async fn file(store: Store, At(at): At<CallFilePath>) -> Result<Response> {
    let CallFilePath { project, id, call, index } = at;
    let (stream, id) = CallPath { project, id, call }.locate(&store)?;
    let missing = || Problem::new(Code::FILE_NOT_FOUND, "this call's result has no such file").field("index");
    let reading = async {
        let files = find(&stream, id).await?.files;
        let file = index.parse().ok().and_then(|index| files.into_iter().nth(index)).ok_or_else(missing)?;
        Ok((stream.blob(&file.blob).await?.ok_or_else(missing)?, file))
    };
    let (bytes, file) = store.with_deadline(reading).await?;
    Ok(download(&file, bytes))
}

/// Answers with a file that a tool or a user has made.
pub(crate) fn download(file: &File, bytes: Bytes) -> Response {
    let name = utf8_percent_encode(&file.name, NON_ALPHANUMERIC);
    // Its maker chose the type, so a browser must never run the file as a page of this origin.
    let headers = [
        (CONTENT_TYPE, file.media_type.as_str()),
        (CONTENT_DISPOSITION, &format!("attachment; filename*=UTF-8''{name}")),
        (CONTENT_SECURITY_POLICY, "sandbox"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    (headers, bytes).into_response()
}
