//! The steps of an attempt that come before and around its effect.

use std::time::Duration;

use everturn_base::{Event, limits, system::DefinitionDeleted};
use everturn_contracts::{
    built_in,
    calls::{ToolCall, ToolResult},
    mounts::Mounted,
    tool::{Tool, ToolRef},
};
use everturn_processor::{Attempt, Failure, Processor, patiently};
use everturn_telemetry::{record_content, record_error};
use sha2::{Digest, Sha256};
use tracing::{Instrument, Span};

use super::State;

/// The revision that a request recorded, unless the tool has been revoked since.
pub async fn definition<P: Processor, O>(
    attempt: &Attempt<P, O>,
    state: &State,
    tool: &ToolRef,
) -> Result<Tool, Failure> {
    let revoked =
        || Failure::permanent("tool_revoked", format!("{} was revoked, and was not called", tool.name));
    if tool.is_mounted {
        let is_live = state.mounted.get(&tool.name).is_some_and(|live| live.contains(&tool.revision));
        let mounted = attempt.event::<Mounted>(tool.revision).await?;
        return mounted.filter(|_| is_live).map(|mounted| mounted.tool).ok_or_else(revoked);
    }
    if tool.revision == built_in::REVISION {
        return built_in::tool(&tool.name).ok_or_else(revoked);
    }
    let is_deleted_since = || async {
        let stream = attempt.journal().definition::<Tool>(attempt.stream().project(), &tool.name)?;
        let (head, mut after) = (stream.refresh().await?, tool.revision);
        while after < head.offset && head.incarnation < tool.revision {
            let events = stream.read(after, limits::PAGE_ITEMS).await?;
            match events.last() {
                Some(last) if events.iter().all(|event| event.event_type != DefinitionDeleted::TYPE) => {
                    after = last.offset;
                }
                _ => return Ok(true),
            }
        }
        Ok(head.incarnation >= tool.revision)
    };
    if patiently(is_deleted_since).await? {
        return Err(revoked());
    }
    Ok(attempt.definition::<Tool>(&tool.name, tool.revision).await?.definition)
}

/// The same for every attempt of a call. The request's time keeps it apart from the call at the same
/// offset in another installation, or in this one after a restore.
pub async fn idempotency_key<P: Processor>(attempt: &Attempt<P, ToolCall>) -> Result<String, Failure> {
    let stream = attempt.journal().stream(attempt.stream());
    let request = patiently(|| stream.event_at(attempt.id)).await?;
    let request = request.ok_or_else(|| Failure::permanent("conversation_removed", "the call is gone"))?;
    let digest = Sha256::digest(format!("{}@{}", attempt.idempotency_key(), request.time));
    Ok(hex::encode(&digest[..16]))
}

/// Waits until this worker may act. A call that has become overdue meanwhile may already be settled.
pub async fn may_act<P: Processor<State = State>, O>(attempt: &Attempt<P, O>) -> Result<(), Failure> {
    attempt.may_act().await;
    match attempt.state.calls.open.get(&attempt.id) {
        Some(call) if attempt.now() >= call.overdue_at => {
            Err(Failure::permanent("overdue", "the call could not be made in time, and was not made"))
        }
        _ => Ok(()),
    }
}

/// An effect that outlasts its time-out may have happened.
pub async fn within<T>(
    timeout: Duration,
    effect: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let late =
        |_| Failure::unknown("tool_timeout", format!("the tool gave no answer in {} s", timeout.as_secs()));
    tokio::time::timeout(timeout, effect).await.map_err(late)?
}

/// Runs `work` in the span of the call at offset `id`. Its result must be scrubbed of secrets already.
pub async fn traced(
    id: u64,
    call: &ToolCall,
    work: impl Future<Output = Result<ToolResult, Failure>>,
) -> Result<ToolResult, Failure> {
    let record = |result: &ToolResult| record_text(&Span::current(), "gen_ai.tool.call.result", &result.text);
    traced_step(id, call, async { work.await.inspect(record) }).await
}

/// The same for a part of a call, such as one step of a script.
pub async fn traced_step<T>(
    id: u64,
    call: &ToolCall,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let span = tracing::info_span!(
        "execute_tool",
        otel.name = format!("execute_tool {}", call.tool),
        otel.kind = "internal",
        gen_ai.operation.name = "execute_tool",
        gen_ai.tool.name = call.tool,
        gen_ai.tool.call.id = id.to_string(),
        "gen_ai.tool.type" = "extension",
    );
    record_text(&span, "gen_ai.tool.call.arguments", call.arguments.json());
    let ended = work.instrument(span.clone()).await;
    if let Err(Failure::Transient { fault, .. } | Failure::Permanent(fault) | Failure::Unknown(fault)) =
        &ended
    {
        record_error(&span, &fault.code);
    }
    ended
}

fn record_text(span: &Span, key: &'static str, text: &str) {
    record_content(span, key, || text[..text.floor_char_boundary(limits::SPAN_CONTENT_BYTES)].to_owned());
}
