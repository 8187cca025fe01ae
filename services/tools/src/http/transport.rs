//! Sending one request, once.

use std::{error::Error, time::Duration};

use bytes::Bytes;
use everturn_base::limits;
use everturn_contracts::egress::Address;
use everturn_processor::Failure;
use reqwest::{Client, ClientBuilder, Method, StatusCode, header::HeaderMap, redirect, retry};
use url::Url;

use super::guard::{self, NotPublic, PublicOnly};

const CONNECT_TIME: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Request {
    pub method: Method,
    pub url: Url,
    /// A chosen address must be a public one.
    pub address: Address,
    pub headers: HeaderMap,
    pub body: Bytes,
}

pub struct Response {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// False if the body was over the limit, and this is its beginning.
    pub is_whole: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SendError {
    /// Nothing was sent, because a chosen address is not public.
    Forbidden,
    /// Nothing was sent.
    Unreachable(String),
    /// The request may have arrived.
    Interrupted(String),
}

/// It follows no redirect, and never sends a request twice.
#[async_trait::async_trait]
pub trait Transport: Send + Sync + 'static {
    async fn send(&self, request: Request) -> Result<Response, SendError>;
}

pub struct Network {
    declared: Client,
    chosen: Client,
}

/// It keeps no connection, because a server that closes one just as it is used again looks like a
/// server that took the request and died.
pub(crate) fn client_builder() -> ClientBuilder {
    everturn_http::client_builder()
        .redirect(redirect::Policy::none())
        .retry(retry::never())
        .pool_max_idle_per_host(0)
        .connect_timeout(CONNECT_TIME)
}

impl Network {
    pub fn new() -> reqwest::Result<Self> {
        // A proxy would resolve the name itself, out of the guard's sight.
        let chosen = client_builder().no_proxy().dns_resolver(PublicOnly).build()?;
        Ok(Self { declared: client_builder().build()?, chosen })
    }
}

#[async_trait::async_trait]
impl Transport for Network {
    async fn send(
        &self,
        Request { method, url, address, headers, body }: Request,
    ) -> Result<Response, SendError> {
        let client = match address {
            Address::Declared => &self.declared,
            Address::Chosen => guard::check_literal(&url).map(|()| &self.chosen)?,
        };
        let failed = |error: reqwest::Error| SendError::of(&error.without_url());
        let mut answer =
            client.request(method, url).headers(headers).body(body).send().await.map_err(failed)?;
        let (status, headers, mut body) = (answer.status(), answer.headers().clone(), Vec::new());
        while body.len() <= limits::RESULT_BYTES {
            match answer.chunk().await {
                Ok(Some(chunk)) => body.extend_from_slice(&chunk),
                Ok(None) => break,
                // Here the status says all that matters. Half a body could end in half a secret.
                Err(_) if !status.is_success() || status == StatusCode::ACCEPTED => {
                    body.clear();
                    break;
                }
                Err(error) => return Err(failed(error)),
            }
        }
        Ok(Response { status, headers, is_whole: body.len() <= limits::RESULT_BYTES, body })
    }
}

impl SendError {
    pub(crate) fn of(error: &reqwest::Error) -> Self {
        let causes = std::iter::successors(Some(error as &dyn Error), |cause| (*cause).source());
        match causes.last() {
            Some(root) if root.is::<NotPublic>() => Self::Forbidden,
            root => {
                let cause = root.map(ToString::to_string).unwrap_or_default();
                if error.is_connect() || error.is_builder() {
                    Self::Unreachable(cause)
                } else {
                    Self::Interrupted(cause)
                }
            }
        }
    }
}

impl From<NotPublic> for SendError {
    fn from(_: NotPublic) -> Self {
        Self::Forbidden
    }
}

impl From<SendError> for Failure {
    fn from(error: SendError) -> Self {
        match error {
            SendError::Forbidden => Self::permanent("address_forbidden", NotPublic),
            SendError::Unreachable(cause) => {
                Self::transient("tool_unreachable", format!("the tool could not be reached: {cause}"))
            }
            SendError::Interrupted(cause) => Self::unknown(
                "tool_interrupted",
                format!("the connection ended before the answer did: {cause}"),
            ),
        }
    }
}
