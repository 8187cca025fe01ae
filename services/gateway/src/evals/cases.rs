//! The cases of a dataset.

use std::time::Duration;

use axum::{Json, http::StatusCode};
use everturn_base::{Invalid, StreamId, check_id};
use everturn_contracts::{
    conversation::{self, Principal},
    limits,
};
use everturn_conversation::copying::{RecordedTurn, Unrecorded};
use everturn_descriptor::api::{
    Page, Paging, limit,
    store::{GATEWAY, in_time},
};
use everturn_evals_contract::{
    case::{Case, WrittenCase},
    dataset::{self, Dataset},
    expect::Expect,
};
use everturn_journal::Stream;
use everturn_projects_contract::erasure_record::record_stream;
use futures::future::try_join_all;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{TOGETHER, datasets};
use crate::{
    conversations::{self, turns},
    http::{
        input::{At, Body, NamePath, Query, offset_id},
        problem::{Code, Problem, Result},
        store::Store,
    },
};

/// How long reading and copying a turn's past may take. A repeated request goes on where the first one stopped.
const COPYING_TIME: Duration = Duration::from_secs(60);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct CasePath {
    project: String,
    name: String,
    case: String,
}

/// A case that is made from a turn which has ended.
#[derive(Deserialize, ToSchema)]
pub(crate) struct TurnCase {
    conversation: String,
    /// The channel, such as `slack`, if the conversation is a thread in one.
    channel: Option<String>,
    turn: String,
    name: Option<String>,
    #[serde(default)]
    expect: Expect,
}

#[derive(ToSchema)]
#[serde(untagged)]
pub(crate) enum NewCase {
    OfTurn(TurnCase),
    Written(WrittenCase),
}

#[derive(Deserialize, ToSchema)]
pub(crate) struct CaseChange {
    /// These replace all of the case's checks.
    expect: Expect,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Case)]
pub(crate) struct Shown {
    id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    /// What the user says, or the beginning of that.
    input: String,
    expect: Expect,
    /// The tool of each recorded result and each stub.
    tools: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    principal: Option<Principal>,
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<Origin>,
}

/// The turn that a case was made from.
#[derive(Serialize, ToSchema)]
#[schema(as = CaseSource)]
struct Origin {
    conversation: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    channel: Option<String>,
    turn: String,
    /// What the agent answered then, or the beginning of that.
    reply: String,
}

fn excerpt(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(limits::EXCERPT_BYTES));
    text
}

impl From<Case> for Shown {
    fn from(case: Case) -> Self {
        Self {
            id: case.id.to_string(),
            input: excerpt(case.input()),
            name: case.name,
            expect: case.expect,
            tools: case.calls.into_iter().map(|call| call.tool).chain(case.stubs.into_keys()).collect(),
            principal: case.principal,
            source: case.source.map(|source| Origin {
                conversation: conversations::id_of(&source.conversation),
                channel: conversations::channel_of(&source.conversation),
                turn: source.turn.to_string(),
                reply: excerpt(source.reply),
            }),
        }
    }
}

fn not_found() -> Problem {
    Problem::new(Code::CASE_NOT_FOUND, "there is no such case")
}

/// Stores a case that has been enlisted. One that could not be stored is taken off the list again.
pub(super) async fn store_case(
    store: &Store,
    of: &Stream,
    case: Case,
    id: StreamId,
    turn: Option<&RecordedTurn>,
) -> Result<Case> {
    let storing = async {
        let stream = store.0.stream(&id);
        let is_stored = dataset::store(&stream, &case, turn).await?;
        stream.release().await;
        if !is_stored {
            dataset::remove_case(of, Dataset::read(of).await?.incarnation, case.id, GATEWAY).await?;
            return Err(Problem::new(
                Code::CASE_NOT_FOUND,
                "the case or its conversation was removed meanwhile; repeat the request",
            ));
        }
        Ok(case)
    };
    in_time(&store.0, COPYING_TIME, storing).await
}

async fn read_turn(store: &Store, project: &str, wanted: TurnCase) -> Result<(Case, RecordedTurn)> {
    let TurnCase { conversation: name, channel, turn, name: label, expect } = wanted;
    expect.check()?;
    label.as_ref().map_or(Ok(()), |label| check_id("name", label))?;
    check_id("conversation", &name)?;
    let id =
        StreamId::new(project, [conversation::KIND.to_owned()].into_iter().chain(channel).chain([name]))?;
    let (source, turn) =
        (store.0.stream(&id), offset_id(&turn).ok_or_else(|| turns::not_found().field("turn"))?);
    match in_time(&store.0, COPYING_TIME, async { Result::Ok(RecordedTurn::read(&source, turn).await?) })
        .await?
    {
        Ok(recorded) => Ok((Case { name: label, expect, ..Case::of_turn(&id, turn, &recorded) }, recorded)),
        Err(Unrecorded::NoSuchTurn) => Err(turns::not_found().field("turn")),
        Err(Unrecorded::TurnIsOpen) => {
            Err(Problem::new(Code::TURN_NOT_ENDED, "this turn has not ended; wait for it, or cancel it")
                .field("turn"))
        }
        Err(Unrecorded::NotAnAgents) => {
            Err(Invalid::new("turn", "is context or was answered by an app, so no agent can be tried on it")
                .into())
        }
        Err(Unrecorded::TooLarge) => Err(Invalid::new(
            "turn",
            format!("has calls and results of more than {} bytes", limits::RECORDING_BYTES),
        )
        .into()),
    }
}

/// Add a case
///
/// It creates the dataset if need be. A case of the same turn, or with the same name, is replaced.
#[utoipa::path(post, path = "/v1/projects/{project}/datasets/{name}/cases", operation_id = "add_case",
    params(NamePath), request_body = NewCase, responses((status = 201, description = "The case", body = Shown)))]
pub(crate) async fn add(store: Store, At(at): At<NamePath>, body: Body) -> Result<(StatusCode, Json<Shown>)> {
    let stream = datasets::open(&store, &at.project, &at.name)?;
    let is_of_turn = ["conversation", "turn"].into_iter().any(|member| body.member(member).is_some());
    let wanted = if is_of_turn { NewCase::OfTurn(body.parse()?) } else { NewCase::Written(body.parse()?) };
    let (mut case, turn) = match wanted {
        NewCase::OfTurn(wanted) => {
            Box::pin(read_turn(&store, &at.project, wanted)).await.map(|(case, turn)| (case, Some(turn)))?
        }
        NewCase::Written(written) => (written.to_case()?, None),
    };
    let enlisting = async { Ok(dataset::enlist(&stream, std::slice::from_mut(&mut case)).await?) };
    let id = store.with_deadline(enlisting).await?.pop().ok_or_else(not_found)?;
    Ok((
        StatusCode::CREATED,
        Json(Box::pin(store_case(&store, &stream, case, id, turn.as_ref())).await?.into()),
    ))
}

/// List a dataset's cases, oldest first
#[utoipa::path(get, path = "/v1/projects/{project}/datasets/{name}/cases", operation_id = "list_cases",
    params(NamePath, Paging), responses((status = 200, description = "A page", body = Page<Shown>)))]
pub(crate) async fn list(
    store: Store,
    At(at): At<NamePath>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Shown>>> {
    let (stream, limit) = (datasets::open(&store, &at.project, &at.name)?, limit(paging.limit)?);
    let folded = datasets::existing(&store, &stream).await?;
    let mut later =
        folded.state.cases.range(paging.offset()?.unwrap_or(0).saturating_add(1)..).map(|(id, _)| *id);
    let (ids, mut items) = (Vec::from_iter(later.by_ref().take(limit)), Vec::new());
    for some in ids.chunks(TOGETHER) {
        let reads = Vec::from_iter(some.iter().map(|id| read(&store, stream.id(), folded.incarnation, *id)));
        items.extend(store.with_deadline(try_join_all(reads)).await?.into_iter().flatten().map(Shown::from));
    }
    Ok(Json(Page { items, next: ids.last().filter(|_| later.next().is_some()).map(u64::to_string) }))
}

pub(super) async fn read(
    store: &Store,
    dataset: &StreamId,
    incarnation: u64,
    id: u64,
) -> Result<Option<Case>> {
    Ok(Case::read(&store.0.stream(&dataset::case_stream(dataset, incarnation, id)?)).await?)
}

/// Returns a case, with its dataset and that dataset's incarnation.
async fn find(store: &Store, at: &CasePath) -> Result<(Stream, u64, Case)> {
    let stream = datasets::open(store, &at.project, &at.name)?;
    let incarnation = datasets::existing(store, &stream).await?.incarnation;
    let reading = read(store, stream.id(), incarnation, offset_id(&at.case).ok_or_else(not_found)?);
    let case = store.with_deadline(reading).await?.ok_or_else(not_found)?;
    Ok((stream, incarnation, case))
}

/// Read a case
#[utoipa::path(get, path = "/v1/projects/{project}/datasets/{name}/cases/{case}", operation_id = "get_case",
    params(CasePath), responses((status = 200, description = "The case", body = Shown)))]
pub(crate) async fn get(store: Store, At(at): At<CasePath>) -> Result<Json<Shown>> {
    Ok(Json(find(&store, &at).await?.2.into()))
}

/// Change what a case expects
#[utoipa::path(patch, path = "/v1/projects/{project}/datasets/{name}/cases/{case}", operation_id = "change_case",
    params(CasePath), request_body = CaseChange, responses((status = 200, description = "The case", body = Shown)))]
pub(crate) async fn change(store: Store, At(at): At<CasePath>, body: Body) -> Result<Json<Shown>> {
    let CaseChange { expect } = body.parse()?;
    expect.check()?;
    let (stream, incarnation, case) = find(&store, &at).await?;
    let id = dataset::case_stream(stream.id(), incarnation, case.id)?;
    Ok(Json(Box::pin(store_case(&store, &stream, Case { expect, ..case }, id, None)).await?.into()))
}

/// Delete a case
#[utoipa::path(delete, path = "/v1/projects/{project}/datasets/{name}/cases/{case}", operation_id = "delete_case",
    params(CasePath), responses((status = 204, description = "It is gone")))]
pub(crate) async fn delete(store: Store, At(at): At<CasePath>) -> Result<StatusCode> {
    let stream = datasets::open(&store, &at.project, &at.name)?;
    let folded = datasets::existing(&store, &stream).await?;
    if let Some(id) = offset_id(&at.case).filter(|id| folded.state.cases.contains_key(id)) {
        store
            .with_deadline(async {
                record_stream(&store.0.stream(&dataset::case_stream(stream.id(), folded.incarnation, id)?))
                    .await?;
                Ok(dataset::remove_case(&stream, folded.incarnation, id, GATEWAY).await?)
            })
            .await?;
    }
    Ok(StatusCode::NO_CONTENT)
}
