//! Performs one step, by gathering a script's recorded results and running it in an engine.

use std::time::Duration;

use everturn_contracts::calls::{ToolCall, ToolResult};
use everturn_sdk::{
    Attempt, Failure, Fault,
    host::{self, Content},
};
use everturn_tools_contract::limits;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{
    Scripts,
    engine::{self, Input, Output},
    process,
    state::{Progress, Run, Step, Wanted, result_of},
};
use crate::{mcp::SESSION_LOST, read_result::whole_text};

/// A script first runs with this much memory, beside what its input takes.
const USUAL_BYTES: u64 = 16 << 20;
/// The input is in memory as a message, as text, and in the engine before and after it is parsed.
const INPUT_COPIES: u64 = 5;

pub(super) async fn perform(
    scripts: &Scripts,
    attempt: &Attempt<Scripts, Step>,
    call: &ToolCall,
    run: &Run,
) -> Result<Progress, Failure> {
    let broken = |reason: &str| Failure::permanent("script_failed", reason);
    let tool = call.target.tool().ok_or_else(|| broken("the call names no script"))?;
    let tool = host::definition(attempt, &attempt.state.host, tool).await?;
    let written = || call.arguments.decode::<Value>().ok()?["code"].as_str().map(str::to_owned);
    let source = tool.source.or_else(written).ok_or_else(|| broken("the call has no code"))?;

    let (project, budget) = (attempt.stream().project(), attempt.store().host().budget());
    // The permit is taken first, so that it also bounds the results that are in memory.
    let mut engine = attempt.queue_for(scripts.engines.acquire(project, 1)).await;
    let seed =
        Sha256::digest(format!("{}#{}@{}", attempt.stream(), attempt.request.script, run.requested_at));
    let (ended, result_bytes) = ended_calls(attempt, run).await?;
    let input_bytes = (source.len() + call.arguments.json().len()) as u64 + result_bytes;
    // Few scripts need their whole limit, and reserving that for each would let only one run at a time.
    let whole = limits::SCRIPT_MEMORY_BYTES as u64 + 2 * input_bytes;
    let mut allowance = Some(USUAL_BYTES + INPUT_COPIES * input_bytes).filter(|usual| *usual < whole);
    let (Output { mut calls, returned }, has_lost_session) = loop {
        let memory = attempt.queue_for(budget.reserve(project, allowance.unwrap_or(whole))).await;
        let Results { results, has_lost_session } = results(attempt, &ended).await?;
        let input = Input {
            source: source.clone(),
            arguments: call.arguments.json().to_owned(),
            results,
            now: run.requested_at,
            seed: seed[..16].to_vec(),
            time: Duration::from_secs(call.timeout_seconds).min(limits::SCRIPT_TIME),
            allowance: allowance.take(),
        };
        let program = scripts.program.clone();
        // The thread holds the permits, because it runs on if the attempt is dropped.
        let running = tokio::task::spawn_blocking(move || {
            let _memory = memory;
            (process::run(&program, input), engine)
        });
        let ran;
        (ran, engine) = running.await.map_err(|_| broken("the engine failed"))?;
        if let Some(output) = ran? {
            drop(engine);
            break (output, has_lost_session);
        }
    };

    if !run
        .calls
        .iter()
        .map(|made| made.digest.clone())
        .eq(calls.iter().take(run.calls.len()).map(|call| call.digest()))
    {
        return Err(Failure::permanent(
            "script_diverged",
            "run again, the script made other calls than before",
        ));
    }
    match returned {
        // A call that the script did not await is still made.
        _ if calls.len() > attempt.request.results => Ok(Progress::Waiting(Wanted {
            calls: calls.split_off(run.calls.len()),
            capabilities: tool.capabilities,
        })),
        Some(text) => {
            let mut content = Content::from(text);
            if has_lost_session {
                content.note("A session with an MCP server was lost between two of the script's calls. Whatever the server kept from the earlier ones was gone for the later.");
            }
            Ok(Progress::Returned(host::keep_content(attempt, content).await))
        }
        None => Err(broken("the script waits for a promise that nothing will settle")),
    }
}

struct Results {
    /// What the script is given for each call that has ended, with the call's index.
    results: Vec<(usize, Result<String, Fault>)>,
    /// A script is given only a result's data, so this remark is passed on to its caller.
    has_lost_session: bool,
}

/// A call's index, and how it ended.
type Ended = (usize, Result<ToolResult, Fault>);

/// Returns the calls that have ended and the bytes of their results, of which it loads only the excerpts.
async fn ended_calls(attempt: &Attempt<Scripts, Step>, run: &Run) -> Result<(Vec<Ended>, u64), Failure> {
    let (mut ended, mut bytes) = (Vec::new(), 0);
    for (index, offset) in run.ended.iter().take(attempt.request.results) {
        let result = attempt.event(*offset).await?.and_then(result_of);
        let result = result.ok_or_else(|| Failure::permanent("result_missing", "a call's result is gone"))?;
        if let Ok(ToolResult { text, whole, data_at, .. }) = &result {
            let stored = whole.as_ref().map_or(text.len() as u64, |blob| blob.bytes);
            bytes += stored.saturating_sub(data_at.unwrap_or(0));
        }
        if bytes > limits::SCRIPT_MEMORY_BYTES as u64 {
            return Err(Failure::Permanent(engine::out_of_memory()));
        }
        ended.push((*index, result));
    }
    Ok((ended, bytes))
}

async fn results(attempt: &Attempt<Scripts, Step>, ended: &[Ended]) -> Result<Results, Failure> {
    let (mut results, mut has_lost_session) = (Vec::new(), false);
    for (index, result) in ended.iter().cloned() {
        let result = match result {
            Ok(result) => {
                let data_at = result.data_at.unwrap_or(0) as usize;
                let mut text = whole_text(attempt, result).await?;
                let remarks: String = text.drain(..text.floor_char_boundary(data_at)).collect();
                has_lost_session |= remarks.contains(SESSION_LOST);
                text.shrink_to_fit();
                Ok(text)
            }
            Err(fault) => Err(fault),
        };
        results.push((index, result));
    }
    Ok(Results { results, has_lost_session })
}
