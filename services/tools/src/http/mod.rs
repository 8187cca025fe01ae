//! `http` and `fetch` tools: what they send, and what each answer means.

mod guard;
mod redirects;
mod transport;

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use everturn_capabilities::host;
use everturn_contracts::{
    calls::{Fetch, ToolCall},
    egress::Address,
    tool::parse_url,
};
use everturn_processor::{Failure, Fault};
use everturn_secrets::{Callback, Plaintext, Signer};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{
    Method, StatusCode,
    header::{HeaderMap, HeaderName, HeaderValue, RETRY_AFTER},
};

use self::redirects::Exchange;
pub(crate) use self::transport::client_builder;
pub use self::transport::{Network, Request, Response, SendError, Transport};
use crate::dispatch::{Answer, Dispatch};

/// A server that asks for a longer pause has refused the call.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

pub(crate) async fn post(dispatch: &mut Dispatch<'_, ToolCall>) -> Result<Answer, Failure> {
    let (attempt, signer) = (dispatch.attempt, dispatch.signer().await?);
    let mut headers = HeaderMap::new();
    insert(&mut headers, "content-type", "application/json")?;
    if let Some(trace) = everturn_telemetry::current_trace() {
        insert(&mut headers, "traceparent", &trace.traceparent)?;
    }
    if let Some(signer) = &signer {
        insert(&mut headers, "everturn-callback", &callback_url(dispatch, signer))?;
    }
    let request = Request {
        method: Method::POST,
        url: dispatch.declared_url()?,
        address: Address::Declared,
        headers,
        body: Bytes::copy_from_slice(attempt.request.arguments.json().as_bytes()),
    };
    let key = host::idempotency_key(attempt).await?;
    let response = Exchange::new(request, key, signer.as_ref()).complete(dispatch).await?;
    match response.status {
        StatusCode::ACCEPTED if signer.is_some() => {
            Err(Failure::Deferred { until: attempt.now() + dispatch.tool.job_timeout() })
        }
        StatusCode::ACCEPTED => {
            let Answer { text, is_whole } = response.into();
            let note =
                "[The job was accepted. Its outcome cannot be reported, as EVERTURN_SECRET_KEY is not set.]";
            Ok(Answer { text: format!("{note}\n{text}"), is_whole })
        }
        _ => Ok(response.into()),
    }
}

/// A site that a model chose is told nothing about the conversation, so this request is not signed.
pub(crate) async fn fetch(dispatch: &mut Dispatch<'_, ToolCall>) -> Result<Answer, Failure> {
    fn invalid(error: impl ToString) -> Failure {
        Failure::permanent("invalid_arguments", error)
    }
    let fetch: Fetch = dispatch.attempt.request.arguments.decode().map_err(invalid)?;
    let mut headers = HeaderMap::new();
    fetch.headers.iter().try_for_each(|(name, value)| insert(&mut headers, name, value))?;
    let request = Request {
        method: fetch.method().parse().map_err(invalid)?,
        url: parse_url("url", &fetch.url).map_err(invalid)?,
        address: Address::Chosen,
        headers,
        body: fetch.body.unwrap_or_default().into(),
    };
    let key = host::idempotency_key(dispatch.attempt).await?;
    Ok(Exchange::new(request, key, None).complete(dispatch).await?.into())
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
            + dispatch.tool.job_timeout()
            + everturn_base::limits::TOOL_WAIT,
    });
    // A tool that echoes its headers must not show the token to the model, or in a span.
    dispatch.scrubber.add(&Plaintext::new(token.clone()));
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

/// What a status other than a success says about the effect.
pub(crate) fn status_failure(status: StatusCode, retry_after: Option<&str>, body: &str) -> Failure {
    let fault =
        |code| Fault::new(code, format!("the tool answered {status}: {body}").trim_end_matches([':', ' ']));
    let retry_after = retry_after.and_then(|seconds| seconds.parse().ok()).map(Duration::from_secs);
    match status {
        StatusCode::TOO_MANY_REQUESTS if retry_after <= Some(LONGEST_PAUSE) => {
            Failure::Transient { fault: fault("tool_busy"), retry_after }
        }
        _ if status.is_client_error() => Failure::Permanent(fault("tool_refused")),
        _ => Failure::Unknown(fault("tool_failed")),
    }
}

impl Response {
    fn into_success(self) -> Result<Self, Failure> {
        if self.status.is_success() {
            return Ok(self);
        }
        let retry_after = self.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok());
        Err(status_failure(self.status, retry_after, &String::from_utf8_lossy(&self.body)))
    }
}

impl From<Response> for Answer {
    fn from(response: Response) -> Self {
        Self { text: String::from_utf8_lossy(&response.body).into_owned(), is_whole: response.is_whole }
    }
}
