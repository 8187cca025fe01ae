//! `?channel=`, which every route under `conversations/{id}` takes.

use axum::{
    extract::Request,
    http::{Method, Uri},
};
use everturn_base::{Invalid, StreamId};
use everturn_contracts::conversation;
use utoipa::{IntoParams, openapi::path::Parameter};

use super::not_found;
use crate::{
    App,
    access::{Caller, forbidden},
    problem::Result,
    store::Store,
};

const PARAMETER: &str = "channel";

#[derive(Clone, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct InChannel {
    /// The conversation's `channel`, such as `slack`, if it has one.
    #[param(required = false)]
    pub channel: String,
}

pub(crate) fn documented() -> Vec<Parameter> {
    InChannel::into_params(|| None)
}

/// Moves the parameter from the query to where [`Store::conversation`] finds it.
pub(crate) async fn select(
    app: &App,
    caller: &Caller,
    project: &str,
    id: &str,
    request: &mut Request,
) -> Result<()> {
    let pairs = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes()).into_owned();
    let (mut channels, others): (Vec<_>, Vec<_>) = pairs.partition(|(name, _)| name == PARAMETER);
    let Some((_, channel)) = channels.pop() else { return Ok(()) };
    if caller.pin().is_some() {
        return Err(forbidden("this token is for another conversation"));
    }
    if !channels.is_empty() {
        return Err(Invalid::new(PARAMETER, "is given twice").into());
    }
    everturn_hooks::kind(&channel).map_err(|invalid| Invalid::new(PARAMETER, invalid.reason))?;
    // Only its channel can begin such a conversation, since only that knows its thread.
    if request.method() != Method::DELETE {
        let store = Store::of(app)?;
        let stream = store.0.stream(&StreamId::new(project, [conversation::KIND, &channel, id])?);
        if store.promptly(async { Ok(stream.refresh().await?) }).await?.is_empty() {
            return Err(not_found());
        }
    }
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(others).finish();
    let uri = Uri::try_from(format!("{}?{query}", request.uri().path()));
    *request.uri_mut() = uri.map_err(|error| Invalid::new("query", error.to_string()))?;
    request.extensions_mut().insert(InChannel { channel });
    Ok(())
}
