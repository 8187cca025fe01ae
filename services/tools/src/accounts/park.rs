//! Parks a call until its user has connected an account.

use everturn_contracts::{
    account::{NOT_CONNECTED, Needed, Request},
    approval,
    calls::ToolCall,
    conversation::Principal,
    overview::Overview,
};
use everturn_sdk::{Appended, Batch, Failure, StreamHandle};
use everturn_secrets::{Account, Waiter};
use everturn_tools_contract::limits;

use super::{Next, Wanted, new_secret, page};
use crate::{dispatch::Dispatch, secrets::from_vault};

/// Has the call's requests carry its principal's credential, if the tool needs one. If there is none, it parks the
/// call, and fails in a way that leads to another attempt.
pub(crate) async fn attach_or_park(dispatch: &mut Dispatch<'_, ToolCall>) -> Result<(), Failure> {
    let principal = dispatch.attempt.request.principal.as_ref();
    let Some(wanted) = Wanted::of(&dispatch.access, principal).await? else { return Ok(()) };
    while !wanted.attach(dispatch.tools, &mut dispatch.access).await? {
        if park(dispatch, &wanted).await.map_err(Failure::before_effect)? {
            let reason = format!("the user's {} account is not connected", wanted.name);
            return Err(Failure::transient(NOT_CONNECTED, reason));
        }
    }
    Ok(())
}

/// Returns `false` if the account or the conversation changed meanwhile, so that the caller must look again.
///
/// Whoever stores a credential first appends to the conversation of each waiter. The call is parked only if nothing
/// was appended since before it became one, so it cannot miss that event.
async fn park(dispatch: &Dispatch<'_, ToolCall>, wanted: &Wanted) -> Result<bool, Failure> {
    let Dispatch { tools, attempt, access, .. } = dispatch;
    let stream = attempt.own_stream();
    let is_own = is_users_own(stream, attempt.request.principal.as_ref()).await?;
    stream.refresh().await?;
    let Some(head) = stream.last_offset().await? else {
        return Err(Failure::permanent("cancelled", "the conversation was removed"));
    };
    let (secret, expires_at) = (new_secret(&access.store), attempt.now() + access.tool.approval_expiry());
    let (conversation, call) = (attempt.stream(), attempt.id);
    let enlist = |account: &mut Account| {
        if !matches!(access.acting.next(account, &wanted.origin, attempt.now()), Next::AskUser) {
            return Ok(None);
        }
        account.waiters.retain(|waiter| (&waiter.conversation, waiter.call) != (conversation, call));
        if account.waiters.len() >= limits::CALLS_WAITING_FOR_ACCOUNT {
            let reason = format!("too many calls already wait for the user's {} account", wanted.name);
            return Err(Failure::permanent(NOT_CONNECTED, reason));
        }
        let incarnation = attempt.incarnation();
        account.waiters.push(Waiter { conversation: conversation.clone(), incarnation, call, expires_at });
        Ok(Some(wanted.integration.connect_url.clone().unwrap_or_else(|| {
            page(tools, &access.project, &wanted.record.token(&account.open_link(&secret, expires_at)))
        })))
    };
    let Some(url) = from_vault(|| wanted.record.change(&enlist)).await?? else { return Ok(false) };
    let request = Request {
        id: approval::id(conversation, call),
        integration: wanted.name.clone(),
        url: Some(url),
        // An app's own page knows who has signed in to it, so its address is no secret.
        shared: !is_own && wanted.integration.connect_url.is_none(),
        expires_at,
    };
    let parked = stream.write(Batch::new().unkeyed(&Needed { call, request }).if_at(head)).await?;
    Ok(matches!(parked, Appended::Stored(_)))
}

/// Returns whether a conversation is bound to this principal, so that no other user reads it. A task is read by
/// those who read its parent.
pub(crate) async fn is_users_own(
    conversation: &StreamHandle,
    principal: Option<&Principal>,
) -> Result<bool, Failure> {
    let mut stream = conversation.clone();
    for _ in 0..=limits::TASK_DEPTH {
        let overview = stream.view::<Overview>("overview").await?.state;
        if overview.principal.as_ref() != principal || stream.id().channel().is_some() {
            break;
        }
        let Some(task) = &overview.task else { return Ok(true) };
        stream = conversation.store().open(&task.parent).await?;
    }
    Ok(false)
}
