//! The console's files, which are part of the binary.

use axum::{
    http::{
        HeaderMap, StatusCode,
        header::{CONTENT_TYPE, ETAG, IF_NONE_MATCH},
    },
    response::{IntoResponse, Response},
};
use sha2::{Digest, Sha256};

use crate::http::{
    input::At,
    problem::{Code, Problem, Result},
};

/// Lists the names of some files in a folder, each with its text.
macro_rules! files {
    ($folder:literal: $($name:literal),+ $(,)?) => { &[$(($name, include_str!(concat!($folder, $name)))),+] };
}
pub(super) use files;

const FILES: &[(&str, &str)] = files![
    "../../console/":
    "index.html",
    "icon.svg",
    "base.css",
    "chat.css",
    "pages.css",
    "main.js",
    "api.js",
    "session.js",
    "sign-on.js",
    "format.js",
    "routes.js",
    "widgets.js",
    "shared/dom.js",
    "shared/files.js",
    "shared/http.js",
    "shared/icons.js",
    "shared/json.js",
    "shared/markdown.js",
    "feed/feed.js",
    "feed/approvals.js",
    "feed/attachments.js",
    "feed/rows.js",
    "feed/calls.js",
    "feed/markdown.js",
    "feed/inspector.js",
    "feed/timeline.js",
    "pages/sign-in.js",
    "pages/conversations.js",
    "pages/chat.js",
    "pages/composer.js",
    "pages/fork.js",
    "pages/inbox.js",
    "pages/memory.js",
    "pages/folders.js",
    "pages/streams.js",
    "pages/usage.js",
    "pages/workers.js",
    "pages/limits.js",
    "pages/fleet.js",
    "pages/audit.js",
    "pages/definitions.js",
];

pub(super) async fn index(headers: HeaderMap) -> Result<Response> {
    get(At("index.html".to_owned()), headers).await
}

pub(super) async fn get(At(name): At<String>, headers: HeaderMap) -> Result<Response> {
    let found = FILES.iter().find(|(known, _)| *known == name);
    let (_, text) = found.ok_or_else(|| Problem::new(Code::NOT_FOUND, "the console has no such file"))?;
    Ok(respond(&name, text, &headers))
}

/// Answers with a file, or with 304 if the browser has this version of it.
pub(super) fn respond(name: &str, text: &'static str, headers: &HeaderMap) -> Response {
    let version = format!("\"{}\"", hex::encode(&Sha256::digest(text)[..12]));
    if headers.get(IF_NONE_MATCH).is_some_and(|held| *held == version) {
        return (StatusCode::NOT_MODIFIED, [(ETAG, version)]).into_response();
    }
    let media_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    ([(CONTENT_TYPE, media_type)], [(ETAG, version)], text).into_response()
}
