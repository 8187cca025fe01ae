//! Hosts the calls that leave the process, and those that read an earlier result.

use std::sync::Arc;

use everturn_contracts::{
    calls::{Target, ToolCall},
    mounts::{Function, Listing, ServerDescribed},
    question::Asked,
    tool::Kind,
};
use everturn_sdk::{
    Attempt, Failure, Terms, events,
    host::{self, ListsFunctions, Reply, ToolAttempt, ToolHost},
};
use everturn_secrets::Keyring;

use crate::{accounts, dispatch::Dispatch, http, mcp, openapi, read_result::read_result};

events! {
    pub(crate) enum Emitted { Described(ServerDescribed), Asked(Asked) }
}

#[derive(Clone)]
pub(crate) struct Tools {
    pub keyring: Keyring,
    /// The gateway's URL, with no final slash.
    pub gateway: String,
    /// The same, as users' browsers reach it.
    pub pages: String,
    pub http: everturn_http::Client,
    pub servers: Arc<mcp::Servers>,
    pub listings: Arc<openapi::Listings>,
}

impl host::Tools for Tools {
    const NAME: &'static str = "tools";

    type State = host::State;
    type Emits = Emitted;
    type Performs = (ToolCall, Listing);

    fn domain(&self) -> &str {
        crate::DOMAIN
    }

    fn claims(&self, call: &ToolCall) -> bool {
        matches!(
            call.target,
            Target::Http(_)
                | Target::Rest { .. }
                | Target::Fetch(_)
                | Target::Mcp { .. }
                | Target::ReadResult
        )
    }

    async fn call(&self, attempt: &ToolAttempt<Self>) -> Result<Reply, Failure> {
        let Some(tool) = attempt.request.target.tool() else {
            // Reading a result has no effect, so no error of it may be uncertain.
            return read_result(attempt).await.map(Reply::from).map_err(Failure::before_effect);
        };
        let mut dispatch = Dispatch::new(self, attempt, tool).await?;
        loop {
            Box::pin(accounts::attach_or_park(&mut dispatch)).await?;
            let answer = match &attempt.request.target {
                Target::Fetch(_) => http::fetch(&mut dispatch).await,
                Target::Mcp { function, read_only, .. } => {
                    Box::pin(mcp::call(&mut dispatch, function, *read_only)).await
                }
                Target::Rest { operation, .. } => http::operate(&mut dispatch, operation).await,
                _ => http::post(&mut dispatch).await,
            };
            if !dispatch.access.acting.note_refusal(&answer) {
                return dispatch.scrub(answer).await;
            }
        }
    }
}

impl ListsFunctions for Tools {
    fn listing_terms(&self) -> Terms {
        mcp::listing_terms()
    }

    async fn list(&self, attempt: &Attempt<ToolHost<Self>, Listing>) -> Result<Vec<Function>, Failure> {
        let mut dispatch = Dispatch::new(self, attempt, &attempt.request.server).await?;
        let listed = match dispatch.access.tool.kind {
            Kind::Openapi => Box::pin(openapi::list(self, &mut dispatch.access, &dispatch.room)).await,
            _ => Box::pin(mcp::list(&mut dispatch)).await,
        };
        let (functions, described) = listed.map_err(|failure| dispatch.access.scrub_failure(failure))?;
        if described != ServerDescribed::default() {
            attempt.record("server", ServerDescribed { listing: attempt.id, ..described }).await?;
        }
        Ok(functions)
    }
}
