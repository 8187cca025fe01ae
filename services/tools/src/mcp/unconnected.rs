//! Stands in for a server that lists its functions only to a user whose account is connected.

use everturn_contracts::{
    account::CONNECT_FUNCTION,
    calls::ToolCall,
    mounts::{Function, FunctionsChanged, ServerDescribed},
};
use everturn_sdk::{Failure, host::Content};
use serde_json::json;

use super::{failure, health::LONGEST_START, listing, session::Session};
use crate::{access::Access, dispatch::Dispatch};

/// Returns a listing with one function. The turn goes on, and the user is asked only if the model wants the server.
pub(super) fn listing(access: &Access) -> (Vec<Function>, ServerDescribed) {
    let (server, about) = (&access.name, access.tool.description.as_deref().unwrap_or_default());
    let description = format!(
        "Asks the user to connect their account in {server}, and waits until they have. The tools of {server} appear \
         once this has succeeded, so call it first whenever you need them. {about}"
    );
    let function = Function {
        name: CONNECT_FUNCTION.to_owned(),
        description: description.trim_end().to_owned(),
        parameters: json!({"type": "object", "properties": {}}),
    };
    let read_only = [function.name.clone()].into();
    (vec![function], ServerDescribed { lacks_account: true, read_only, ..ServerDescribed::default() })
}

/// Ends a call of that function, once the server has accepted the credential, and has the functions listed again.
pub(super) async fn connected(
    dispatch: &Dispatch<'_, ToolCall>,
    session: &Session,
) -> Result<Content, Failure> {
    listing::page(session, None, LONGEST_START).await.map_err(failure::before_call)?;
    let (attempt, server) = (dispatch.attempt, dispatch.access.name.clone());
    let text = format!("The account is connected, and the tools of {server} are available now.");
    attempt
        .own_stream()
        .append("connected", &FunctionsChanged { server })
        .await
        .map_err(Failure::before_effect)?;
    Ok(Content::text(text))
}
