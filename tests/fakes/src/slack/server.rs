//! The Web API and the files, over HTTP.

use axum::{
    Json, Router,
    body::Bytes,
    extract::{Path, RawQuery, State},
    http::{HeaderMap, StatusCode, Uri},
    response::{IntoResponse, Response},
    routing::{any, get, post},
};
use serde_json::Value;
use tokio::net::TcpListener;

use super::{Answer, Download, Workspace};

pub(super) async fn serve(listener: TcpListener, workspace: Workspace) {
    let routes = Router::new()
        .route("/api/{method}", any(call))
        .route("/files/{name}", get(file))
        .route("/upload/{id}", post(upload));
    axum::serve(listener, routes.with_state(workspace)).await.expect("serving never ends");
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
}

fn token(headers: &HeaderMap) -> &str {
    header(headers, "authorization").strip_prefix("Bearer ").unwrap_or_default()
}

async fn call(
    State(workspace): State<Workspace>,
    Path(method): Path<String>,
    RawQuery(query): RawQuery,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    // These methods ignore a JSON body.
    let is_json = header(&headers, "content-type").starts_with("application/json")
        && !method.starts_with("conversations.")
        && !method.ends_with(".info")
        && method != "files.getUploadURLExternal";
    let arguments = if is_json {
        serde_json::from_slice(&body).unwrap_or_default()
    } else {
        Value::from_iter(form_urlencoded::parse(query.as_ref().map_or(&body, |query| query.as_bytes())))
    };
    let Answer { status, retry_after, body } = workspace.call(token(&headers), &method, &arguments).await;
    let (status, pause) =
        (StatusCode::from_u16(status).expect("a valid status"), retry_after.map(|it| [("retry-after", it)]));
    if body.is_null() { status.into_response() } else { (status, pause, Json(body)).into_response() }
}

async fn file(State(workspace): State<Workspace>, uri: Uri, headers: HeaderMap) -> Response {
    let files = &workspace.state.lock().files;
    match files.download(token(&headers), &format!("{}{uri}", files.origin)) {
        Download::Content(bytes) => bytes.into_response(),
        Download::Redirect(url) => (StatusCode::FOUND, [("location", url)]).into_response(),
        Download::Missing => StatusCode::NOT_FOUND.into_response(),
    }
}

async fn upload(State(workspace): State<Workspace>, Path(id): Path<String>, body: Bytes) -> StatusCode {
    if workspace.state.lock().files.receive(&id, &body) { StatusCode::OK } else { StatusCode::BAD_REQUEST }
}
