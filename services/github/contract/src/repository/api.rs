//! Repositories in the API. A repository's stream holds its imports too, so it is read by a fold.

use everturn_base::{Definition, Invalid, Timestamp};
use everturn_descriptor::{
    api::{
        Code, Level, Method, Page, Paging, Result, StatusCode, references,
        store::{GATEWAY, append_work, gateway},
    },
    hooks::parse_settings,
    resource::{About, Call, Context, Operation, Resource},
    suspension,
};
use everturn_journal::{Append, Folded, NewEvent, Stream};
use everturn_telemetry::current_trace;
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::{
    KIND, Settings, check_repository,
    repository::{self, Declared, Head, Outdated, Repository, Tracked},
};

#[derive(Serialize, ToSchema)]
#[schema(as = TrackedRepository)]
pub(crate) struct Shown {
    name: String,
    revision: u64,
    /// When this revision was made.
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
    /// Nothing more is tried until somebody asks for a sync.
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

fn stream(context: &Context, name: &str) -> Result<Stream> {
    Ok(context.journal.stream(&repository::stream(&context.project, name)?))
}

pub(crate) struct Repositories;

impl Resource for Repositories {
    const ABOUT: About = About {
        on_put: "It is linked anew if something differs, or if it has failed.",
        on_delete: "Its folder goes with it. Nothing changes on GitHub.",
        order: 70,
        read_only_fields: &["status", "folder", "head", "error"],
        not_found: Code::not_found("repository_not_found"),
        ..About::new("repositories", "repository", "The GitHub repositories that are kept as folders.")
    };
    type Declaration = Repository;
    type Shown = Shown;

    fn check(repository: &Repository) -> std::result::Result<(), Invalid> {
        check_repository(repository)
    }

    fn check_name(field: &str, name: &str) -> std::result::Result<(), Invalid> {
        repository::check_name(field, name)
    }

    async fn read(context: &Context, name: &str) -> Result<Option<Shown>> {
        Shown::read(stream(context, name)?).await
    }

    async fn list(context: &Context, paging: Paging) -> Result<Page<Shown>> {
        context.page_of(Repository::KIND, paging, Shown::read).await
    }

    async fn put(context: &Context, name: &str, wanted: Repository) -> Result<Shown> {
        let (stream, event) = (stream(context, name)?, NewEvent::new(gateway(), &wanted)?);
        let mut may_retry = true;
        loop {
            let folded = fold(&stream).await?;
            let same = Shown::of(&stream, &folded.state).filter(|shown| shown.repository == wanted);
            if let Some(same) = same.filter(|same| !may_retry || same.status != RepositoryStatus::Failed) {
                return Ok(same);
            }
            check_connection(context, &wanted).await?;
            let append = Append { expect_offset: Some(folded.offset), ..Append::of([event.clone()]) };
            let _revised_or_moved = append_work(&stream, append, event.payload.json().len(), Ok(())).await?;
            may_retry = false;
        }
    }

    async fn delete(context: &Context, name: &str) -> Result<()> {
        let stream = stream(context, name)?;
        let folder = context.journal.stream(&repository::folder(stream.id())?);
        // The repository goes first, because it would otherwise fill the folder again.
        for stream in [&stream, &folder] {
            stream.remove(GATEWAY, current_trace()).await?;
        }
        Ok(())
    }

    fn operations() -> Vec<Operation> {
        let mut operations = Operation::standard::<Self>();
        operations.push(
            Operation::new(Method::Post, "/{name}/sync", Level::Operate, sync)
                .named("sync_repository", "Import a repository's head now")
                .described("If its link has failed, that is tried again first.")
                .answers::<Shown>(StatusCode::ACCEPTED, "The repository"),
        );
        operations
    }

    /// A failed repository never counts as unchanged, because declaring it again retries it.
    fn is_comparable(shown: &Value) -> bool {
        shown["status"] != "failed"
    }
}

async fn check_connection(context: &Context, wanted: &Repository) -> Result<()> {
    let connection =
        references::connection(&context.journal, &context.project, "connection", &wanted.connection).await?;
    if connection.kind != KIND {
        return Err(
            Invalid::new("connection", format!("is for {}, and not for GitHub", connection.kind)).into()
        );
    }
    if !parse_settings::<Settings>(&connection.settings)?.allows(&wanted.remote) {
        return Err(Invalid::new("remote", "is not among the connection's `allowed_repositories`").into());
    }
    Ok(())
}

async fn sync(Call { context, name, .. }: Call) -> Result<Shown> {
    let (stream, not_found) = (stream(&context, &name)?, || Repositories::ABOUT.missing(&name));
    let asking = async {
        let folded = fold(&stream).await?;
        folded.state.declared.as_ref().ok_or_else(not_found)?;
        let event = NewEvent::new(gateway(), &Outdated {})?;
        let append = Append { incarnation: Some(folded.incarnation), ..Append::of([event]) };
        let admitted = suspension::admit_work(&context.journal, &context.project).await;
        let _asked_or_gone = append_work(&stream, append, 0, admitted).await?;
        Shown::read(stream.clone()).await?.ok_or_else(not_found)
    };
    context.with_deadline(asking).await
}
