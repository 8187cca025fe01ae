//! Carries out the calls that name this domain.

use std::{panic::AssertUnwindSafe, time::Duration};

use everturn_contracts::calls::ToolCall;
use everturn_processor::{Failure, Nothing};
use everturn_tool_calls::host::{self, Reply, Reporter, ToolAttempt, Tools};
use futures::FutureExt;

use crate::{Call, Functions};

impl Tools for Functions {
    const NAME: &'static str = "functions";

    type State = host::State;
    type Emits = Nothing;
    type Performs = (ToolCall,);

    fn domain(&self) -> &str {
        &self.domain
    }

    fn functions(&self) -> Vec<String> {
        self.functions.iter().map(|function| function.name.clone()).collect()
    }

    async fn call(&self, attempt: &ToolAttempt<Self>) -> Result<Reply, Failure> {
        let request = &attempt.request;
        let missing =
            || Failure::permanent("tool_not_found", format!("{} has no such function here", self.domain));
        // Without this check, any project could reach a function, or avoid its approval, by declaring the tool itself.
        let is_served = self.projects.iter().any(|project| project == attempt.stream().project());
        let tool = request.target.tool().filter(|tool| is_served && !tool.is_mounted).ok_or_else(missing)?;
        let function =
            self.functions.iter().find(|function| function.name == tool.name).ok_or_else(missing)?;
        let progress = Reporter::default();
        let call = Call {
            arguments: request.arguments.json().to_owned(),
            conversation: attempt.stream().clone(),
            principal: request.principal.clone(),
            idempotency_key: host::call_key(attempt),
            progress: progress.clone(),
        };
        host::may_act(attempt).await?;
        let running = AssertUnwindSafe(async { (function.handler)(call).await }).catch_unwind();
        let running = running
            .map(|ended| ended.map_err(|_| Failure::unknown("tool_failed", "the function panicked"))?);
        let running = host::within(Duration::from_secs(request.timeout_seconds), running);
        progress.during(attempt, running).await.map(Reply::from)
    }
}
