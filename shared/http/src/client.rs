//! Applies the limits of time and size, so that they also hold when a test replaces the network.

use std::{fmt, sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::time::{Instant, timeout};

use crate::{Body, Collected, Network, Request, Response, SendError};

/// Carries a request to a server. [`Network`] is the real one, and tests implement their own.
#[async_trait::async_trait]
pub trait Transport: Send + Sync + 'static {
    /// Sends the request once, and returns as soon as the status and the headers have arrived.
    async fn send(&self, request: Request) -> Result<Response<Body>, SendError>;
}

/// The most that one request may cost.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The time for the whole exchange. It should exceed [`Connections::connect_time`](crate::Connections),
    /// because a request that runs out of time while it connects is reported as one that may have happened.
    pub time: Duration,
    /// The largest body that is read.
    pub body_bytes: usize,
}

/// Sends requests through a [`Transport`]. Clones share their connections.
#[derive(Clone)]
pub struct Client(Arc<dyn Transport>);

impl Client {
    /// Makes a client that sends through `transport`.
    pub fn new(transport: Arc<dyn Transport>) -> Self {
        Self(transport)
    }

    /// Makes a client for the real network, with the default [`Connections`](crate::Connections).
    pub fn network() -> reqwest::Result<Self> {
        Ok(Self::new(Arc::new(Network::new()?)))
    }

    /// Sends a request and reads the whole response.
    ///
    /// A success whose body cannot be read in full is an error. Any other status is returned with an empty
    /// body in that case, because the status says what happened and half a body could end in half a secret.
    pub async fn send(&self, request: Request, limits: Limits) -> Result<Response, SendError> {
        let Response { status, headers, body } = self.send_and_collect(request, limits).await?;
        match body.error {
            None => Ok(Response { status, headers, body: body.bytes }),
            Some(error) if status.is_success() => Err(error),
            Some(_) => Ok(Response { status, headers, body: Bytes::new() }),
        }
    }

    /// Sends a request, and returns the response even if only the beginning of its body could be read.
    pub async fn send_and_collect(
        &self,
        request: Request,
        limits: Limits,
    ) -> Result<Response<Collected>, SendError> {
        let started_at = Instant::now();
        let Response { status, headers, body } = self.open(request, limits.time).await?;
        let time = limits.time.saturating_sub(started_at.elapsed());
        let mut body = body.collect(Limits { time, ..limits }).await;
        if let Some(SendError::TimedOut(time)) = &mut body.error {
            *time = limits.time;
        }
        Ok(Response { status, headers, body })
    }

    /// Sends a request and waits for at most `time` for the headers. The caller reads the body as a stream.
    pub async fn open(&self, request: Request, time: Duration) -> Result<Response<Body>, SendError> {
        request.check_reach()?;
        timeout(time, self.0.send(request)).await.map_err(|_| SendError::TimedOut(time))?
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Client").finish_non_exhaustive()
    }
}
