//! The tools that one conversation has of its own.

use axum::{Json, http::StatusCode};
use everturn_base::Invalid;
use everturn_contracts::{
    limits,
    mounts::{Mounted, Unmounted},
    tool::Tool,
};
use everturn_descriptor::{
    api::{Page, Paging, limit},
    resource::{Checked, Declared, OnlyRevision, Revised, parse_declaration},
};
use everturn_journal::{Append, Folded, NewEvent, Outcome, Revision, Stream};
use everturn_tool_calls::checkup::Checker;
use everturn_tools_contract::{Tools, admit_mount, warnings_in_time};
use serde::Deserialize;
use utoipa::IntoParams;

use super::{ConversationPath, birth, not_found, overview};
use crate::http::{
    input::{At, Body, Query},
    problem::Result,
    store::{Store, append, append_work, gateway},
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct MountPath {
    project: String,
    id: String,
    name: String,
}

impl MountPath {
    fn stream(&self, store: &Store) -> Result<Stream> {
        Tools::validate_name("name", &self.name)?;
        store.conversation(&self.project, &self.id)
    }
}

async fn show(stream: &Stream, name: &str, (number, tool): &(u64, Tool)) -> Result<Revised<Tool>> {
    let time = stream.event_at(*number).await?.ok_or_else(not_found)?.time;
    Ok(Revised::new(name, Revision { number: *number, time, definition: tool.clone(), is_draft: false }))
}

/// List a conversation's own tools, by name
#[utoipa::path(get, path = "/v1/projects/{project}/conversations/{id}/tools", operation_id = "list_mounts",
    params(ConversationPath, Paging), responses((status = 200, description = "A page", body = Page<Revised<Tool>>)))]
pub(crate) async fn list(
    store: Store,
    At(at): At<ConversationPath>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Revised<Tool>>>> {
    let (stream, limit) = (store.conversation(&at.project, &at.id)?, limit(paging.limit)?);
    let listing = async {
        let (state, mut page) = (overview(&stream).await?.state, Page { items: Vec::new(), next: None });
        for (name, mount) in state.mounts.tools.range(paging.cursor.unwrap_or_default()..) {
            if page.items.len() == limit {
                page.next = Some(name.clone());
                break;
            }
            page.items.push(show(&stream, name, mount).await?);
        }
        Ok(Json(page))
    };
    store.with_deadline(listing).await
}

/// Read a conversation's own tool
#[utoipa::path(get, path = "/v1/projects/{project}/conversations/{id}/tools/{name}", operation_id = "get_mount",
    params(MountPath), responses((status = 200, description = "The mount", body = Revised<Tool>)))]
pub(crate) async fn get(store: Store, At(at): At<MountPath>) -> Result<Json<Revised<Tool>>> {
    let stream = at.stream(&store)?;
    let state = store.with_deadline(overview(&stream)).await?.state;
    let mount = state.mounts.tools.get(&at.name).ok_or_else(|| Tools::ABOUT.missing(&at.name))?;
    store.with_deadline(show(&stream, &at.name, mount)).await.map(Json)
}

/// Mount a tool on a conversation
///
/// Every agent of the conversation has it, in place of a project's tool of that name. It creates the conversation if
/// need be.
#[utoipa::path(put, path = "/v1/projects/{project}/conversations/{id}/tools/{name}", operation_id = "put_mount",
    params(MountPath), request_body = Tool, responses((status = 200, description = "The mount", body = Checked<Tool>)))]
pub(crate) async fn put(store: Store, At(at): At<MountPath>, body: Body) -> Result<Json<Checked<Tool>>> {
    let stream = at.stream(&store)?;
    let mounted = Mounted { name: at.name.clone(), tool: parse_declaration::<Tools>(&at.name, &body)? };
    Tools::validate_named(&at.name, &mounted.tool)?;
    let events = [birth()?, NewEvent::new(gateway(), &mounted)?];
    let mounting = async {
        admit_mount(&store.0, &at.project, &mounted.tool).await?;
        loop {
            let Folded { offset, state, .. } = overview(&stream).await?;
            match state.mounts.tools.get(&at.name) {
                Some(mount) if mount.1 == mounted.tool => return show(&stream, &at.name, mount).await,
                None if state.mounts.tools.len() >= limits::TOOLS => {
                    let reason =
                        format!("is one too many: a conversation mounts {} tools at most", limits::TOOLS);
                    return Err(Invalid::new("name", reason).into());
                }
                _ => {}
            }
            let decision = Append { expect_offset: Some(offset), ..Append::of(events.clone()) };
            if let Outcome::Committed(offsets) = append_work(&stream, decision, body.bytes(), Ok(())).await? {
                return show(&stream, &at.name, &(offsets[1], mounted.tool.clone())).await;
            }
        }
    };
    let (mount, mut checker) = (store.with_deadline(mounting).await?, Checker::new(&store.0, &at.project));
    for (name, (_, tool)) in &store.with_deadline(overview(&stream)).await?.state.mounts.tools {
        checker.assume(name, tool);
    }
    let warnings = warnings_in_time(&store.0, checker.tool(&mount.name, &mount.definition)).await;
    Ok(Json(Checked::new(mount, &warnings)))
}

/// Revoke a conversation's own tool
#[utoipa::path(delete, path = "/v1/projects/{project}/conversations/{id}/tools/{name}", operation_id = "delete_mount",
    params(MountPath, OnlyRevision), responses((status = 204, description = "It is gone, or never was")))]
pub(crate) async fn delete(
    store: Store,
    At(at): At<MountPath>,
    Query(only): Query<OnlyRevision>,
) -> Result<StatusCode> {
    let stream = at.stream(&store)?;
    let Folded { incarnation, state, .. } = store.with_deadline(overview(&stream)).await?;
    let mounted = state.mounts.tools.get(&at.name).map(|(revision, _)| *revision);
    if let Some(revision) = mounted.filter(|revision| only.revision.is_none_or(|only| only == *revision)) {
        let event = NewEvent::new(gateway(), &Unmounted { name: at.name, revision })?;
        let fact = Append { incarnation: Some(incarnation), ..Append::of([event]) };
        let _stored_or_removed = store.with_deadline(append(&stream, fact)).await?;
    }
    Ok(StatusCode::NO_CONTENT)
}
