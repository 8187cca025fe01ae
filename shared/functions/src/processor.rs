//! Hosts the calls that name this domain.

use std::{panic::AssertUnwindSafe, time::Duration};

use everturn_capabilities::host;
use everturn_contracts::{
    calls::{Target, ToolCall, ToolResult},
    conversation,
};
use everturn_processor::{Attempt, Failure, Nothing, Performs, Plan, Processor, Streams, Terms};
use futures::FutureExt;

use crate::{Call, Functions};

impl Processor for Functions {
    const NAME: &'static str = "functions";
    const STREAMS: Streams = Streams::Kind(conversation::KIND);
    type State = host::State;
    type Emits = Nothing;
    type Performs = (ToolCall,);

    fn reconcile(&self, state: &host::State, plan: &mut Plan<Self>) {
        state.reconcile(plan);
    }
}

impl Performs<ToolCall> for Functions {
    fn claims(&self, call: &ToolCall) -> bool {
        matches!(&call.target, Target::Function { domain, .. } if *domain == self.domain)
    }

    fn terms(&self, call: &ToolCall) -> Terms {
        host::terms(call)
    }

    async fn perform(&self, attempt: &Attempt<Self, ToolCall>) -> Result<ToolResult, Failure> {
        host::traced(attempt.id, &attempt.request, self.call(attempt)).await.map_err(host::bounded)
    }
}

impl Functions {
    async fn call(&self, attempt: &Attempt<Self, ToolCall>) -> Result<ToolResult, Failure> {
        let request = &attempt.request;
        let missing =
            || Failure::permanent("tool_not_found", format!("{} has no such function here", self.domain));
        // Otherwise any project could reach a function, or shed its approval, by declaring it for itself.
        let is_served = self.projects.iter().any(|project| project == attempt.stream().project());
        let tool = request.target.tool().filter(|tool| is_served && !tool.is_mounted).ok_or_else(missing)?;
        let function =
            self.functions.iter().find(|function| function.name == tool.name).ok_or_else(missing)?;
        host::definition(attempt, &attempt.state, tool).await?;
        let call = Call {
            arguments: request.arguments.json().to_owned(),
            conversation: attempt.stream().clone(),
            principal: request.principal.clone(),
            idempotency_key: host::idempotency_key(attempt).await?,
        };
        host::may_act(attempt).await?;
        let running = AssertUnwindSafe(async { (function.handler)(call).await }).catch_unwind();
        let running = running
            .map(|ended| ended.map_err(|_| Failure::unknown("tool_failed", "the function panicked"))?);
        let text = host::within(Duration::from_secs(request.timeout_seconds), running).await?;
        Ok(host::keep(attempt, text).await)
    }
}
