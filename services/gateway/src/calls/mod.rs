//! Tool calls, as operators see them.

pub(crate) mod approvals;
mod inbox;
pub(crate) mod outcomes;
mod track;

use axum::{
    Json,
    http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS},
    response::{IntoResponse, Response},
};
use everturn_base::{Invalid, StreamId};
use everturn_contracts::{
    calls::{Call, CallStatus},
    inbox::Tray,
};
use everturn_journal::Stream;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use self::{
    inbox::Search,
    track::{Tracked, may_change},
};
use crate::{
    conversations::{self, ConversationPath, ProjectPath},
    input::{At, Query, offset_id},
    page::{Page, limit},
    problem::{Code, Problem, Result},
    store::Store,
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct CallPath {
    project: String,
    id: String,
    call: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct Filter {
    turn: Option<u64>,
    status: Option<CallStatus>,
    /// The `next` of the page before.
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
    /// The `next` of the page before.
    #[serde(alias = "after")]
    cursor: Option<u64>,
    limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct ProjectCall {
    conversation: String,
    /// Set if the conversation is a thread in a channel, such as `slack`. Pass it as `?channel=` to reach that.
    #[serde(skip_serializing_if = "Option::is_none")]
    channel: Option<String>,
    #[serde(flatten)]
    call: Call,
}

fn not_found() -> Problem {
    Problem::new(Code::CallNotFound, "there is no such call")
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
    At(at): At<ProjectPath>,
    Query(filter): Query<ProjectFilter>,
) -> Result<Json<Page<ProjectCall>>> {
    if filter.status != CallStatus::Uncertain {
        return Err(
            Invalid::new("status", "must be `uncertain`; other calls are listed by conversation").into()
        );
    }
    let search = Search {
        tray: Tray::UncertainCalls,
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
    store.promptly(track::scan(&stream, after, turn.as_ref(), filter.status, limit)).await.map(Json)
}

/// Read a call
#[utoipa::path(get, path = "/v1/projects/{project}/conversations/{id}/calls/{call}", operation_id = "get_call",
    params(CallPath), responses((status = 200, description = "The call", body = Call)))]
pub(crate) async fn get(store: Store, At(at): At<CallPath>) -> Result<Json<Call>> {
    let (stream, id) = at.locate(&store)?;
    Ok(Json(store.promptly(find(&stream, id)).await?.call))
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
                Err(Problem::new(Code::CallHasNoResult, "this call has no result; read its `status`"))
            }
        }
    };
    let as_text = [(CONTENT_TYPE, "text/plain; charset=utf-8"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
    Ok((as_text, store.promptly(reading).await?).into_response())
}
