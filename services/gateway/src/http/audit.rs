//! Writes the audit trail.
//!
//! An act is recorded just before its first write. So no crash and no dropped connection leaves an act without a
//! record, and a request that is refused or changes nothing cannot make the trail grow.

use std::sync::Arc;

use axum::{
    Extension,
    extract::{Request, State},
    http::{Method, StatusCode},
    middleware::Next,
    response::Response,
};
use everturn_contracts::{
    audit::{self, Act, Actor},
    project::REGISTRY,
};
use everturn_journal::{Append, Error, Journal, NewEvent, before_first_write};
use futures::future::try_join_all;
use utoipa::openapi::Paths;

use crate::http::{
    app::App,
    caller::Caller,
    problem::Result,
    store::{InChannel, Store, gateway},
};

/// The methods of one route that are audited, each with its operation's id.
pub(super) type Actions = Arc<[(Method, String)]>;

pub(super) fn actions(paths: &Paths) -> Actions {
    let writes = paths.paths.values().flat_map(|item| {
        [
            (Method::PUT, &item.put),
            (Method::POST, &item.post),
            (Method::PATCH, &item.patch),
            (Method::DELETE, &item.delete),
        ]
    });
    writes
        .filter_map(|(method, operation)| Some((method, operation.as_ref()?.operation_id.clone()?)))
        .collect()
}

/// Returns the caller as the trail names them. A chat token's name is left out, since it often names an end user,
/// who may be erased later.
pub(crate) fn actor(caller: &Caller) -> Actor {
    let actor = caller.actor();
    if caller.pin().is_some() { Actor { name: "chat".to_owned(), ..actor } } else { actor }
}

pub(super) async fn audited(
    State(actions): State<Actions>,
    Extension(app): Extension<App>,
    caller: Caller,
    request: Request,
    next: Next,
) -> Result<Response> {
    let Some((method, action)) = actions.iter().find(|(method, _)| method == request.method()) else {
        return Ok(next.run(request).await);
    };
    let (project, mut target) = place(request.uri().path());
    // The guard has taken this parameter out of the query.
    if let Some(InChannel { channel }) = request.extensions().get::<InChannel>() {
        target = format!("{target}?channel={channel}");
    }
    let entry = Entry {
        // After a loss, the handler decides whether to answer. `verify` does.
        journal: Store::even_after_a_loss(&app)?.0,
        project,
        act: Act::new(action, target, actor(&caller)),
        is_remedy: method == Method::DELETE,
    };
    Ok(entry.around(next.run(request), Response::status).await)
}

/// Does the work, and records the act in the project's trail if the work writes anything.
pub(crate) async fn recorded<T>(
    store: &Store,
    project: &str,
    act: Act,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    Entry { journal: store.0.clone(), project: project.to_owned(), act, is_remedy: false }
        .around_result(work)
        .await
}

/// Works like [`recorded`], for an act that frees room or stops a project. As with a `DELETE`, a full store does not
/// hold it up.
pub(crate) async fn recorded_remedy<T>(
    store: &Store,
    project: &str,
    act: Act,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    Entry { journal: store.0.clone(), project: project.to_owned(), act, is_remedy: true }
        .around_result(work)
        .await
}

/// Returns the project whose trail records a request, and the request's target.
fn place(path: &str) -> (String, String) {
    let path = path.trim_start_matches("/v1/");
    let Some((project, target)) = path.strip_prefix("projects/").and_then(|rest| rest.split_once('/')) else {
        return (REGISTRY.to_owned(), path.to_owned());
    };
    // An end user may be erased later, and the trail cannot be, so it leaves their id out.
    let of_user = target.strip_prefix("users/").and_then(|rest| rest.split_once('/'));
    let target = of_user.map_or(target.to_owned(), |(_, rest)| format!("users/-/{rest}"));
    (percent_encoding::percent_decode_str(project).decode_utf8_lossy().into_owned(), target)
}

#[derive(Clone)]
struct Entry {
    journal: Journal,
    project: String,
    act: Act,
    is_remedy: bool,
}

impl Entry {
    async fn around_result<T>(self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.around(work, |done| done.as_ref().err().map_or(StatusCode::OK, |problem| problem.code().status))
            .await
    }

    async fn around<T>(mut self, work: impl Future<Output = T>, status: impl Fn(&T) -> StatusCode) -> T {
        let (output, was_recorded) = before_first_write(self.clone().write(), work).await;
        if was_recorded && !status(&output).is_success() {
            self.act.failed_with = Some(status(&output).as_u16());
            // The answer does not wait for this, since the broker's silence may be why the act failed.
            let host = self.journal.host().clone();
            host.spawn(async move { drop(self.write().await) }).detach();
        }
        output
    }

    async fn write(self) -> everturn_journal::Result<()> {
        let Act { action, target, by, failed_with, .. } = &self.act;
        let project = self.project.as_str();
        tracing::info!(project, action, target, by.kind = ?by.kind, by.id, by.name, failed_with, "audit");
        let event = NewEvent::new(gateway(), &self.act)?;
        // A change to a project as a whole is also the installation's business.
        let trails = [Some(project), self.act.limits.as_ref().map(|_| REGISTRY)];
        let appends = trails.into_iter().flatten().map(async |project| {
            let trail = self.journal.stream(&audit::stream(project)?);
            let (trace, is_cleanup) = (everturn_telemetry::current_trace(), self.is_remedy);
            let append = Append { trace, is_cleanup, ..Append::of([event.clone()]) };
            trail.append(append).await
        });
        match try_join_all(appends).await {
            Err(Error::Full | Error::OverLimit(_)) if self.is_remedy => {
                tracing::error!(
                    project,
                    action,
                    target,
                    "the storage is full, so only the log records this act"
                );
                Ok(())
            }
            written => written.map(drop),
        }
    }
}
