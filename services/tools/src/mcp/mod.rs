//! The functions of MCP servers: listing them, and calling one.

mod connect;
mod failure;
mod program;
mod sessions;

use std::time::Duration;

use everturn_base::limits;
use everturn_capabilities::{host, schema};
use everturn_contracts::{
    calls::ToolCall,
    mounts::{Function, Listing},
};
use everturn_processor::{Backoff, Failure, Recovery, Terms};
use rmcp::{
    model::{ClientRequest, ServerResult},
    service::PeerRequestOptions,
};
use serde_json::{Value, json};

pub(crate) use self::connect::Servers;
pub use self::program::AllowedCommand;
use self::sessions::Lease;
use crate::dispatch::{Answer, Dispatch};

const PAGE_TIME: Duration = Duration::from_secs(20);

/// A turn waits for its listings, so they give up soon.
pub(crate) fn listing_terms() -> Terms {
    Terms {
        expires_in: Duration::from_secs(80),
        recovery: Recovery::Repeat,
        backoff: Backoff { first: Duration::from_millis(200), longest: Duration::from_secs(1) },
        max_failures: 3,
        ..Terms::default()
    }
}

pub(crate) async fn list(dispatch: &mut Dispatch<'_, Listing>) -> Result<Vec<Function>, Failure> {
    // A rule that holds a server holds its calls. With no listing, there would be none to approve.
    let session = dispatch.session(true).await?;
    let too_long =
        |what: String| Failure::permanent("listing_too_long", format!("the server offers more than {what}"));
    let (mut functions, mut bytes, mut params) = (Vec::new(), 0, json!({}));
    for _ in 0..limits::MCP_PAGES {
        host::may_act(dispatch.attempt).await?;
        let page = ask(&session, "tools/list", params, PAGE_TIME).await?;
        let offered = page["tools"].as_array().ok_or_else(|| failure::unreadable("it has no tools"))?;
        for function in offered.iter().filter_map(|offered| usable(dispatch, offered)) {
            bytes += json!(function).to_string().len();
            functions.push(function);
        }
        if functions.len() > limits::TOOLS || bytes > limits::MCP_LISTING_BYTES {
            let (count, bytes) = (limits::TOOLS, limits::MCP_LISTING_BYTES);
            return Err(too_long(format!(
                "{count} functions or {bytes} bytes: choose some with `functions`"
            )));
        }
        match page["nextCursor"].as_str().filter(|cursor| !cursor.is_empty()) {
            Some(cursor) => params = json!({"cursor": cursor}),
            None => return Ok(functions),
        }
    }
    Err(too_long(format!("{} pages of functions", limits::MCP_PAGES)))
}

fn usable(dispatch: &Dispatch<Listing>, offered: &Value) -> Option<Function> {
    let (name, wanted) = (offered["name"].as_str()?, &dispatch.tool.functions);
    if !wanted.is_empty() && !wanted.iter().any(|wanted| wanted == name) {
        return None;
    }
    let mut parameters = dispatch.scrubber.scrub_json(offered["inputSchema"].clone());
    let is_object = parameters.as_object_mut()?.entry("type").or_insert_with(|| "object".into()) == "object";
    let name = dispatch.scrubber.scrub(name);
    if !is_object || schema::check("inputSchema", &parameters).is_err() {
        tracing::warn!(server = dispatch.name, function = ?name, "a function is left out: its schema is unusable");
        return None;
    }
    let description = dispatch.scrubber.scrub(offered["description"].as_str().unwrap_or_default());
    Some(Function { name, description, parameters })
}

pub(crate) async fn call(dispatch: &mut Dispatch<'_, ToolCall>, function: &str) -> Result<Answer, Failure> {
    let session = dispatch.session(dispatch.is_approved()).await?;
    let (attempt, signer) = (dispatch.attempt, dispatch.signer().await?);
    let (arguments, key) = (&attempt.request.arguments, host::idempotency_key(attempt).await?);
    host::may_act(attempt).await?;
    let mut meta = json!({"everturn/idempotency-key": key});
    if let Some(trace) = everturn_telemetry::current_trace() {
        meta["traceparent"] = trace.traceparent.into();
    }
    if let Some(signer) = signer {
        let body = arguments.json().as_bytes();
        meta["everturn/signature"] = dispatch.signature(&signer, &session.audience, &key, body).into();
    }
    let params = json!({"name": function, "arguments": arguments, "_meta": meta});
    let result = match ask(&session, "tools/call", params, dispatch.timeout()).await {
        Err(Failure::Permanent(fault)) if fault.code == failure::TOO_LARGE => {
            // Unread, it could be an error as well as a result.
            return Err(Failure::Unknown(fault));
        }
        other => other?,
    };
    let text = text_of(&result).ok_or_else(|| failure::unreadable("it has no content"))?;
    if result["isError"] == true {
        return Err(Failure::permanent("tool_refused", text));
    }
    Ok(Answer { text, is_whole: true })
}

/// rmcp starts a new session after a 404, and repeats only the request that got it.
async fn ask(session: &Lease<'_>, method: &str, params: Value, timeout: Duration) -> Result<Value, Failure> {
    let request: ClientRequest = serde_json::from_value(json!({"method": method, "params": params}))
        .map_err(|error| Failure::permanent("invalid_arguments", error))?;
    let sent =
        session.peer.send_request_with_option(request, PeerRequestOptions::with_timeout(timeout)).await;
    let answer: Result<ServerResult, _> = match sent {
        Ok(sent) => sent.await_response().await.map_err(failure::of_request),
        Err(_) => Err(Failure::transient("tool_unreachable", "the server's session has ended")),
    };
    // The server may be stuck or gone. Other calls under way keep their session until they end.
    if matches!(answer, Err(Failure::Unknown(_) | Failure::Transient { .. })) {
        session.retire();
    }
    serde_json::to_value(answer?).map_err(failure::unreadable)
}

fn text_of(result: &Value) -> Option<String> {
    let describe = |block: &Value| match block["text"].as_str().or(block["resource"]["text"].as_str()) {
        Some(text) => text.to_owned(),
        None => {
            let kind = block["type"].as_str().unwrap_or_default();
            let about = [&block["uri"], &block["resource"]["uri"], &block["mimeType"]]
                .into_iter()
                .find_map(Value::as_str);
            format!("[{kind}, not shown: {}]", about.unwrap_or_default())
        }
    };
    let blocks: Vec<_> = result["content"].as_array()?.iter().map(describe).collect();
    Some(match result.get("structuredContent") {
        Some(structured) if blocks.is_empty() => structured.to_string(),
        _ => blocks.join("\n"),
    })
}
