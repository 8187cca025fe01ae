//! Who may use which route.

use std::{collections::HashMap, sync::Arc};

use axum::{
    Extension,
    extract::{Request, State},
    http::{HeaderMap, Method},
    middleware::Next,
    response::Response,
};
use everturn_descriptor::api::Level;
use tracing::Instrument;

use crate::http::{
    access::Access,
    app::App,
    caller::Caller,
    channel,
    input::At,
    memory::Exchange,
    observe,
    problem::{Result, forbidden},
    store::Store,
};

/// Checks that the caller may use a route. In a path, `{project}` is always a project and `{id}` a conversation, and
/// the token must be valid for both.
pub(crate) async fn guard(
    State(access): State<Access>,
    Extension(app): Extension<App>,
    headers: HeaderMap,
    path: Result<At<HashMap<String, String>>>,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    let mut caller = Caller::identify(&app, &headers).await?;
    let span = observe::place(&mut request, caller.pin().is_none() && caller.tenant().is_none());
    let At(path) = path?;
    if let Some(project) = path.get("project").filter(|_| access.level < Level::Root) {
        caller.enter(project).await?;
    }
    access.check(&caller)?;
    span.record("everturn.project", caller.project().or(path.get("project").map(String::as_str)));
    // Root must be able to suspend a project however many requests that has in progress.
    if let Some(exchange) = request.extensions().get::<Arc<Exchange>>().filter(|_| access.level < Level::Root)
    {
        exchange.admit(caller.pin().map(|_| caller.actor().id).as_deref())?;
    }
    if caller.pinned_conversation().zip(path.get("id")).is_some_and(|(own, id)| own != id) {
        return Err(forbidden("this token is for another conversation"));
    }
    if let Some((project, id)) = path.get("project").zip(path.get("id")) {
        channel::select(&app, &caller, project, id, &mut request).await?;
        if caller.is_confined() {
            let store = Store(Store::of(&app)?.0, request.extensions().get().cloned());
            let conversation = store.conversation(project, id)?;
            store.with_deadline(caller.enter_conversation(&conversation, access.may_create)).await?;
        }
    }
    request.extensions_mut().insert(caller.clone());
    let is_reading = [Method::GET, Method::HEAD].contains(request.method());
    let response = next.run(request).instrument(span).await;
    if is_reading {
        caller.confirm_conversation().await?;
    }
    Ok(response)
}
