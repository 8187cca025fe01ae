//! Sends a request and follows its redirects. The egress rules judge each hop as a request of its own.

use bytes::Bytes;
use everturn_contracts::{calls::ToolCall, egress::Address, secret::Destination, tool::parse_url};
use everturn_http::{
    Collected, Limits, Method, Reach, Request, SendError, StatusCode,
    header::{CONTENT_TYPE, HeaderValue, LOCATION},
};
use everturn_sdk::{Failure, Fault, host};
use everturn_secrets::Signer;
use everturn_tools_contract::limits;
use url::Origin;

use super::{Response, header_map, insert, send_failure, successful};
use crate::{dispatch::Dispatch, room::LONGEST_WAIT, secrets::holds_secret};

/// A body is in memory as it came, and once more while it is decoded or its secrets are removed.
const BODY_COPIES: u64 = 2;
const RESULT_LOST: &str =
    "[The call succeeded, but its result is lost, because there was no memory for it in time.]";

pub(super) struct RedirectChain<'a> {
    /// The next hop, without the headers that are made for each.
    request: Request,
    idempotency_key: String,
    signer: Option<&'a Signer>,
    /// The first hop's origin, until a hop leaves it. What was meant for it goes nowhere else.
    first_origin: Option<Origin>,
    redirects: usize,
}

impl<'a> RedirectChain<'a> {
    pub fn new(request: Request, idempotency_key: String, signer: Option<&'a Signer>) -> Self {
        Self { first_origin: Some(request.url.origin()), request, idempotency_key, signer, redirects: 0 }
    }

    /// Returns the last response if it is a success, and otherwise the failure that it means.
    pub async fn complete(mut self, dispatch: &mut Dispatch<'_, ToolCall>) -> Result<Response, Failure> {
        let is_declared = self.request.reach == Reach::Any;
        let first = self.prepare(dispatch).await?;
        let (may_act, timeout) = (!first.method.is_safe(), dispatch.timeout());
        let pauses = dispatch.room.pauses.clone();
        let ended = pauses.within(timeout, self.follow(first, dispatch)).await;
        let ended = ended.unwrap_or_else(|| Err(host::timed_out(timeout)));
        match ended {
            Err(Failure::Permanent(fault) | Failure::Transient { fault, .. })
                if may_act && self.redirects > 0 =>
            {
                let message = format!("the request was received and redirected, and then {}", fault.message);
                Err(Failure::Unknown(Fault { message, ..fault }))
            }
            Err(Failure::Unknown(fault)) if !may_act && is_declared => {
                Err(Failure::Transient { fault, retry_after: None })
            }
            Err(Failure::Unknown(fault)) if !may_act => Err(Failure::Permanent(fault)),
            other => other,
        }
    }

    async fn follow(
        &mut self,
        mut hop: Request,
        dispatch: &mut Dispatch<'_, ToolCall>,
    ) -> Result<Response, Failure> {
        loop {
            let response = send(hop, dispatch).await.map_err(send_failure)?;
            let location =
                response.headers.get(LOCATION).map(|value| String::from_utf8_lossy(value.as_bytes()));
            match location {
                Some(location) if response.status.is_redirection() => {
                    self.redirect(response.status, &location)?
                }
                _ => return successful(response, &dispatch.access.scrubber).await,
            }
            hop = self.prepare(dispatch).await?;
        }
    }

    async fn prepare(&self, dispatch: &mut Dispatch<'_, ToolCall>) -> Result<Request, Failure> {
        let mut hop = self.request.clone();
        // An approval covers the address that was shown, and no other.
        let is_approved = self.redirects == 0 && dispatch.is_approved();
        let (address, destination) = match hop.reach {
            Reach::Any => (Address::Declared, Destination::Declared(&hop.url)),
            Reach::PublicOnly => (Address::Chosen, Destination::Other(&hop.url)),
        };
        dispatch.access.check_egress(hop.method.as_str(), &hop.url, address, is_approved)?;
        hop.reach = hop.reach.and(dispatch.access.reach);
        hop.check_reach().map_err(send_failure)?;
        // A secret lists the origins that it may go to. A plain header may be a credential too, so it goes to
        // the first origin only.
        let mut templates = dispatch.access.tool.headers.clone();
        templates.retain(|_, template| self.first_origin.is_some() || holds_secret(template));
        hop.headers.extend(header_map(&dispatch.access.fill(&templates, destination).await?)?);
        host::may_act(dispatch.attempt).await?;
        if !hop.method.is_safe() {
            insert(&mut hop.headers, "idempotency-key", &self.idempotency_key)?;
        }
        if let Some(signer) = self.signer.filter(|_| self.first_origin.is_some()) {
            let signature = dispatch.signature(
                signer,
                (hop.method.as_str(), hop.url.as_str()),
                &self.idempotency_key,
                &hop.body,
            );
            insert(&mut hop.headers, "everturn-signature", &signature)?;
        }
        Ok(hop)
    }

    fn redirect(&mut self, status: StatusCode, location: &str) -> Result<(), Failure> {
        let refused = |reason: String| Failure::permanent("redirect_refused", reason);
        self.redirects += 1;
        if self.redirects > limits::REDIRECTS {
            return Err(refused(format!("there were more than {} redirects", limits::REDIRECTS)));
        }
        let request = &mut self.request;
        let url = request
            .url
            .join(location)
            .map_err(|error| refused(format!("its location is unusable: {error}")))?;
        request.url =
            parse_url("its location", url.as_str()).map_err(|invalid| refused(invalid.to_string()))?;
        match status {
            StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT => {}
            _ if request.method.is_safe() => {}
            StatusCode::FOUND | StatusCode::SEE_OTHER => {
                (request.method, request.body) = (Method::GET, Bytes::new());
                request.headers.remove(CONTENT_TYPE);
            }
            // Following a 301 with a GET would pass off some page as the result of a call that was never made.
            _ => return Err(refused(format!("a {} cannot follow {status}", request.method))),
        }
        if self.first_origin.take_if(|first_origin| *first_origin != request.url.origin()).is_some() {
            let content_type = request.headers.remove(CONTENT_TYPE);
            request.headers = content_type.map(|value| (CONTENT_TYPE, value)).into_iter().collect();
            request.reach = Reach::PublicOnly;
        }
        Ok(())
    }
}

/// Sends one hop. If the response's body is over the limit, it holds the beginning and the error.
async fn send(hop: Request, dispatch: &Dispatch<'_, ToolCall>) -> Result<Response, SendError> {
    // The caller keeps the call's time-out, which leaves out any wait for memory.
    let limits = Limits { time: dispatch.timeout() + LONGEST_WAIT, body_bytes: limits::RESULT_BYTES };
    let opened = dispatch.tools.http.open(hop, limits.time).await?;
    let everturn_http::Response { status, headers, body } =
        dispatch.room.meter(opened, limits.body_bytes, BODY_COPIES);
    let mut response = Response { status, headers, body: body.collect(limits).await };
    if let Some(error) = response.body.error.take_if(|error| !matches!(error, SendError::TooLarge(_))) {
        if response.status.is_success() && response.status != StatusCode::ACCEPTED {
            if !dispatch.room.has_waited() {
                return Err(error);
            }
            // The server has said that it succeeded, and may have hung up only because it was kept waiting.
            response.headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
            return Ok(Response { body: Collected { bytes: RESULT_LOST.into(), error: None }, ..response });
        }
        // Here the status says all that matters, and half a body could end in half a secret.
        response.body = Collected { bytes: Bytes::new(), error: None };
    }
    Ok(response)
}
