//! One request to Telegram, so that a simulation can stand in for the network.
//!
//! Every address holds the bot's token, and the HTTP client's errors repeat it, so none leaves this file.

use bytes::Bytes;
use serde_json::Value;

pub struct Response {
    pub status: u16,
    /// Null unless it is JSON.
    pub body: Value,
}

pub enum SendError {
    NotSent,
    /// Telegram may have acted on it.
    NoAnswer,
}

#[async_trait::async_trait]
pub trait Transport: Send + Sync + 'static {
    async fn send(&self, url: &str, arguments: &Value) -> Result<Response, SendError>;

    /// An error is in words that the model will read.
    async fn download(&self, url: &str) -> Result<Bytes, String>;
}

pub struct Network(pub reqwest::Client);

#[async_trait::async_trait]
impl Transport for Network {
    async fn send(&self, url: &str, arguments: &Value) -> Result<Response, SendError> {
        let broken = |error: reqwest::Error| match error.is_connect() || error.is_builder() {
            true => SendError::NotSent,
            false => SendError::NoAnswer,
        };
        let response = self.0.post(url).json(arguments).send().await.map_err(broken)?;
        let status = response.status().as_u16();
        let body = serde_json::from_slice(&response.bytes().await.map_err(broken)?).unwrap_or_default();
        Ok(Response { status, body })
    }

    async fn download(&self, url: &str) -> Result<Bytes, String> {
        everturn_channel::download(self.0.get(url)).await
    }
}
