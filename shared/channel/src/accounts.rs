//! This module finds the link with which one person connects an account, so that a channel can send it to them alone.

use everturn_sdk::{Failure, Store};

use crate::read_approval;

/// A message for one person. Whoever else read it could connect their own account in that person's name.
pub struct PrivateLink {
    /// This is the vendor's id for the person, as in [`IncomingMessage::sender`](crate::IncomingMessage).
    pub recipient: String,
    pub markdown: String,
}

/// Returns the message for [`Outgoing::Link`](crate::Outgoing). It is `None` if the call no longer waits, or if its
/// user is not one of this `kind` of channel.
pub async fn read_link(
    store: &Store,
    project: &str,
    kind: &str,
    id: &str,
) -> Result<Option<PrivateLink>, Failure> {
    let call = read_approval(store, project, id).await?;
    Ok(call.and_then(|call| {
        let (request, principal) = (call.account?, call.principal.filter(|it| it.tenant.is_none())?);
        Some(PrivateLink {
            recipient: principal.user.strip_prefix(kind)?.strip_prefix(':')?.to_owned(),
            markdown: format!(
                "Connect your `{}` account at <{}>\n\nThis link is for you alone, so do not pass it on.",
                request.integration, request.url?
            ),
        })
    }))
}

/// Returns what everyone in the thread is told.
pub(crate) fn notice(integration: &str) -> String {
    format!(
        "I need your `{integration}` account, and will go on once you have connected it. The link for that is \
         personal, so I send it to you alone. If it does not arrive, ask an operator for it."
    )
}
