//! One request to GitHub, so that a simulation can stand in for the network.

use bytes::Bytes;
use everturn_base::limits;
use http::{Request, Response};

pub enum SendError {
    NotSent,
    /// GitHub may have acted on it.
    NoAnswer,
}

#[async_trait::async_trait]
pub trait Transport: Send + Sync + 'static {
    async fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, SendError>;
}

pub struct Network(pub reqwest::Client);

#[async_trait::async_trait]
impl Transport for Network {
    async fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, SendError> {
        let broken = |error: reqwest::Error| match error.is_connect() || error.is_builder() {
            true => SendError::NotSent,
            false => SendError::NoAnswer,
        };
        let mut answer = self.0.execute(request.try_into().map_err(broken)?).await.map_err(broken)?;
        let mut body = Vec::new();
        while let Some(chunk) = answer.chunk().await.map_err(broken)? {
            body.extend_from_slice(&chunk);
            if body.len() > limits::GITHUB_BODY_BYTES {
                return Err(SendError::NoAnswer);
            }
        }
        let mut response = Response::new(body.into());
        (*response.status_mut(), *response.headers_mut()) = (answer.status(), answer.headers().clone());
        Ok(response)
    }
}
