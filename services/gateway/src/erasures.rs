//! Requesting an erasure, which the projects domain then sees through.

use axum::{Json, http::StatusCode};
use everturn_base::{
    EventSet, Invalid,
    obligation::{Outcome, Settled},
};
use everturn_contracts::{
    conversation::Principal,
    erasure::{self, Erasure, Status},
    turns::TurnError,
};
use everturn_journal::{Append, NewEvent};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{
    conversations::{self, ProjectPath, channel::InChannel},
    input::{At, Body},
    problem::{Code, Problem, Result},
    store::{Store, append, gateway},
};

/// One of the two.
#[derive(Deserialize, ToSchema)]
#[schema(as = ErasureRequest)]
pub(crate) struct Subject {
    conversation: Option<String>,
    /// That conversation's `channel`, if it has one.
    channel: Option<String>,
    /// Erases the conversations that have exactly this principal, and those in which it spoke.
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
    At(at): At<ProjectPath>,
    body: Body,
) -> Result<(StatusCode, Json<Progress>)> {
    let erasure = match body.parse()? {
        Subject { conversation: Some(id), channel, principal: None } => {
            let store = Store(store.0.clone(), channel.map(|channel| InChannel { channel }));
            let stream = store.conversation(&at.project, &id)?;
            let head = store.promptly(async { Ok(stream.refresh().await?) }).await?;
            // One that was removed may not be purged yet, so only one that never was is refused.
            if head.offset == 0 {
                return Err(conversations::not_found());
            }
            Erasure::Conversation { stream: stream.id().clone(), incarnation: head.incarnation }
        }
        Subject { conversation: None, channel: None, principal: Some(principal) } => {
            principal.check()?;
            Erasure::Principal(principal)
        }
        _ => return Err(Invalid::new("body", "must hold either `conversation` or `principal`").into()),
    };
    let id = hex::encode(store.0.host().random::<12>());
    let (stream, event) =
        (store.0.stream(&erasure::stream(&at.project, &id)?), NewEvent::new(gateway(), &erasure)?);
    let _committed = store.promptly(append(&stream, Append::of([event]))).await?;
    Ok((
        StatusCode::ACCEPTED,
        Json(Progress { id, status: Status::Running, conversations: None, error: None }),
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
        .promptly(reading)
        .await?
        .ok_or_else(|| Problem::new(Code::NotFound, "there is no such erasure"))?;
    let outcome = Settled::<Erasure>::decode(&last).and_then(|settled| Some(settled.ok()?.outcome));
    let (status, conversations) = match outcome {
        None => (Status::Running, None),
        Some(Outcome::Succeeded(count)) => (Status::Done, Some(count)),
        Some(_) => (Status::Failed, None),
    };
    Ok(Json(Progress { id, status, conversations, error: outcome.as_ref().and_then(TurnError::of) }))
}
