use axum::{Json, http::StatusCode};
use everturn_base::{Definition, Invalid, Timestamp, check_id, system::DefinitionDeleted};
use everturn_contracts::{DEFAULT, agent::Agent, conversation::Message};
use everturn_journal::{Append, NewEvent, Outcome, Revision, Stream};
use everturn_telemetry::current_trace;
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::{
    conversations::ProjectPath,
    input::{At, Body, Query},
    page::{Page, Paging, limit},
    problem::{Code, Problem, Result},
    store::{Store, append_work, gateway, project},
};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct AgentPath {
    project: String,
    name: String,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct AgentRevision {
    name: String,
    /// 0 for the agent `default` before it is declared.
    revision: u64,
    #[schema(value_type = Option<String>, format = DateTime)]
    created_at: Option<Timestamp>,
    #[serde(flatten)]
    agent: Agent,
}

#[derive(Deserialize, ToSchema)]
pub(crate) struct Rollback {
    revision: u64,
}

impl AgentRevision {
    fn of(stream: &Stream, Revision { number, time, definition }: Revision<Agent>) -> Self {
        Self {
            name: stream.id().name().to_owned(),
            revision: number,
            created_at: Some(time),
            agent: definition,
        }
    }

    async fn latest(stream: &Stream) -> Result<Option<Self>> {
        stream.refresh().await?;
        let undeclared =
            || Self { name: DEFAULT.to_owned(), revision: 0, created_at: None, agent: Agent::default() };
        let latest = stream.latest_revision().await?.map(|latest| Self::of(stream, latest));
        Ok(latest.or_else(|| (stream.id().name() == DEFAULT).then(undeclared)))
    }
}

fn stream_of(store: &Store, project_name: &str, name: &str) -> Result<Stream> {
    check_id("name", name)?;
    Ok(store.0.definition::<Agent>(project(project_name)?, name)?)
}

fn no_agent(name: &str) -> Problem {
    Problem::new(Code::AgentNotFound, format!("there is no agent named {name}"))
}

fn no_revision(name: &str, number: u64) -> Problem {
    Problem::new(Code::AgentNotFound, format!("the agent {name} has no revision {number}")).field("revision")
}

pub(crate) async fn check_addressee(store: &Store, project: &str, message: &Message) -> Result<()> {
    let Some(name) = message.agent.as_ref().filter(|name| *name != DEFAULT || message.revision > Some(0))
    else {
        return Ok(());
    };
    let stream = stream_of(store, project, name)?;
    AgentRevision::latest(&stream).await?.ok_or_else(|| no_agent(name).field("agent"))?;
    match message.revision {
        Some(number) if stream.revision::<Agent>(number).await?.is_none() => Err(no_revision(name, number)),
        _ => Ok(()),
    }
}

/// Appends a revision, unless the one in force is the same.
async fn revise(stream: &Stream, agent: Agent) -> Result<AgentRevision> {
    let event = NewEvent::new(gateway(), &agent)?;
    loop {
        let head = stream.refresh().await?;
        if let Some(same) =
            stream.latest_revision::<Agent>().await?.filter(|latest| latest.definition == agent)
        {
            return Ok(AgentRevision::of(stream, same));
        }
        let append = Append { expect_offset: Some(head.offset), ..Append::of([event.clone()]) };
        if let Outcome::Committed(_) = append_work(stream, append, event.payload.json().len(), Ok(())).await?
            && let Some(stored) = stream.revision(head.offset + 1).await?
        {
            return Ok(AgentRevision::of(stream, stored));
        }
    }
}

/// List agents: `default`, then the latest changed first
#[utoipa::path(get, path = "/v1/projects/{project}/agents", operation_id = "list_agents",
    params(ProjectPath, Paging), responses((status = 200, description = "A page", body = Page<AgentRevision>)))]
pub(crate) async fn list(
    store: Store,
    At(at): At<ProjectPath>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<AgentRevision>>> {
    let (project, cursor) = (project(&at.project)?, paging.cursor.as_deref());
    let first = cursor.is_none().then(|| DEFAULT.to_owned());
    let limit = limit(paging.limit)? - first.iter().len();
    let listing = async {
        let listing = store.0.list(project, Agent::KIND, cursor, limit).await?;
        let others =
            listing.items.iter().map(|item| item.stream.name().to_owned()).filter(|name| name != DEFAULT);
        let names: Vec<_> = first.into_iter().chain(others).collect();
        let store = &store;
        let latest = futures::stream::iter(names)
            .map(|name| async move { AgentRevision::latest(&stream_of(store, project, &name)?).await });
        let items: Vec<_> = latest.buffered(32).try_collect().await?;
        Ok(Page { items: items.into_iter().flatten().collect(), next: listing.next })
    };
    Ok(Json(store.promptly(listing).await?))
}

/// Read the revision in force
#[utoipa::path(get, path = "/v1/projects/{project}/agents/{name}", operation_id = "get_agent",
    params(AgentPath), responses((status = 200, description = "The agent", body = AgentRevision)))]
pub(crate) async fn get(store: Store, At(at): At<AgentPath>) -> Result<Json<AgentRevision>> {
    let stream = stream_of(&store, &at.project, &at.name)?;
    store.promptly(AgentRevision::latest(&stream)).await?.map(Json).ok_or_else(|| no_agent(&at.name))
}

/// Declare an agent
///
/// The body is the whole definition. One that differs from the revision in force becomes a new revision.
#[utoipa::path(put, path = "/v1/projects/{project}/agents/{name}", operation_id = "put_agent",
    params(AgentPath), request_body = Agent, responses((status = 200, description = "The revision in force", body = AgentRevision)))]
pub(crate) async fn put(store: Store, At(at): At<AgentPath>, body: Body) -> Result<Json<AgentRevision>> {
    let stream = stream_of(&store, &at.project, &at.name)?;
    let agent: Agent = body.parse_ignoring(&["name", "revision", "created_at", "tools"])?;
    if body.member("tools").is_some_and(|tools| tools.as_array().is_none_or(|names| !names.is_empty())) {
        return Err(Invalid::new("tools", "must be empty: this version has no tools").into());
    }
    if body.member("name").is_some_and(|name| name != at.name) {
        return Err(Invalid::new("name", "differs from the name in the path").into());
    }
    agent.check()?;
    Ok(Json(store.promptly(revise(&stream, agent)).await?))
}

/// Delete an agent
///
/// Running turns finish. The agent `default` goes back to having nothing set.
#[utoipa::path(delete, path = "/v1/projects/{project}/agents/{name}", operation_id = "delete_agent",
    params(AgentPath), responses((status = 204, description = "It is gone, or never was")))]
pub(crate) async fn delete(store: Store, At(at): At<AgentPath>) -> Result<StatusCode> {
    let stream = stream_of(&store, &at.project, &at.name)?;
    let deleting = async {
        if AgentRevision::latest(&stream).await?.is_some_and(|latest| latest.revision > 0) {
            let append = Append {
                trace: current_trace(),
                ..Append::of([NewEvent::new(gateway(), &DefinitionDeleted {})?])
            };
            let _unconditional = stream.append(append).await?;
        }
        Ok(StatusCode::NO_CONTENT)
    };
    store.promptly(deleting).await
}

/// List an agent's revisions, oldest first
#[utoipa::path(get, path = "/v1/projects/{project}/agents/{name}/revisions", operation_id = "list_agent_revisions",
    params(AgentPath, Paging), responses((status = 200, description = "A page", body = Page<AgentRevision>)))]
pub(crate) async fn revisions(
    store: Store,
    At(at): At<AgentPath>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<AgentRevision>>> {
    let (stream, limit) = (stream_of(&store, &at.project, &at.name)?, limit(paging.limit)?);
    let after = paging
        .cursor
        .map_or(Ok(0), |cursor| cursor.parse())
        .map_err(|_| Invalid::new("cursor", "is not one that this list gave"))?;
    let (head, events) =
        store.promptly(async { Ok((stream.refresh().await?, stream.read(after, limit).await?)) }).await?;
    let items =
        events.iter().filter_map(|event| Some(AgentRevision::of(&stream, Revision::of(event)?))).collect();
    Ok(Json(Page {
        items,
        next: events.last().filter(|last| last.offset < head.offset).map(|last| last.offset.to_string()),
    }))
}

/// Roll back
///
/// The definition of an earlier revision becomes a new revision.
#[utoipa::path(post, path = "/v1/projects/{project}/agents/{name}/rollback", operation_id = "roll_back_agent",
    params(AgentPath), request_body = Rollback, responses((status = 200, description = "The revision in force", body = AgentRevision)))]
pub(crate) async fn rollback(store: Store, At(at): At<AgentPath>, body: Body) -> Result<Json<AgentRevision>> {
    let (stream, Rollback { revision }) = (stream_of(&store, &at.project, &at.name)?, body.parse()?);
    let rolling_back = async {
        let earlier =
            stream.revision::<Agent>(revision).await?.ok_or_else(|| no_revision(&at.name, revision))?;
        revise(&stream, earlier.definition).await
    };
    Ok(Json(store.promptly(rolling_back).await?))
}
