//! One request to Slack's Web API, so that a simulation can stand in for the network.

use std::time::Duration;

use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use serde_json::Value;

pub struct Request<'a> {
    pub base: &'a str,
    pub token: &'a str,
    pub method: &'a str,
    /// An object.
    pub arguments: &'a Value,
}

pub struct Response {
    pub status: u16,
    pub retry_after: Option<Duration>,
    /// Null unless it is JSON.
    pub body: Value,
}

pub enum SendError {
    NotSent,
    /// Slack may have acted on it.
    NoAnswer,
}

#[async_trait::async_trait]
pub trait Transport: Send + Sync + 'static {
    async fn send(&self, request: Request<'_>) -> Result<Response, SendError>;
}

pub struct Network(pub reqwest::Client);

#[async_trait::async_trait]
impl Transport for Network {
    async fn send(
        &self,
        Request { base, token, method, arguments }: Request<'_>,
    ) -> Result<Response, SendError> {
        let url = format!("{base}/{method}");
        // The methods that read take no JSON.
        let request = match method.starts_with("conversations.") {
            true => self.0.get(url).query(arguments),
            false => self.0.post(url).header(CONTENT_TYPE, "application/json; charset=utf-8").json(arguments),
        };
        let broken = |error: reqwest::Error| match error.is_connect() || error.is_builder() {
            true => SendError::NotSent,
            false => SendError::NoAnswer,
        };
        let response = request.bearer_auth(token).send().await.map_err(broken)?;
        let seconds = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let (status, retry_after) = (response.status().as_u16(), seconds.map(Duration::from_secs));
        let body = serde_json::from_slice(&response.bytes().await.map_err(broken)?).unwrap_or_default();
        Ok(Response { status, retry_after, body })
    }
}
