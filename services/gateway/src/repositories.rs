//! Repositories. A repository's stream holds its imports too, so it is read by a fold, unlike other definitions.

use axum::{Json, http::StatusCode};
use everturn_base::{Definition, Invalid, Timestamp};
use everturn_contracts::{
    connection::Connection,
    repository::{self, Declared, Head, Outdated, Repository, Tracked},
};
use everturn_hooks::github::{KIND, Settings, check_repository};
use everturn_journal::{Append, Folded, NewEvent, Stream};
use everturn_telemetry::current_trace;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use crate::{
    access::Level::{Admin, Operate},
    conversations::ProjectPath,
    definitions::{self, NamePath},
    input::{At, Body, Query},
    page::{Page, Paging, limit},
    problem::{Code, Problem, Result},
    routes::Routes,
    store::{GATEWAY, Store, append_work, gateway},
};

/// What reading adds. It is ignored in a `PUT`, so what was read can be put back.
const READ_ONLY: [&str; 7] = ["name", "revision", "created_at", "status", "folder", "head", "error"];

pub(crate) fn routes() -> Routes {
    Routes::default()
        .with(Operate, [routes!(list), routes!(get), routes!(sync)])
        .with(Admin, [routes!(put, delete)])
}

#[derive(Serialize, ToSchema)]
#[schema(as = TrackedRepository)]
struct Shown {
    name: String,
    revision: u64,
    /// Of this revision.
    #[schema(value_type = String, format = DateTime)]
    created_at: Timestamp,
    status: RepositoryStatus,
    /// The folder to mount.
    folder: String,
    /// What that folder holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    head: Option<Head>,
    /// Why the last attempt failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<RepositoryError>,
    #[serde(flatten)]
    repository: Repository,
}

#[derive(Serialize, ToSchema)]
struct RepositoryError {
    code: String,
    message: String,
}

#[derive(PartialEq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum RepositoryStatus {
    Linking,
    Importing,
    Ready,
    /// Nothing more is tried until it is asked for.
    Failed,
}

impl Shown {
    fn of(stream: &Stream, tracked: &Tracked) -> Option<Self> {
        let (Declared { revision, revised_at, repository }, name) =
            (tracked.declared.clone()?, stream.id().name());
        Some(Self {
            name: name.to_owned(),
            revision,
            created_at: revised_at,
            status: match (tracked.is_at_rest(), &tracked.linked, &tracked.error) {
                (false, None, _) => RepositoryStatus::Linking,
                (false, Some(_), _) => RepositoryStatus::Importing,
                (true, _, None) => RepositoryStatus::Ready,
                (true, _, Some(_)) => RepositoryStatus::Failed,
            },
            folder: repository::folder_name(name),
            head: tracked.head.clone(),
            error: tracked
                .error
                .clone()
                .map(|fault| RepositoryError { code: fault.code, message: fault.message }),
            repository,
        })
    }

    async fn read(stream: Stream) -> Result<Option<Self>> {
        Ok(Self::of(&stream, &fold(&stream).await?.state))
    }
}

async fn fold(stream: &Stream) -> Result<Folded<Tracked>> {
    stream.refresh().await?;
    Ok(stream.view(Tracked::VIEW).await?)
}

fn stream(store: &Store, at: &NamePath) -> Result<Stream> {
    Ok(store.0.stream(&repository::stream(&at.project, &at.name)?))
}

fn not_found() -> Problem {
    Problem::new(Code::RepositoryNotFound, "there is no such repository")
}

/// List repositories, latest activity first
#[utoipa::path(get, path = "/v1/projects/{project}/repositories", operation_id = "list_repositories",
    params(ProjectPath, Paging), responses((status = 200, description = "A page", body = Page<Shown>)))]
async fn list(
    store: Store,
    At(at): At<ProjectPath>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Shown>>> {
    store
        .page_of(&at.project, Repository::KIND, paging.cursor, limit(paging.limit)?, Shown::read)
        .await
        .map(Json)
}

/// Read a repository, with the commit that its folder holds
#[utoipa::path(get, path = "/v1/projects/{project}/repositories/{name}", operation_id = "get_repository",
    params(NamePath), responses((status = 200, description = "The repository", body = Shown)))]
async fn get(store: Store, At(at): At<NamePath>) -> Result<Json<Shown>> {
    store.promptly(Shown::read(stream(&store, &at)?)).await?.map(Json).ok_or_else(not_found)
}

/// Declare a repository
///
/// It is linked anew if something differs, or if it has failed.
#[utoipa::path(put, path = "/v1/projects/{project}/repositories/{name}", operation_id = "put_repository",
    params(NamePath), request_body = Repository, responses((status = 200, description = "The repository", body = Shown)))]
async fn put(store: Store, At(at): At<NamePath>, body: Body) -> Result<Json<Shown>> {
    let (stream, wanted) = (stream(&store, &at)?, body.parse_ignoring(&READ_ONLY)?);
    if body.member("name").is_some_and(|given| given != at.name) {
        return Err(Invalid::new("name", "differs from the name in the path").into());
    }
    check_repository(&wanted)?;
    let event = NewEvent::new(gateway(), &wanted)?;
    let revising = async {
        let mut may_retry = true;
        loop {
            let folded = fold(&stream).await?;
            let same = Shown::of(&stream, &folded.state).filter(|shown| shown.repository == wanted);
            if let Some(same) = same.filter(|same| !may_retry || same.status != RepositoryStatus::Failed) {
                return Ok(Json(same));
            }
            check_connection(&store, &at.project, &wanted).await?;
            let append = Append { expect_offset: Some(folded.offset), ..Append::of([event.clone()]) };
            let _revised_or_moved = append_work(&stream, append, event.payload.json().len(), Ok(())).await?;
            may_retry = false;
        }
    };
    store.promptly(revising).await
}

async fn check_connection(store: &Store, project: &str, wanted: &Repository) -> Result<()> {
    let stream = store.0.definition::<Connection>(project, &wanted.connection)?;
    stream.refresh().await?;
    let missing = || definitions::missing::<Connection>(&wanted.connection).field("connection");
    let connection = stream.latest_revision::<Connection>().await?.ok_or_else(missing)?.definition;
    if connection.kind != KIND {
        return Err(
            Invalid::new("connection", format!("is for {}, and not for GitHub", connection.kind)).into()
        );
    }
    if !everturn_hooks::parse_settings::<Settings>(&connection.settings)?.allows(&wanted.remote) {
        return Err(Invalid::new("remote", "is not among the connection's `allowed_repositories`").into());
    }
    Ok(())
}

/// Import a repository's head now
///
/// If its link has failed, that is tried again first.
#[utoipa::path(post, path = "/v1/projects/{project}/repositories/{name}/sync", operation_id = "sync_repository",
    params(NamePath), responses((status = 202, description = "The repository", body = Shown)))]
async fn sync(store: Store, At(at): At<NamePath>) -> Result<(StatusCode, Json<Shown>)> {
    let stream = stream(&store, &at)?;
    let asking = async {
        let folded = fold(&stream).await?;
        folded.state.declared.as_ref().ok_or_else(not_found)?;
        let event = NewEvent::new(gateway(), &Outdated {})?;
        let append = Append { incarnation: Some(folded.incarnation), ..Append::of([event]) };
        let _asked_or_gone = append_work(&stream, append, 0, Ok(())).await?;
        Shown::read(stream.clone()).await?.ok_or_else(not_found)
    };
    Ok((StatusCode::ACCEPTED, Json(store.promptly(asking).await?)))
}

/// Delete a repository and its folder
///
/// Nothing changes on GitHub.
#[utoipa::path(delete, path = "/v1/projects/{project}/repositories/{name}", operation_id = "delete_repository",
    params(NamePath), responses((status = 204, description = "It is gone, or never was")))]
async fn delete(store: Store, At(at): At<NamePath>) -> Result<StatusCode> {
    let stream = stream(&store, &at)?;
    let folder = store.0.stream(&repository::folder(stream.id())?);
    let removing = async {
        // In this order, or the folder would be filled again.
        for stream in [&stream, &folder] {
            stream.remove(GATEWAY, current_trace()).await?;
        }
        Ok(StatusCode::NO_CONTENT)
    };
    store.promptly(removing).await
}
