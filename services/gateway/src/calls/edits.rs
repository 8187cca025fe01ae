//! Checks the arguments that an approver puts in place of a call's.

use everturn_base::{Invalid, Payload};
use everturn_contracts::egress::{self, Egress};
use everturn_descriptor::{api::references::in_force, built_in};
use everturn_journal::Stream;
use everturn_tool_calls::readmit;

use super::outcomes::tool_of;
use crate::{conversations, http::problem::Result};

/// Returns the arguments as the tool will get them. They must pass all that the model's had to.
pub(super) async fn checked(stream: &Stream, call: u64, arguments: &Payload) -> Result<Payload> {
    let (journal, project) = (stream.journal(), stream.id().project());
    let overview = conversations::overview(stream).await?.state;
    let request = &overview.calls.open.get(&call).ok_or_else(super::not_found)?.request;
    let tool = match request.target.tool() {
        Some(source) if source.revision == built_in::REVISION => built_in::tool(&source.name),
        Some(source) => tool_of(stream, source).await?,
        None => None,
    };
    let rules = in_force::<Egress>(journal, project, egress::NAME)
        .await?
        .map(|rules| rules.definition)
        .unwrap_or_default();
    // A function's own settings decide only who must approve, and somebody is doing that.
    match readmit(request, (tool, None), (&overview.mounts, &rules), arguments.json(), journal.host().now()) {
        Ok((arguments, _)) => Ok(arguments),
        Err(fault) => Err(Invalid::new("arguments", format!("cannot be used: {}", fault.message)).into()),
    }
}
