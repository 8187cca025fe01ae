//! Requesting an erasure, which the projects domain then sees through.

use axum::{Json, http::StatusCode};
use everturn_base::{
    EventSet, Invalid,
    obligation::{Outcome, Settled},
};
use everturn_contracts::{audit::Act, conversation::Principal, turns::TurnError};
use everturn_descriptor::api::Level;
use everturn_journal::{Append, NewEvent};
use everturn_projects_contract::{
    erasure::{self, Erasure, Status, UserErased},
    erasure_record::{self, record},
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use crate::{
    conversations,
    http::{
        audit,
        caller::Caller,
        input::{At, Body, ProjectPath},
        problem::{Code, Problem, Result},
        routes::{Access, Routes},
        store::{InChannel, Store, append, gateway},
    },
};

pub(crate) fn routes() -> Routes {
    Routes::default().with(Access::from(Level::Admin).audited_by_handler(), [routes!(request), routes!(get)])
}

/// What to erase. It holds either `conversation` or `principal`.
#[derive(Deserialize, ToSchema)]
#[schema(as = ErasureRequest)]
pub(crate) struct Subject {
    conversation: Option<String>,
    /// The conversation's `channel`, if it has one.
    channel: Option<String>,
    /// Erases the conversations that have exactly this principal and those in which it spoke, with the user's memory,
    /// accounts, schedules, chat tokens and devices.
    principal: Option<Principal>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Erasure)]
pub(crate) struct Progress {
    id: String,
    status: Status,
    /// How many conversations were erased, once it is done.
    #[serde(skip_serializing_if = "Option::is_none")]
    conversations: Option<u64>,
    /// What else was erased, once the erasure of a principal is done.
    #[serde(skip_serializing_if = "Option::is_none")]
    user: Option<UserErased>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<TurnError>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct ErasurePath {
    project: String,
    id: String,
}

/// Erase a conversation, or all those of a principal
///
/// Once it is accepted it is carried out, whatever becomes of the caller. Repeats are harmless.
#[utoipa::path(post, path = "/v1/projects/{project}/erasures", operation_id = "request_erasure", params(ProjectPath),
    request_body = Subject, responses((status = 202, description = "The erasure", body = Progress)))]
pub(crate) async fn request(
    store: Store,
    caller: Caller,
    At(at): At<ProjectPath>,
    body: Body,
) -> Result<(StatusCode, Json<Progress>)> {
    let id = hex::encode(store.0.host().random::<12>());
    let (erasure, subject) = match body.parse()? {
        Subject { conversation: Some(name), channel, principal: None } => {
            let store = Store(store.0.clone(), channel.map(|channel| InChannel { channel }));
            let stream = store.conversation(&at.project, &name)?;
            let head = store.with_deadline(async { Ok(stream.refresh().await?) }).await?;
            // A conversation that was removed may not be purged yet, so only one that never existed is refused.
            if head.offset == 0 {
                return Err(conversations::not_found());
            }
            let subject =
                erasure_record::Subject::Stream { path: stream.id().path(), erasure: Some(id.clone()) };
            (Erasure::Conversation { stream: stream.id().clone(), incarnation: head.incarnation }, subject)
        }
        Subject { conversation: None, channel: None, principal: Some(principal) } => {
            principal.check()?;
            (
                Erasure::Principal(principal.clone()),
                erasure_record::Subject::User { principal, erasure: id.clone() },
            )
        }
        _ => return Err(Invalid::new("body", "must hold either `conversation` or `principal`").into()),
    };
    let (stream, event) =
        (store.0.stream(&erasure::stream(&at.project, &id)?), NewEvent::new(gateway(), &erasure)?);
    let request = Append { is_cleanup: true, ..Append::of([event]) };
    let act = Act::new("request_erasure", format!("erasures/{id}"), audit::actor(&caller));
    let requesting = async {
        record(&store.0, &at.project, subject).await?;
        append(&stream, request).await
    };
    let _committed =
        audit::recorded_remedy(&store, &at.project, act, store.with_deadline(requesting)).await?;
    Ok((
        StatusCode::ACCEPTED,
        Json(Progress { id, status: Status::Running, conversations: None, user: None, error: None }),
    ))
}

/// Read how far an erasure is
#[utoipa::path(get, path = "/v1/projects/{project}/erasures/{id}", operation_id = "get_erasure", params(ErasurePath),
    responses((status = 200, description = "The erasure", body = Progress)))]
pub(crate) async fn get(
    store: Store,
    At(ErasurePath { project, id }): At<ErasurePath>,
) -> Result<Json<Progress>> {
    let stream = store.0.stream(&erasure::stream(&project, &id)?);
    let reading = async {
        let head = stream.refresh().await?;
        Ok(stream.event_at(head.offset).await?.filter(|_| !head.is_empty()))
    };
    let last = store
        .with_deadline(reading)
        .await?
        .ok_or_else(|| Problem::new(Code::NOT_FOUND, "there is no such erasure"))?;
    let outcome = Settled::<Erasure>::decode(&last).and_then(|settled| Some(settled.ok()?.outcome));
    let (status, conversations) = match outcome {
        None => (Status::Running, None),
        Some(Outcome::Succeeded(count)) => (Status::Done, Some(count)),
        Some(_) => (Status::Failed, None),
    };
    let before = store.with_deadline(async { Ok(stream.event_at(last.offset - 1).await?) }).await?;
    let user = conversations.and(before).and_then(|event| UserErased::decode(&event)?.ok());
    Ok(Json(Progress { id, status, conversations, user, error: outcome.as_ref().and_then(TurnError::of) }))
}
