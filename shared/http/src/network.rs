//! The transport that uses real sockets.

use std::time::Duration;

use futures::TryStreamExt;
use reqwest::{ClientBuilder, redirect, retry};
use tokio::sync::OnceCell;

use crate::{Body, Reach, Request, Response, SendError, Transport};

/// Starts a plain client that names itself as Everturn, for talking to Everturn's own servers.
pub fn client_builder() -> ClientBuilder {
    // HTTP/2 would put all calls to a host on one connection, where they queue behind its limit on streams.
    reqwest::Client::builder().http1_only().user_agent(concat!("everturn/", env!("CARGO_PKG_VERSION")))
}

/// Makes a plain client with the rules of [`Network`], for a protocol that it cannot carry, such as WebSocket.
pub fn vendor_client() -> reqwest::Result<reqwest::Client> {
    Connections::default().client_builder().build()
}

/// The rules for making and keeping connections.
#[derive(Clone, Copy, Debug)]
pub struct Connections {
    /// The time for the name's lookup and the handshakes. The default is 8 seconds.
    pub connect_time: Duration,
    /// How long an unused connection is kept for another request. With zero, none is kept.
    ///
    /// A server that closes a connection just as it is used again looks like one that took the request and
    /// died. The default of one second is shorter than servers usually wait.
    pub idle_time: Duration,
}

impl Default for Connections {
    fn default() -> Self {
        Self { connect_time: Duration::from_secs(8), idle_time: Duration::from_secs(1) }
    }
}

impl Connections {
    /// Starts a plain client that follows these rules, follows no redirect and repeats no request.
    pub fn client_builder(self) -> ClientBuilder {
        let builder = client_builder()
            .redirect(redirect::Policy::none())
            .retry(retry::never())
            // A proxy that compresses a stream holds its events back.
            .no_gzip()
            .connect_timeout(self.connect_time);
        if self.idle_time.is_zero() {
            builder.pool_max_idle_per_host(0)
        } else {
            builder.pool_idle_timeout(self.idle_time)
        }
    }
}

/// The real network.
pub struct Network {
    connections: Connections,
    any_address: reqwest::Client,
    /// This client is made on first use, because few domains need it and making it reads the system's certificates.
    public_only: OnceCell<reqwest::Client>,
}

impl Network {
    /// Uses the default [`Connections`].
    pub fn new() -> reqwest::Result<Self> {
        Self::with(Connections::default())
    }

    /// Uses the given rules for connections.
    pub fn with(connections: Connections) -> reqwest::Result<Self> {
        Ok(Self {
            connections,
            any_address: connections.client_builder().build()?,
            public_only: OnceCell::new(),
        })
    }

    async fn client_for(&self, reach: Reach) -> reqwest::Result<&reqwest::Client> {
        // Each reach has its own connections, so a request never gets one that only a wider reach could make.
        let public_only = async || reach.restrict(self.connections.client_builder()).build();
        match reach {
            Reach::Any => Ok(&self.any_address),
            Reach::PublicOnly => self.public_only.get_or_try_init(public_only).await,
        }
    }
}

#[async_trait::async_trait]
impl Transport for Network {
    async fn send(&self, request: Request) -> Result<Response<Body>, SendError> {
        request.check_reach()?;
        let Request { method, url, headers, body, reach } = request;
        let request = self.client_for(reach).await?.request(method, url).headers(headers).body(body);
        Ok(request.send().await?.into())
    }
}

impl From<reqwest::Response> for Response<Body> {
    fn from(mut response: reqwest::Response) -> Self {
        let (status, headers) = (response.status(), std::mem::take(response.headers_mut()));
        Self { status, headers, body: Body::from_stream(response.bytes_stream().map_err(SendError::from)) }
    }
}
