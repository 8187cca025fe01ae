//! Records outcomes that come from outside: a job's report, and a person's resolution of an uncertain call.

use axum::{Json, extract::State};
use everturn_base::{
    EventSet, Invalid, Payload, check_id,
    obligation::{Fault, Outcome, Settled},
};
use everturn_contracts::{
    approval::Decider,
    calls::{Call, CallStatus, Progress, Progressed, Resolved, ToolCall, ToolResult},
    limits,
    mounts::Mounted,
    tool::{Tool, ToolRef},
};
use everturn_journal::{Append, Folded, NewEvent, Stream};
use everturn_secrets::{Plaintext, Scrubber, Vault};
use serde::{Deserialize, Deserializer};
use utoipa::ToSchema;

use super::{CallPath, find, track::Tracked};
use crate::conversations;
use crate::http::{
    app::App,
    caller::Caller,
    input::{At, Body, check_size},
    problem::{Code, Problem, Result},
    store::{Store, append, gateway},
};

/// The code of a call whose job reported an error.
const JOB_FAILED: &str = "job_failed";

/// A job's report. It holds either `result` or `error`.
#[derive(Deserialize, ToSchema)]
pub(crate) struct Report {
    /// The job's result, which may be any JSON. If it is a string, the model reads it as it is.
    #[serde(default, deserialize_with = "even_null")]
    #[schema(value_type = Option<Value>)]
    result: Option<Payload>,
    /// Why the job did nothing.
    error: Option<String>,
}

#[derive(Deserialize, ToSchema)]
pub(crate) struct Resolution {
    happened: bool,
    /// The call's result, or anything else that the model should know.
    #[schema(value_type = Option<Value>)]
    result: Option<Payload>,
    /// The person who found out.
    by: Option<String>,
}

fn even_null<'de, D: Deserializer<'de>>(json: D) -> std::result::Result<Option<Payload>, D::Error> {
    Payload::deserialize(json).map(Some)
}

fn as_text(json: Payload) -> String {
    json.decode().unwrap_or_else(|_| json.json().to_owned())
}

fn excerpt(text: &str) -> &str {
    &text[..text.floor_char_boundary(limits::EXCERPT_BYTES)]
}

impl Report {
    /// Settles a call, or resolves it if it has gone uncertain meanwhile.
    pub async fn record(self, vault: &Vault, stream: &Stream, id: u64, by: Decider) -> Result<Call> {
        let (happened, text) = match (self.result, self.error) {
            (Some(result), None) => (true, as_text(result)),
            (Some(result), Some(error)) if result == Payload::default() => (false, error),
            (None, Some(error)) => (false, error),
            _ => return Err(Invalid::new("body", "must hold either `result` or `error`").into()),
        };
        let text = scrubber(vault, stream, id).await?.scrub_apart(text).await;
        loop {
            let Tracked { call, attempt, position, .. } = find(stream, id).await?;
            let event = match call.status {
                CallStatus::Running if attempt > 0 => {
                    let outcome = outcome(stream, happened, &text).await?;
                    NewEvent::settlement(gateway(), &Settled::<ToolCall> { request: id, attempt, outcome })?
                }
                CallStatus::Uncertain if !call.hosted => {
                    let result = Some(excerpt(&text).to_owned());
                    NewEvent::new(gateway(), &Resolved { call: id, happened, result, by: by.clone() })?
                }
                _ if shows(&call, happened, &text) => return Ok(call),
                _ => {
                    let why = if call.ended_at.is_some() {
                        "has ended with another outcome"
                    } else {
                        "has not started"
                    };
                    return Err(Problem::new(Code::CALL_NOT_RUNNING, format!("this call {why}")));
                }
            };
            let _read_again =
                append(stream, Append { expect_offset: Some(position), ..Append::of([event]) }).await?;
        }
    }
}

/// Records how far a running call is, unless it has reported too recently.
pub(crate) async fn record_progress(
    vault: &Vault,
    stream: &Stream,
    id: u64,
    mut progress: Progress,
) -> Result<()> {
    progress.check()?;
    let Folded { incarnation, state, .. } = conversations::overview(stream).await?;
    let call = state.calls.open.get(&id).filter(|call| call.attempt > 0 && !call.is_abandoned);
    let call =
        call.ok_or_else(|| Problem::new(Code::CALL_NOT_RUNNING, "this call has ended, or was cancelled"))?;
    if call.may_report(stream.journal().host().now()) {
        if let Some(message) = progress.message.take() {
            progress.message = Some(scrubber(vault, stream, id).await?.scrub_apart(message).await);
        }
        let event = NewEvent::new(gateway(), &Progressed { call: id, progress })?;
        let _stored_or_removed =
            append(stream, Append { incarnation: Some(incarnation), ..Append::of([event]) }).await?;
    }
    Ok(())
}

/// Returns the mount or the declared revision that a call's request names.
pub(super) async fn tool_of(stream: &Stream, source: &ToolRef) -> Result<Option<Tool>> {
    Ok(if source.is_mounted {
        stream.event_at(source.revision).await?.and_then(|event| Some(Mounted::decode(&event)?.ok()?.tool))
    } else {
        let revisions = stream.journal().definition::<Tool>(stream.id().project(), &source.name)?;
        revisions.revision::<Tool>(source.revision).await?.map(|revision| revision.definition)
    })
}

/// Returns a scrubber for the secrets that the call's request carried, because a job may echo them.
async fn scrubber(vault: &Vault, stream: &Stream, call: u64) -> Result<Scrubber> {
    stream.refresh().await?;
    let request = stream.event_at(call).await?.and_then(|event| ToolCall::decode(&event)?.ok());
    let Some(source) = request.as_ref().and_then(|request| request.target.tool()) else {
        return Ok(Scrubber::default());
    };
    let project = stream.id().project();
    let Some(tool) = tool_of(stream, source).await? else { return Ok(Scrubber::default()) };
    let of_sealed = match vault.unseal_tool(project, &source.name, &tool).await {
        // The values were erased with the tool, and its job's report must still be taken.
        Err(everturn_secrets::Error::Invalid(_)) => Scrubber::default(),
        unsealed => unsealed?.1,
    };
    let mut scrubber = vault.scrubber(project, tool.headers.values()).await?.and(of_sealed);
    if let Some((name, principal)) = tool.account.zip(request.and_then(|request| request.principal))
        && let Some(credential) = vault.account(project, &principal, &name).read().await?.credential
    {
        scrubber.add(&Plaintext::new(credential.value));
    }
    Ok(scrubber)
}

async fn outcome(stream: &Stream, happened: bool, text: &str) -> Result<Outcome<ToolResult>> {
    if !happened {
        return Ok(Outcome::Failed(Fault::new(JOB_FAILED, excerpt(text))));
    }
    let put = |bytes: Vec<u8>| async move { stream.put_blob(&bytes.into()).await };
    Ok(Outcome::Succeeded(ToolResult::new(text.to_owned(), put).await?))
}

/// Returns whether the call has already ended in the way that a report says.
fn shows(call: &Call, happened: bool, text: &str) -> bool {
    let said = call.result.as_deref().or(call.error.as_ref().map(|error| error.message.as_str()));
    call.status == status_of(happened) && said == Some(excerpt(text))
}

fn status_of(happened: bool) -> CallStatus {
    if happened { CallStatus::Succeeded } else { CallStatus::Failed }
}

/// Report a call's outcome
///
/// For a job that answered 202. It settles a running call, and resolves an uncertain one. Repeats are harmless.
#[utoipa::path(post, path = "/v1/projects/{project}/conversations/{id}/calls/{call}/result", operation_id = "report_call",
    params(CallPath), request_body = Report, responses((status = 200, description = "The call", body = Call)))]
pub(crate) async fn report(
    State(app): State<App>,
    store: Store,
    caller: Caller,
    At(at): At<CallPath>,
    body: Body,
) -> Result<Json<Call>> {
    let ((stream, id), report) = (at.locate(&store)?, body.parse::<Report>()?);
    store.with_deadline(report.record(&app.vault(&store), &stream, id, caller.decider(None))).await.map(Json)
}

/// Say what became of an uncertain call
///
/// The first resolution wins. Repeating it is harmless, and a different one gets 409.
#[utoipa::path(post, path = "/v1/projects/{project}/conversations/{id}/calls/{call}/resolve", operation_id = "resolve_call",
    params(CallPath), request_body = Resolution, responses((status = 200, description = "The call", body = Call)))]
pub(crate) async fn resolve(
    store: Store,
    caller: Caller,
    At(at): At<CallPath>,
    body: Body,
) -> Result<Json<Call>> {
    let ((stream, id), Resolution { happened, result, by }) = (at.locate(&store)?, body.parse()?);
    by.as_ref().map_or(Ok(()), |by| check_id("by", by))?;
    let resolved = Resolved { call: id, happened, result: result.map(as_text), by: caller.decider(by) };
    check_size("result", resolved.result.as_deref(), limits::EXCERPT_BYTES)?;
    let resolving = async {
        loop {
            let Tracked { call, position, .. } = find(&stream, id).await?;
            if call.resolved_by.is_some()
                && call.status == status_of(happened)
                && call.result == resolved.result
            {
                return Ok(Json(call));
            }
            if call.status != CallStatus::Uncertain || call.hosted {
                let why =
                    if call.resolved_by.is_some() { "was resolved otherwise" } else { "is not uncertain" };
                return Err(Problem::new(Code::CALL_NOT_UNCERTAIN, format!("this call {why}")));
            }
            let event = NewEvent::new(gateway(), &resolved)?;
            let _read_again =
                append(&stream, Append { expect_offset: Some(position), ..Append::of([event]) }).await?;
        }
    };
    store.with_deadline(resolving).await
}
