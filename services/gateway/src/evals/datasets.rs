//! Datasets as wholes: listing them, filling one from a file, and deleting one.

use axum::{Json, extract::Request, http::StatusCode};
use everturn_base::Timestamp;
use everturn_contracts::limits;
use everturn_descriptor::api::{Page, Paging, limit, store::GATEWAY};
use everturn_evals_contract::{
    case::WrittenCase,
    dataset::{self, Dataset},
    lines,
};
use everturn_journal::{Folded, Stream};
use everturn_projects_contract::erasure_record::record_stream;
use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use utoipa::ToSchema;

use super::{TOGETHER, cases};
use crate::http::{
    input::{At, NamePath, ProjectPath, Query, aside_if_large, confirmed_body},
    problem::{Problem, Result},
    store::Store,
};

#[derive(Serialize, ToSchema)]
#[schema(as = Dataset)]
pub(crate) struct Shown {
    name: String,
    /// How many cases it has.
    cases: usize,
    #[schema(value_type = String, format = DateTime)]
    changed_at: Timestamp,
}

pub(super) fn open(store: &Store, project: &str, name: &str) -> Result<Stream> {
    Ok(store.0.stream(&dataset::stream(project, name)?))
}

/// Reads a dataset that must exist.
pub(super) async fn existing(store: &Store, stream: &Stream) -> Result<Folded<Dataset>> {
    let folded = store.with_deadline(async { Ok(Dataset::read(stream).await?) }).await?;
    if folded.offset > folded.incarnation { Ok(folded) } else { Err(dataset::not_found().into()) }
}

async fn read(stream: Stream) -> Result<Option<Shown>> {
    let Folded { offset, incarnation, state } = Dataset::read(&stream).await?;
    let last = stream.event_at(offset).await?.filter(|_| offset > incarnation);
    Ok(last.map(|last| Shown {
        name: stream.id().name().to_owned(),
        cases: state.cases.len(),
        changed_at: last.time,
    }))
}

async fn answer(store: &Store, stream: Stream) -> Result<Json<Shown>> {
    Ok(Json(store.with_deadline(read(stream)).await?.ok_or_else(dataset::not_found)?))
}

/// List datasets, the latest changed first
#[utoipa::path(get, path = "/v1/projects/{project}/datasets", operation_id = "list_datasets",
    params(ProjectPath, Paging), responses((status = 200, description = "A page", body = Page<Shown>)))]
pub(crate) async fn list(
    store: Store,
    At(at): At<ProjectPath>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Shown>>> {
    store.page_of(&at.project, dataset::KIND, paging.cursor, limit(paging.limit)?, read).await.map(Json)
}

/// Read a dataset
#[utoipa::path(get, path = "/v1/projects/{project}/datasets/{name}", operation_id = "get_dataset",
    params(NamePath), responses((status = 200, description = "The dataset", body = Shown)))]
pub(crate) async fn get(store: Store, At(at): At<NamePath>) -> Result<Json<Shown>> {
    answer(&store, open(&store, &at.project, &at.name)?).await
}

/// Add the cases of a JSON Lines file
///
/// If a line is no case, nothing is added, and the error has its number. Sending the same file again changes nothing.
#[utoipa::path(post, path = "/v1/projects/{project}/datasets/{name}/import", operation_id = "import_cases",
    params(NamePath), request_body(content = String, content_type = "application/octet-stream"),
    responses((status = 200, description = "The dataset", body = Shown)))]
pub(crate) async fn import(store: Store, At(at): At<NamePath>, request: Request) -> Result<Json<Shown>> {
    let stream = open(&store, &at.project, &at.name)?;
    let file = confirmed_body(request, limits::REQUEST_BYTES).await?;
    let written = aside_if_large(file.len(), || lines::parse(&file))?;
    let mut cases = written.iter().map(WrittenCase::to_case).collect::<std::result::Result<Vec<_>, _>>()?;
    let ids = store.with_deadline(async { Ok(dataset::enlist(&stream, &mut cases).await?) }).await?;
    let writes = Vec::from_iter(
        cases.into_iter().zip(ids).map(|(case, id)| cases::store_case(&store, &stream, case, id, None)),
    );
    stream::iter(writes).buffer_unordered(TOGETHER).try_for_each(|_| async { Ok(()) }).await?;
    answer(&store, stream).await
}

/// Delete a dataset, with its cases
#[utoipa::path(delete, path = "/v1/projects/{project}/datasets/{name}", operation_id = "delete_dataset",
    params(NamePath), responses((status = 204, description = "It is gone")))]
pub(crate) async fn delete(store: Store, At(at): At<NamePath>) -> Result<StatusCode> {
    let stream = open(&store, &at.project, &at.name)?;
    store.with_deadline(async { Ok(record_stream(&stream).await?) }).await?;
    // The dataset is all that leads to its cases, so it goes last, and only if it has gained none meanwhile.
    loop {
        let Folded { offset, incarnation, state } =
            store.with_deadline(async { Ok(Dataset::read(&stream).await?) }).await?;
        let remove = |id: u64| {
            let (store, stream) = (&store, &stream);
            store.with_deadline(async move {
                let case = store.0.stream(&dataset::case_stream(stream.id(), incarnation, id)?);
                record_stream(&case).await?;
                case.remove(GATEWAY, None).await?;
                case.release().await;
                Ok::<_, Problem>(())
            })
        };
        let removals = Vec::from_iter(state.cases.keys().copied().map(remove));
        stream::iter(removals).buffer_unordered(TOGETHER).try_collect::<()>().await?;
        if offset == incarnation
            || store.with_deadline(async { Ok(stream.remove_at(GATEWAY, offset).await?) }).await?
        {
            return Ok(StatusCode::NO_CONTENT);
        }
    }
}
