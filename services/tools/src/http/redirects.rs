//! A request and the redirects that follow it. Each hop is judged as a request of its own.

use bytes::Bytes;
use everturn_base::limits;
use everturn_capabilities::host;
use everturn_contracts::{calls::ToolCall, egress::Address, secret::Destination, tool::parse_url};
use everturn_processor::{Failure, Fault};
use everturn_secrets::Signer;
use reqwest::{
    Method, StatusCode,
    header::{CONTENT_TYPE, LOCATION},
};
use url::Origin;

use super::{Request, Response, guard, header_map, insert};
use crate::{dispatch::Dispatch, secrets::holds_secret};

pub(super) struct Exchange<'a> {
    /// The next hop, without the headers that are made for each.
    request: Request,
    idempotency_key: String,
    signer: Option<&'a Signer>,
    /// The first hop's origin, until a hop leaves it. What was meant for it goes nowhere else.
    home: Option<Origin>,
    redirects: usize,
}

impl<'a> Exchange<'a> {
    pub fn new(request: Request, idempotency_key: String, signer: Option<&'a Signer>) -> Self {
        Self { home: Some(request.url.origin()), request, idempotency_key, signer, redirects: 0 }
    }

    /// Gives a successful response.
    pub async fn complete(mut self, dispatch: &mut Dispatch<'_, ToolCall>) -> Result<Response, Failure> {
        let first = self.prepare(dispatch).await?;
        let (may_act, timeout) = (!first.method.is_safe(), dispatch.timeout());
        let ended = host::within(timeout, self.follow(first, dispatch)).await;
        match ended {
            Err(Failure::Permanent(fault) | Failure::Transient { fault, .. })
                if may_act && self.redirects > 0 =>
            {
                let message = format!("the request was received and redirected, and then {}", fault.message);
                Err(Failure::Unknown(Fault { message, ..fault }))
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
            let response = dispatch.tools.transport.send(hop).await?;
            let location =
                response.headers.get(LOCATION).map(|value| String::from_utf8_lossy(value.as_bytes()));
            match location {
                Some(location) if response.status.is_redirection() => {
                    self.redirect(response.status, &location)?
                }
                _ => return response.into_success(),
            }
            hop = self.prepare(dispatch).await?;
        }
    }

    async fn prepare(&self, dispatch: &mut Dispatch<'_, ToolCall>) -> Result<Request, Failure> {
        let mut hop = self.request.clone();
        // An approval covers the address that was shown, and no other.
        let is_approved = self.redirects == 0 && dispatch.is_approved();
        dispatch.check_egress(hop.method.as_str(), &hop.url, hop.address, is_approved)?;
        let destination = match hop.address {
            Address::Declared => Destination::Declared(&hop.url),
            Address::Chosen => {
                guard::check_literal(&hop.url).map_err(super::SendError::from)?;
                Destination::Other(&hop.url)
            }
        };
        // A secret says where it may go. A plain header may be a credential too, and cannot say.
        let mut templates = dispatch.tool.headers.clone();
        templates.retain(|_, template| self.home.is_some() || holds_secret(template));
        hop.headers.extend(header_map(&dispatch.fill(&templates, destination).await?)?);
        host::may_act(dispatch.attempt).await?;
        if !hop.method.is_safe() {
            insert(&mut hop.headers, "idempotency-key", &self.idempotency_key)?;
        }
        if let Some(signer) = self.signer.filter(|_| self.home.is_some()) {
            let signature = dispatch.signature(signer, hop.url.as_str(), &self.idempotency_key, &hop.body);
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
        if self.home.take_if(|home| *home != request.url.origin()).is_some() {
            let content_type = request.headers.remove(CONTENT_TYPE);
            request.headers = content_type.map(|value| (CONTENT_TYPE, value)).into_iter().collect();
            request.address = Address::Chosen;
        }
        Ok(())
    }
}
