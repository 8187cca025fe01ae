//! Hosts the calls that leave the process, and those that read an earlier result.

use std::sync::Arc;

use everturn_capabilities::host;
use everturn_contracts::{
    calls::{Target, ToolCall, ToolResult},
    conversation,
    mounts::{Function, Listing},
};
use everturn_processor::{Attempt, Failure, Nothing, Performs, Plan, Processor, Streams, Terms};
use everturn_secrets::Keyring;

use crate::{Transport, dispatch::Dispatch, http, mcp, read_result::read_result};

pub(crate) struct Tools {
    pub keyring: Keyring,
    /// Its URL, with no final slash.
    pub gateway: String,
    pub transport: Arc<dyn Transport>,
    pub servers: mcp::Servers,
}

impl Processor for Tools {
    const NAME: &'static str = "tools";
    const STREAMS: Streams = Streams::Kind(conversation::KIND);
    type State = host::State;
    type Emits = Nothing;
    type Performs = (ToolCall, Listing);

    fn reconcile(&self, state: &host::State, plan: &mut Plan<Self>) {
        state.reconcile(plan);
    }
}

impl Performs<ToolCall> for Tools {
    fn claims(&self, call: &ToolCall) -> bool {
        matches!(call.target, Target::Http(_) | Target::Fetch(_) | Target::Mcp { .. } | Target::ReadResult)
    }

    fn terms(&self, call: &ToolCall) -> Terms {
        host::terms(call)
    }

    async fn perform(&self, attempt: &Attempt<Self, ToolCall>) -> Result<ToolResult, Failure> {
        host::traced(attempt.id, &attempt.request, Box::pin(self.call(attempt))).await
    }
}

impl Performs<Listing> for Tools {
    fn terms(&self, _: &Listing) -> Terms {
        mcp::listing_terms()
    }

    async fn perform(&self, attempt: &Attempt<Self, Listing>) -> Result<Vec<Function>, Failure> {
        let mut dispatch = Dispatch::new(self, attempt, &attempt.request.server).await?;
        Box::pin(mcp::list(&mut dispatch)).await.map_err(|failure| dispatch.cleaned(failure))
    }
}

impl Tools {
    async fn call(&self, attempt: &Attempt<Self, ToolCall>) -> Result<ToolResult, Failure> {
        let Some(tool) = attempt.request.target.tool() else { return read_result(attempt).await };
        let mut dispatch = Dispatch::new(self, attempt, tool).await?;
        let answer = match &attempt.request.target {
            Target::Fetch(_) => http::fetch(&mut dispatch).await,
            Target::Mcp { function, .. } => Box::pin(mcp::call(&mut dispatch, function)).await,
            _ => http::post(&mut dispatch).await,
        };
        dispatch.conclude(answer).await
    }
}
