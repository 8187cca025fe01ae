//! A conversation's sandbox.

use std::collections::BTreeMap;

use axum::{Json, http::StatusCode};
use everturn_journal::{Append, Folded, NewEvent, Stream};
use everturn_workspace_contract::sandbox::{Created, Destroyed, Sandbox, VariablesPatched};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::decide;
use crate::{
    conversations::ConversationPath,
    http::{
        input::{At, Body},
        problem::{Code, Problem, Result},
        store::{Store, append, gateway},
    },
};

#[derive(Serialize, ToSchema)]
#[schema(as = Sandbox)]
pub(super) struct Shown {
    /// Whether the sandbox has been started, and not stopped since.
    running: bool,
    variables: BTreeMap<String, String>,
}

#[derive(Deserialize, ToSchema)]
struct SandboxPatch {
    /// The variables to merge into the sandbox's own. `null` unsets a variable.
    variables: BTreeMap<String, Option<String>>,
}

async fn fold(stream: &Stream) -> Result<Folded<Sandbox>> {
    stream.refresh().await?;
    Ok(stream.view("sandbox").await?)
}

/// Read a conversation's sandbox
#[utoipa::path(get, path = "/v1/projects/{project}/conversations/{id}/sandbox", operation_id = "get_sandbox",
    params(ConversationPath), responses((status = 200, description = "The sandbox", body = Shown)))]
pub(super) async fn get(store: Store, At(at): At<ConversationPath>) -> Result<Json<Shown>> {
    let state = store.with_deadline(fold(&store.conversation(&at.project, &at.id)?)).await?.state;
    if !state.exists {
        return Err(Problem::new(Code::SANDBOX_NOT_FOUND, "this conversation has no sandbox"));
    }
    Ok(Json(Shown { running: state.started.is_some(), variables: state.variables.clone() }))
}

/// Set and unset the variables that commands get
///
/// It creates the sandbox and the conversation if need be, and starts nothing.
#[utoipa::path(patch, path = "/v1/projects/{project}/conversations/{id}/sandbox", operation_id = "patch_sandbox",
    params(ConversationPath), request_body = SandboxPatch, responses((status = 200, description = "The sandbox", body = Shown)))]
pub(super) async fn patch(store: Store, At(at): At<ConversationPath>, body: Body) -> Result<Json<Shown>> {
    let (stream, SandboxPatch { variables }) =
        (store.conversation(&at.project, &at.id)?, body.parse_ignoring(&["running"])?);
    let patch = VariablesPatched { variables };
    let patching = async {
        loop {
            let Folded { offset, state, .. } = fold(&stream).await?;
            let variables = state.patched(&patch)?;
            let created = (!state.exists).then(|| NewEvent::new(gateway(), &Created {})).transpose()?;
            let is_as_wanted = state.exists && variables == state.variables;
            if is_as_wanted || decide(&stream, offset, created, &patch).await? {
                return Ok(Json(Shown { running: state.started.is_some(), variables }));
            }
        }
    };
    store.with_deadline(patching).await
}

/// Destroy a conversation's sandbox
///
/// Its variables are forgotten, and the files stay. A command that is running is left to end.
#[utoipa::path(delete, path = "/v1/projects/{project}/conversations/{id}/sandbox", operation_id = "destroy_sandbox",
    params(ConversationPath), responses((status = 204, description = "It is gone, or never was")))]
pub(super) async fn destroy(store: Store, At(at): At<ConversationPath>) -> Result<StatusCode> {
    let stream = store.conversation(&at.project, &at.id)?;
    let Folded { incarnation, state, .. } = store.with_deadline(fold(&stream)).await?;
    if state.exists {
        let fact = Append {
            incarnation: Some(incarnation),
            ..Append::of([NewEvent::new(gateway(), &Destroyed {})?])
        };
        let _stored_or_removed = store.with_deadline(append(&stream, fact)).await?;
    }
    Ok(StatusCode::NO_CONTENT)
}
