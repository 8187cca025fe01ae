//! Carries the requests that rmcp's OAuth client makes, under the same guards as a tool's own.

use everturn_contracts::{account::Integration, egress::Address, tool::parse_url};
use everturn_http::{Client, Limits, Peer, Reach, Request, Response};
use everturn_sdk::Failure;
use everturn_tools_contract::limits;
use parking_lot::Mutex;
use rmcp::transport::auth::{AuthError, OAuthHttpClient, OAuthHttpClientFuture, OAuthHttpRequest};
use url::form_urlencoded;

use crate::access::Access;

pub(super) const OAUTH_FAILED: &str = "oauth_failed";
const SERVER: Peer = Peer {
    name: "the authorization server",
    not_sent: OAUTH_FAILED,
    interrupted: OAUTH_FAILED,
    timed_out: OAUTH_FAILED,
};
const LIMITS: Limits = Limits { time: limits::OAUTH_REQUEST_TIME, body_bytes: 256 * 1024 };

pub(super) struct Transport {
    http: Client,
    pub access: Access,
    integration: Integration,
    /// The `resource` of token requests. rmcp always sends one, and some servers refuse any that they did not name.
    resource: Option<String>,
    /// What the latest request is known to have done. rmcp keeps only the words of an error.
    latest: Mutex<Latest>,
}

#[derive(Clone)]
enum Latest {
    NoRequest,
    Answered(u16),
    Failed(Failure),
}

impl Transport {
    pub fn new(http: &Client, access: Access, integration: &Integration, resource: Option<String>) -> Self {
        let latest = Mutex::new(Latest::NoRequest);
        Self { http: http.clone(), access, integration: integration.clone(), resource, latest }
    }

    /// Turns rmcp's error into a failure, which is unknown if the server may have acted on the latest request.
    pub fn explain(&self, error: &AuthError) -> Failure {
        let failure = match self.latest.lock().clone() {
            Latest::Failed(failure) => failure,
            Latest::Answered(429) => Failure::transient(OAUTH_FAILED, error),
            Latest::NoRequest | Latest::Answered(400..=499) => Failure::permanent(OAUTH_FAILED, error),
            Latest::Answered(_) => Failure::unknown(OAUTH_FAILED, error),
        };
        self.access.scrub_failure(failure)
    }

    async fn send(&self, request: ::http::Request<Vec<u8>>) -> Result<Response, Failure> {
        let (head, mut body) = request.into_parts();
        let url = parse_url("an address of the authorization server", &head.uri.to_string())
            .map_err(|invalid| Failure::permanent(OAUTH_FAILED, invalid))?;
        // A rule that demands approval applies to calls. Nobody could be asked about these requests.
        self.access.check_egress(head.method.as_str(), &url, Address::Declared, true)?;
        // The service chose any address that the integration does not declare.
        let is_declared = self.integration.declares(&url);
        if !is_declared && url.scheme() != "https" {
            let origin = url.origin().ascii_serialization();
            let reason =
                format!("the service names {origin}, which does not use HTTPS: declare it as `oauth.issuer`");
            return Err(Failure::permanent("address_forbidden", reason));
        }
        let reach = if is_declared { self.access.reach } else { Reach::PublicOnly };
        if head.headers.get("content-type").is_some_and(|kind| kind == "application/x-www-form-urlencoded") {
            body = self.with_resource(&body).into_bytes();
        }
        let request =
            Request { headers: head.headers, body: body.into(), reach, ..Request::new(head.method, url) };
        self.http.send(request, LIMITS).await.map_err(|error| error.into_failure(&SERVER))
    }

    fn with_resource(&self, form: &[u8]) -> String {
        form_urlencoded::Serializer::new(String::new())
            .extend_pairs(form_urlencoded::parse(form).filter(|(name, _)| name != "resource"))
            .extend_pairs(self.resource.iter().map(|resource| ("resource", resource)))
            .finish()
    }
}

impl OAuthHttpClient for Transport {
    /// Follows no redirect. rmcp follows those of discovery by itself, and each hop comes through here.
    fn execute(&self, request: OAuthHttpRequest) -> OAuthHttpClientFuture<'_> {
        Box::pin(async move {
            let sent = self.send(request.request).await;
            *self.latest.lock() = match &sent {
                Ok(response) => Latest::Answered(response.status.as_u16()),
                Err(failure) => Latest::Failed(failure.clone()),
            };
            let Response { status, headers, body } = sent?;
            let mut response = ::http::Response::new(body.to_vec());
            (*response.status_mut(), *response.headers_mut()) = (status, headers);
            Ok(response)
        })
    }
}
