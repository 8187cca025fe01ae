//! Who may use which route.

mod caller;
pub(crate) mod chat;
pub(crate) mod cors;
pub(crate) mod tokens;

use std::collections::HashMap;

use axum::{
    Extension,
    extract::{Request, State},
    http::HeaderMap,
    middleware::Next,
    response::Response,
};
use everturn_contracts::token::Scope;
use serde::Serialize;

pub(crate) use self::caller::Caller;
use crate::{
    App,
    conversations::channel,
    input::At,
    problem::{Code, Problem, Result},
};

/// The least that a route asks for. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Level {
    Chat,
    Operate,
    Admin,
    /// `EVERTURN_TOKEN`.
    Root,
}

impl From<Scope> for Level {
    fn from(scope: Scope) -> Self {
        match scope {
            Scope::Chat => Self::Chat,
            Scope::Operate => Self::Operate,
            Scope::Admin => Self::Admin,
        }
    }
}

pub(crate) fn forbidden(detail: impl Into<String>) -> Problem {
    Problem::new(Code::Forbidden, detail)
}

/// In a path, `{project}` is always a project and `{id}` a conversation. A token is held to both.
pub(crate) async fn guard(
    State(level): State<Level>,
    Extension(app): Extension<App>,
    headers: HeaderMap,
    path: Result<At<HashMap<String, String>>>,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    let mut caller = Caller::identify(&app, &headers).await?;
    let At(path) = path?;
    caller.require(level)?;
    if let Some(project) = path.get("project").filter(|_| level < Level::Root) {
        caller.enter(project).await?;
    }
    if caller.pin().zip(path.get("id")).is_some_and(|(pin, id)| pin.conversation != *id) {
        return Err(forbidden("this token is for another conversation"));
    }
    if let Some((project, id)) = path.get("project").zip(path.get("id")) {
        channel::select(&app, &caller, project, id, &mut request).await?;
    }
    request.extensions_mut().insert(caller);
    Ok(next.run(request).await)
}
