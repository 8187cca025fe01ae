//! Sends the requests of `http`, `openapi` and `fetch` tools, and decides what each status means.

mod body;

mod redirects;

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use everturn_contracts::{
    calls::{Fetch, ToolCall},
    tool::{FilledRequest, Operation, RequestBody, parse_url},
};
use everturn_http::{
    Collected, Connections, Method, Peer, Reach, Request, SendError, StatusCode,
    header::{HeaderMap, HeaderName, HeaderValue},
};
use everturn_sdk::{Failure, Fault, host};
use everturn_secrets::{Callback, Plaintext, Scrubber, Signer};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use self::redirects::RedirectChain;
use crate::{answer::Answer, dispatch::Dispatch};

type Response = everturn_http::Response<Collected>;

/// No connection is kept, because a server that closes one just as it is used again would make a call uncertain.
pub const CONNECTIONS: Connections =
    Connections { connect_time: Duration::from_secs(10), idle_time: Duration::ZERO };
const TOOL: Peer = Peer {
    name: "the tool",
    not_sent: "tool_unreachable",
    interrupted: "tool_interrupted",
    timed_out: "tool_timeout",
};

/// A server that asks for a longer pause has refused the call.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
pub(crate) const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// Calls an `http` tool that has no method or templates.
pub(crate) async fn post(dispatch: &mut Dispatch<'_, ToolCall>) -> Result<Answer, Failure> {
    let request = FilledRequest {
        url: dispatch.access.declared_url()?,
        headers: vec![("content-type".to_owned(), RequestBody::JSON.to_owned())],
        body: dispatch.attempt.request.arguments.json().to_owned(),
    };
    Ok(send(dispatch, Method::POST, request, true).await?.1)
}

/// Calls one operation of a REST API.
pub(crate) async fn operate(
    dispatch: &mut Dispatch<'_, ToolCall>,
    operation: &Operation,
) -> Result<Answer, Failure> {
    let request = operation.fill(&dispatch.attempt.request.arguments).map_err(invalid)?;
    // The tool's credentials go with the request, so this does not rest on whoever recorded the operation.
    if request.url.origin() != dispatch.access.declared_url()?.origin() {
        return Err(Failure::permanent(
            "tool_misconfigured",
            "the operation is at another origin than its tool",
        ));
    }
    let method = operation.method.parse().map_err(invalid)?;
    let (status, mut answer) = send(dispatch, method, request, operation.may_call_back).await?;
    if answer.content.text.is_empty() {
        answer.content.note(&format!("The tool answered {status}, with no content."));
    }
    Ok(answer)
}

async fn send(
    dispatch: &mut Dispatch<'_, ToolCall>,
    method: Method,
    FilledRequest { url, headers: filled, body }: FilledRequest,
    may_call_back: bool,
) -> Result<(StatusCode, Answer), Failure> {
    let (attempt, signer) = (dispatch.attempt, dispatch.signer().await?);
    let mut headers = HeaderMap::new();
    filled.iter().try_for_each(|(name, value)| insert(&mut headers, name, value))?;
    if let Some(trace) = everturn_telemetry::current_trace() {
        insert(&mut headers, "traceparent", &trace.traceparent)?;
    }
    if let Some(signer) = signer.as_ref().filter(|_| may_call_back) {
        insert(&mut headers, "everturn-callback", &callback_url(dispatch, signer))?;
    }
    let request = Request { method, url, reach: Reach::Any, headers, body: Bytes::from(body) };
    let key = host::call_key(attempt);
    let response = RedirectChain::new(request, key, signer.as_ref()).complete(dispatch).await?;
    let status = response.status;
    let is_job = may_call_back && status == StatusCode::ACCEPTED;
    if is_job && signer.is_some() {
        return Err(Failure::Deferred { until: attempt.now() + dispatch.access.tool.job_timeout() });
    }
    let mut answer = body::answer_of(response, &dispatch.access.name);
    if is_job {
        let note =
            "[The job was accepted. Its outcome cannot be reported, as EVERTURN_SECRET_KEY is not set.]";
        answer.content.text.insert_str(0, &format!("{note}\n"));
    }
    Ok((status, answer))
}

fn invalid(error: impl ToString) -> Failure {
    Failure::permanent("invalid_arguments", error)
}

/// Makes a `fetch` call. A site that a model chose is told nothing about the conversation, so the request is
/// not signed.
pub(crate) async fn fetch(dispatch: &mut Dispatch<'_, ToolCall>) -> Result<Answer, Failure> {
    let fetch: Fetch = host::arguments(&dispatch.attempt.request)?;
    let mut headers = HeaderMap::new();
    fetch.headers.iter().try_for_each(|(name, value)| insert(&mut headers, name, value))?;
    let request = Request {
        method: fetch.method().parse().map_err(invalid)?,
        url: parse_url("url", &fetch.url).map_err(invalid)?,
        reach: Reach::PublicOnly,
        headers,
        body: fetch.body.unwrap_or_default().into(),
    };
    let key = host::call_key(dispatch.attempt);
    let name = percent_decode_str(request.url.path()).decode_utf8_lossy().into_owned();
    Ok(body::answer_of(RedirectChain::new(request, key, None).complete(dispatch).await?, &name))
}

fn callback_url(dispatch: &mut Dispatch<ToolCall>, signer: &Signer) -> String {
    let attempt = dispatch.attempt;
    let token = signer.callback_token(&Callback {
        conversation: attempt.stream().clone(),
        call: attempt.id,
        era: attempt.era,
        // A report that comes late still resolves the call.
        expires_at: attempt.now()
            + dispatch.timeout()
            + dispatch.access.tool.job_timeout()
            + everturn_contracts::limits::TOOL_WAIT,
    });
    // A tool that echoes its headers must not show the token to the model, or in a span.
    dispatch.access.scrubber.add(&Plaintext::new(token.clone()));
    let project = utf8_percent_encode(attempt.stream().project(), SEGMENT);
    format!("{}/callbacks/{project}/{token}", dispatch.tools.gateway)
}

fn insert(headers: &mut HeaderMap, name: &str, value: &str) -> Result<(), Failure> {
    let unusable =
        || Failure::permanent("invalid_header", format!("the header {name} holds what a header cannot"));
    // A secret that was read from a file often ends with a line break.
    let mut value = HeaderValue::from_str(value.trim()).map_err(|_| unusable())?;
    value.set_sensitive(true);
    headers.insert(HeaderName::try_from(name).map_err(|_| unusable())?, value);
    Ok(())
}

pub(crate) fn header_map(filled: &BTreeMap<String, Plaintext>) -> Result<HeaderMap, Failure> {
    let mut headers = HeaderMap::new();
    filled.iter().try_for_each(|(name, value)| insert(&mut headers, name, value.expose()))?;
    Ok(headers)
}

/// Returns what a status other than a success says about the effect.
pub(crate) fn status_failure(status: StatusCode, retry_after: Option<Duration>, body: &str) -> Failure {
    let fault =
        |code| Fault::new(code, format!("the tool answered {status}: {body}").trim_end_matches([':', ' ']));

    match status {
        StatusCode::TOO_MANY_REQUESTS if retry_after <= Some(LONGEST_PAUSE) => {
            Failure::Transient { fault: fault("tool_busy"), retry_after }
        }
        _ if status.is_client_error() => Failure::Permanent(fault("tool_refused")),
        _ => Failure::Unknown(fault("tool_failed")),
    }
}

pub(crate) fn send_failure(error: SendError) -> Failure {
    error.into_failure(&TOOL)
}

/// Passes a success on, and turns any other status into the failure that it means.
async fn successful(response: Response, scrubber: &Scrubber) -> Result<Response, Failure> {
    if response.status.is_success() {
        return Ok(response);
    }
    Err(status_failure(response.status, response.retry_after(), &body::error_text(response, scrubber).await))
}
