//! `?channel=`, which every route under `conversations/{id}` takes.

use axum::{
    extract::Request,
    http::{Method, Uri},
};
use everturn_base::{Invalid, StreamId};
use everturn_contracts::{conversation, recording};
use everturn_descriptor::api::references::conversation_not_found;
use utoipa::{IntoParams, openapi::path::Parameter};

use crate::http::{
    app::App,
    caller::Caller,
    problem::{Result, forbidden},
    store::{InChannel, Store},
};

const PARAMETER: &str = "channel";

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
        return Err(forbidden("a chat token cannot reach a channel's conversation"));
    }
    if !channels.is_empty() {
        return Err(Invalid::new(PARAMETER, "is given twice").into());
    }
    if channel != recording::CHANNEL {
        everturn_descriptor::hooks::kind(&channel)
            .map_err(|invalid| Invalid::new(PARAMETER, invalid.reason))?;
    }
    // Only the channel's domain can create such a conversation, because only it knows the thread.
    if request.method() != Method::DELETE {
        let store = Store::of(app)?;
        let stream = store.0.stream(&StreamId::new(project, [conversation::KIND, &channel, id])?);
        if store.with_deadline(async { Ok(stream.refresh().await?) }).await?.is_empty() {
            return Err(conversation_not_found().into());
        }
    }
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(others).finish();
    let uri = Uri::try_from(format!("{}?{query}", request.uri().path()));
    *request.uri_mut() = uri.map_err(|error| Invalid::new("query", error.to_string()))?;
    request.extensions_mut().insert(InChannel { channel });
    Ok(())
}
