//! The Bot API and the files, over HTTP.

use std::sync::Arc;

use axum::{
    Json, Router,
    body::Bytes,
    extract::State,
    http::{HeaderMap, StatusCode, Uri},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use tokio::net::TcpListener;

use super::{Bot, arguments_of};

pub(super) async fn serve(listener: TcpListener, bot: Arc<Bot>) {
    let routes = Router::new().route("/{bot}/{method}", post(call)).route("/file/{bot}/{*path}", get(file));
    axum::serve(listener, routes.with_state(bot)).await.expect("serving never ends");
}

async fn call(State(bot): State<Arc<Bot>>, uri: Uri, headers: HeaderMap, body: Bytes) -> Response {
    let Some(arguments) = arguments_of(&headers, &body) else {
        return StatusCode::BAD_REQUEST.into_response();
    };
    let (status, body) = bot.call(uri.path(), &arguments).await;
    let status = StatusCode::from_u16(status).expect("a valid status");
    if body.is_null() { status.into_response() } else { (status, Json(body)).into_response() }
}

async fn file(State(bot): State<Arc<Bot>>, uri: Uri) -> Response {
    bot.file(uri.path()).ok_or(StatusCode::NOT_FOUND).into_response()
}
