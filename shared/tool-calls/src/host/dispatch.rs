//! The steps of an attempt that come before and around its effect.

use serde::de::DeserializeOwned;
use std::time::Duration;

use everturn_base::{Event, StreamId, system::DefinitionDeleted};
use everturn_contracts::limits;
use everturn_contracts::{
    calls::{ToolCall, ToolResult},
    mounts::Mounted,
    tool::{Tool, ToolRef},
};
use everturn_descriptor::built_in;
use everturn_processor::{Attempt, Failure, Processor};
use everturn_telemetry::{record_content, record_error};
use sha2::{Digest, Sha256};
use tracing::{Instrument, Span};

use super::State;

/// Returns the revision of a tool that a request recorded. It fails if the tool has been revoked since.
/// Call it before you act, because its errors say that nothing has happened.
pub async fn definition<P: Processor, O>(
    attempt: &Attempt<P, O>,
    state: &State,
    tool: &ToolRef,
) -> Result<Tool, Failure> {
    let found = unrevoked(attempt, state, tool).await.map_err(Failure::before_effect)?;
    found.ok_or_else(|| {
        Failure::permanent("tool_revoked", format!("{} was revoked, and was not called", tool.name))
    })
}

async fn unrevoked<P: Processor, O>(
    attempt: &Attempt<P, O>,
    state: &State,
    tool: &ToolRef,
) -> Result<Option<Tool>, Failure> {
    if tool.is_mounted {
        let is_live = state.mounted.get(&tool.name).is_some_and(|live| live.contains(&tool.revision));
        let mounted = attempt.event::<Mounted>(tool.revision).await?;
        return Ok(mounted.filter(|_| is_live).map(|mounted| mounted.tool));
    }
    if tool.revision == built_in::REVISION {
        return Ok(built_in::tool(&tool.name));
    }
    // A revocation must hold at once, so this reads the stream and not the cache of definitions.
    let revisions = attempt.store().open_definition::<Tool>(attempt.stream().project(), &tool.name).await?;
    let mut after = tool.revision;
    loop {
        let events = revisions.read(after, limits::PAGE_ITEMS).await?;
        if events.iter().any(|event| event.event_type == DefinitionDeleted::TYPE) {
            return Ok(None);
        }
        let Some(last) = events.last() else { break };
        after = last.offset;
    }
    if revisions.incarnation() >= tool.revision || revisions.is_removed().await? {
        return Ok(None);
    }
    Ok(Some(attempt.definition::<Tool>(&tool.name, tool.revision).await?.definition))
}

/// Reads a call's arguments. A declaration may replace a tool's schema, so they can be of any shape.
pub fn arguments<A: DeserializeOwned>(call: &ToolCall) -> Result<A, Failure> {
    call.arguments.decode().map_err(|error| Failure::permanent("invalid_arguments", error))
}

/// Returns a key that is the same for every attempt of a call. The request's time keeps it apart from the
/// call at the same offset in another installation, or in this one after a restore.
pub fn call_key<P: Processor>(attempt: &Attempt<P, ToolCall>) -> String {
    let digest = Sha256::digest(format!("{}@{}", attempt.idempotency_key(), attempt.requested_at));
    hex::encode(&digest[..16])
}

/// Waits until this worker may act. It fails if the call has become overdue meanwhile, because the call may then be
/// settled already.
pub async fn may_act<P: Processor<State: AsRef<State>>, O>(attempt: &Attempt<P, O>) -> Result<(), Failure> {
    attempt.may_act().await;
    match P::State::as_ref(&attempt.state).calls.open.get(&attempt.id) {
        Some(call) if attempt.now() >= call.overdue_at => {
            Err(Failure::permanent("overdue", "the call could not be made in time, and was not made"))
        }
        _ => Ok(()),
    }
}

/// Runs an effect under a time-out. One that outlasts it may have happened, so the failure is unknown.
pub async fn within<T>(
    timeout: Duration,
    effect: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    tokio::time::timeout(timeout, effect).await.map_err(|_| timed_out(timeout))?
}

/// Returns the failure of an effect that has outlasted its time-out.
pub fn timed_out(timeout: Duration) -> Failure {
    Failure::unknown("tool_timeout", format!("the tool gave no answer in {} s", timeout.as_secs()))
}

/// Runs `work` in the span of the call at offset `id`. Its result must be scrubbed of secrets already.
pub(super) async fn traced(
    stream: &StreamId,
    id: u64,
    call: &ToolCall,
    work: impl Future<Output = Result<ToolResult, Failure>>,
) -> Result<ToolResult, Failure> {
    let record = |result: &ToolResult| record_text(&Span::current(), "gen_ai.tool.call.result", &result.text);
    traced_step(stream, id, call, async { work.await.inspect(record) }).await
}

/// Runs a part of the call at offset `id`, such as one step of a script, in a span of that call.
pub async fn traced_step<T>(
    stream: &StreamId,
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
        gen_ai.conversation.id = %stream,
        everturn.project = stream.project(),
    );
    record_text(&span, "gen_ai.tool.call.arguments", call.arguments.json());
    let began = tokio::time::Instant::now();
    let ended = work.instrument(span.clone()).await;
    // A tool chooses its own codes, so they must be no label.
    let error = match &ended {
        Ok(_) | Err(Failure::Deferred { .. }) => "",
        Err(Failure::Transient { .. } | Failure::Permanent(_)) => "failed",
        Err(Failure::Unknown(_)) => "uncertain",
    };
    metrics::histogram!("gen_ai_execute_tool_duration_seconds", "error_type" => error)
        .record(began.elapsed());
    if let Some(fault) = ended.as_ref().err().and_then(Failure::fault) {
        record_error(&span, &fault.code);
    }
    ended
}

fn record_text(span: &Span, key: &'static str, text: &str) {
    record_content(span, key, || text[..text.floor_char_boundary(limits::SPAN_CONTENT_BYTES)].to_owned());
}
