//! What can be done with the files of a conversation and of a folder alike.

use std::time::Duration;

use axum::{
    Json,
    body::Bytes,
    extract::{FromRequest, Request},
    http::{
        HeaderMap, StatusCode,
        header::{CONTENT_DISPOSITION, CONTENT_TYPE, ETAG, X_CONTENT_TYPE_OPTIONS},
    },
    response::{IntoResponse, Response},
};
use everturn_base::check_id;
use everturn_descriptor::api::{Page, header, limit};
use everturn_journal::{Append, NewEvent, Stream};
use everturn_telemetry::current_trace;
use everturn_workspace_contract::{
    files::{Edit, Listed, Workspace, Writer},
    limits,
    workspace::{FileKind, FilePath},
};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use utoipa::IntoParams;

use super::open;
use crate::http::{
    input::{Body, confirmed_body},
    problem::{Code, Problem, Result},
    store::{GATEWAY, Store, append_work, gateway},
};

/// This limit is longer than usual, because a large file takes many writes or reads.
const TRANSFER_TIME: Duration = Duration::from_secs(60);

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Listing {
    /// The directory to list. The default is the top.
    directory: Option<String>,
    /// Lists the files at every depth, and not only the directory's own members.
    recursive: Option<bool>,
    /// The `next` value of the previous page.
    #[serde(alias = "after")]
    cursor: Option<String>,
    limit: Option<usize>,
}

/// A file's bytes, as they were sent.
pub(super) struct Upload(Bytes);

impl<S: Sync> FromRequest<S> for Upload {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        Ok(Self(confirmed_body(request, limits::FILE_BYTES).await?.into()))
    }
}

fn writer() -> Writer {
    Writer { author: gateway(), key: None, trace: current_trace() }
}

pub(super) async fn list(store: &Store, stream: &Stream, asked: Listing) -> Result<Json<Page<Listed>>> {
    let (directory, limit) =
        (FilePath::parse_or_top(&asked.directory.unwrap_or_default())?, limit(asked.limit)?);
    let is_recursive = asked.recursive.unwrap_or(false);
    let listing = async {
        Ok(everturn_workspace_contract::files::list(&open(stream).await?, directory.as_ref(), is_recursive)
            .await?)
    };
    let (mut items, first) = (store.with_deadline(listing).await?, asked.cursor.unwrap_or_default());
    items.retain(|item| item.path.as_str() >= first.as_str());
    let next = items.get(limit).map(|item| item.path.to_string());
    items.truncate(limit);
    Ok(Json(Page { items, next }))
}

/// Answers with a file as a download. A model may have written it, so a browser must never show it as a page.
pub(super) async fn read(store: &Store, stream: &Stream, path: &str) -> Result<Response> {
    let path = FilePath::parse(path)?;
    let file = store.with_deadline(async { Ok(open(stream).await?.file(&path).await?) }).await?;
    let bytes = store.in_time(TRANSFER_TIME, async { Ok(file.bytes().await?) }).await?;
    if file.entry.kind == FileKind::Link {
        let detail =
            format!("{path} is a link to {:?}, and links are not followed", String::from_utf8_lossy(&bytes));
        return Err(Problem::new(Code::FILE_CONFLICT, detail));
    }
    let headers = [
        (CONTENT_TYPE, "application/octet-stream"),
        (CONTENT_DISPOSITION, "attachment"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (ETAG, &format!("\"{}\"", file.entry.blob.digest)),
    ];
    Ok((headers, bytes).into_response())
}

/// Writes a file. If the conversation or the folder does not exist, the event `birth` is appended to create it.
pub(super) async fn write(
    store: &Store,
    stream: &Stream,
    birth: NewEvent,
    path: &str,
    Upload(bytes): Upload,
) -> Result<Json<Listed>> {
    let path = FilePath::parse(path)?;
    let writing = async {
        let workspace = Workspace::open(stream).await?;
        workspace.check_writable(&path)?;
        if !workspace.exists() {
            let _born_or_there = append_work(stream, Append::of([birth]), 0, Ok(())).await?;
        }
        let length = bytes.len() as u64;
        let kind = workspace.write(&path, bytes, &writer()).await?;
        Ok(Json(Listed { path, kind, bytes: length }))
    };
    store.in_time(TRANSFER_TIME, writing).await
}

pub(super) async fn edit(
    store: &Store,
    stream: &Stream,
    path: &str,
    headers: &HeaderMap,
    body: Body,
) -> Result<StatusCode> {
    let (path, edit): (_, Edit) = (FilePath::parse(path)?, body.parse()?);
    let key = header(headers, "Idempotency-Key")?;
    key.map_or(Ok(()), |key| check_id("Idempotency-Key", key))?;
    // The edit is part of the stored key, so a different edit with the same key is never mistaken for a repeat.
    let key = key.map(|key| {
        let request = serde_json::json!([key, stream.id(), path, edit.old, edit.new, edit.all]);
        format!("{GATEWAY}/edit/{}", hex::encode(Sha256::digest(request.to_string())))
    });
    let editing = async { Ok(open(stream).await?.edit(&path, &edit, &Writer { key, ..writer() }).await?) };
    store.in_time(TRANSFER_TIME, editing).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn delete(store: &Store, stream: &Stream, path: &str) -> Result<StatusCode> {
    let path = FilePath::parse(path)?;
    let deleting = async {
        match Workspace::open(stream).await?.delete(&path, &writer()).await {
            Ok(()) | Err(everturn_workspace_contract::files::Error::NotFound(_)) => {
                Ok(StatusCode::NO_CONTENT)
            }
            Err(error) => Err(error.into()),
        }
    };
    store.with_deadline(deleting).await
}
