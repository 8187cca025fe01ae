//! One step: gathering a script's record, and running it in an engine.

use std::time::Duration;

use everturn_base::limits;
use everturn_capabilities::host;
use everturn_contracts::calls::ToolCall;
use everturn_processor::{Attempt, Failure, Fault};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{
    Scripts,
    engine::{self, Input, Output},
    process,
    state::{Progress, Run, Step, Wanted, result_of},
};
use crate::read_result::whole_text;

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

    // Taken first, so that it also bounds the results that are in memory.
    let permit = scripts.engines.clone().acquire_owned().await.map_err(|_| broken("there is no engine"))?;
    let seed =
        Sha256::digest(format!("{}#{}@{}", attempt.stream(), attempt.request.script, run.requested_at));
    let time = Duration::from_secs(call.timeout_seconds).min(limits::SCRIPT_TIME);
    let input = Input {
        source,
        arguments: call.arguments.json().to_owned(),
        results: results(attempt, run).await?,
        now: run.requested_at,
        seed: seed[..16].to_vec(),
        time,
    };
    let program = scripts.program.clone();
    let running = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        process::run(&program, &input)
    });
    let Output { mut calls, returned } = running.await.map_err(|_| broken("the engine failed"))??;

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
        // A call that it did not await is made all the same.
        _ if calls.len() > attempt.request.results => Ok(Progress::Waiting(Wanted {
            calls: calls.split_off(run.calls.len()),
            capabilities: tool.capabilities,
        })),
        Some(text) => Ok(Progress::Returned(host::keep(attempt, text).await)),
        None => Err(broken("the script waits for a promise that nothing will settle")),
    }
}

async fn results(
    attempt: &Attempt<Scripts, Step>,
    run: &Run,
) -> Result<Vec<(usize, Result<String, Fault>)>, Failure> {
    let (mut results, mut bytes) = (Vec::new(), 0);
    for (index, offset) in run.ended.iter().take(attempt.request.results) {
        let result = attempt.event(*offset).await?.and_then(result_of);
        let result =
            match result.ok_or_else(|| Failure::permanent("result_missing", "a call's result is gone"))? {
                Ok(result) => Ok(whole_text(attempt, result).await?),
                Err(fault) => Err(fault),
            };
        bytes += result.as_ref().map_or(0, String::len);
        if bytes > limits::SCRIPT_MEMORY_BYTES {
            return Err(Failure::Permanent(engine::out_of_memory()));
        }
        results.push((*index, result));
    }
    Ok(results)
}
