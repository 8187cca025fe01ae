//! Stands in for the tools domain. A call takes as many seconds as its argument `takes` says, and a tool whose name
//! begins with `guard` judges by the words that it finds.

use std::sync::Arc;

use everturn_contracts::{
    calls::{Gate, OpenCalls, REJECTED, ToolCall, ToolResult},
    conversation,
};
use everturn_sdk::{
    Attempt, Failure, Fault, Outcome, Performs, Plan, Processor, Recovery, Settled, Streams, Terms,
};
use parking_lot::Mutex;
use serde_json::{Value, json};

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

    fn amend(&self, calls: &OpenCalls, id: u64, call: ToolCall) -> ToolCall {
        calls.open.get(&id).map_or(call, |open| open.request.clone())
    }

    fn terms(&self, call: &ToolCall) -> Terms {
        let recovery = if call.repeatable { Recovery::Resend } else { Recovery::Uncertain };
        Terms { expires_in: everturn_contracts::limits::TOOL_WAIT, recovery, ..Terms::default() }
    }

    async fn perform(&self, attempt: &Attempt<Self, ToolCall>) -> Result<ToolResult, Failure> {
        self.performed.lock().push(attempt.request.clone());
        let arguments: Value = attempt.request.arguments.decode().unwrap();
        if attempt.request.tool.starts_with("guard") {
            tokio::time::sleep(SECOND).await;
            return verdict(&arguments).map(ToolResult::from);
        }
        tokio::time::sleep(SECOND * arguments["takes"].as_u64().unwrap_or(0) as u32).await;
        if arguments["times_out"] == true {
            return Err(Failure::unknown("timeout", "no answer"));
        }
        let text = arguments["bytes"].as_u64().map_or("done".to_owned(), |bytes| "r".repeat(bytes as usize));
        ToolResult::new(text, async |bytes| attempt.put_blob(&bytes.into()).await).await
    }
}

fn verdict(facts: &Value) -> Result<String, Failure> {
    let (text, arguments) = (facts["text"].as_str().unwrap_or_default(), &facts["arguments"]);
    let has = |word: &str| facts.to_string().contains(word);
    let verdict = if has("forbidden") {
        json!({"verdict": "block", "reason": "a rule says so", "text": "Not here."})
    } else if has("secret") && arguments.is_null() {
        json!({"verdict": "rewrite", "text": text.replace("secret", "***")})
    } else if has("secret") {
        json!({"verdict": "rewrite", "arguments": arguments["instead"]})
    } else if has("doubtful") {
        json!({"verdict": "ask", "reason": "it is unusual"})
    } else if has("crashing") {
        return Err(Failure::permanent("http_500", "it broke"));
    } else if has("garbling") {
        json!({"ok": true})
    } else {
        json!({"verdict": "allow"})
    };
    Ok(verdict.to_string())
}
