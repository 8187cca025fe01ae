//! Stands in for the tools domain. A call takes as many seconds as its argument `takes` says.

use std::sync::Arc;

use everturn_contracts::{
    calls::{Gate, OpenCalls, REJECTED, ToolCall, ToolResult},
    conversation,
};
use everturn_sdk::{Attempt, Failure, Fault, Outcome, Performs, Plan, Processor, Settled, Streams, Terms};
use parking_lot::Mutex;
use serde_json::Value;

use crate::world::SECOND;

#[derive(Clone, Default)]
pub struct Host {
    pub performed: Arc<Mutex<Vec<ToolCall>>>,
}

impl Processor for Host {
    const NAME: &'static str = "host";
    const STREAMS: Streams = Streams::Kind(conversation::KIND);
    const BURST: u32 = u32::MAX;

    type State = OpenCalls;
    type Emits = Settled<ToolCall>;
    type Performs = (ToolCall,);

    fn reconcile(&self, calls: &OpenCalls, plan: &mut Plan<Self>) {
        for (id, call) in calls.open.iter().filter(|(_, call)| !call.may_start()) {
            match call.gate {
                Gate::Rejected(_) => {
                    plan.settle::<ToolCall>(*id, 0, Outcome::Failed(Fault::new(REJECTED, "no")))
                }
                _ if call.is_abandoned => plan.cancel(*id),
                _ => plan.hold(*id),
            }
        }
    }
}

impl Performs<ToolCall> for Host {
    fn claims(&self, call: &ToolCall) -> bool {
        call.tool != "orphan"
            && !everturn_sdk::host::is_hosted_by(call, "agent")
            && !matches!(call.target, everturn_contracts::calls::Target::Agent { .. })
    }

    fn terms(&self, _: &ToolCall) -> Terms {
        Terms { expires_in: everturn_contracts::limits::TOOL_WAIT, ..Terms::default() }
    }

    async fn perform(&self, attempt: &Attempt<Self, ToolCall>) -> Result<ToolResult, Failure> {
        self.performed.lock().push(attempt.request.clone());
        let arguments: Value = attempt.request.arguments.decode().unwrap();
        tokio::time::sleep(SECOND * arguments["takes"].as_u64().unwrap_or(0) as u32).await;
        if arguments["times_out"] == true {
            return Err(Failure::unknown("timeout", "no answer"));
        }
        let text = arguments["bytes"].as_u64().map_or("done".to_owned(), |bytes| "r".repeat(bytes as usize));
        ToolResult::new(text, async |bytes| attempt.put_blob(&bytes.into()).await).await
    }
}
