//! One POST, so that a simulation can stand in for the network.

use std::{error::Error, time::Duration};

use reqwest::{Client, header::RETRY_AFTER, redirect, retry};
use url::Url;

const CONNECT_TIME: Duration = Duration::from_secs(10);
/// Shorter than servers keep a connection: one that closes just as it is used looks like a request that was cut off.
const IDLE_TIME: Duration = Duration::from_secs(1);
/// The rest of an answer is not read.
const ANSWER_BYTES: usize = 1024 * 1024;

pub struct Request {
    pub url: Url,
    pub headers: Vec<(&'static str, String)>,
    /// JSON.
    pub body: String,
}

pub struct Response {
    pub status: u16,
    pub retry_after: Option<Duration>,
    /// Empty if it was cut off.
    pub body: Vec<u8>,
}

pub enum SendError {
    NotSent(String),
    /// The request may have arrived.
    NoAnswer(String),
}

/// It follows no redirect, and never sends a request twice.
#[async_trait::async_trait]
pub trait Transport: Send + Sync + 'static {
    async fn post(&self, request: Request) -> Result<Response, SendError>;
}

pub struct Network(Client);

impl Network {
    pub fn new() -> reqwest::Result<Self> {
        let client = everturn_http::client_builder()
            .redirect(redirect::Policy::none())
            .retry(retry::never())
            .pool_idle_timeout(IDLE_TIME)
            .connect_timeout(CONNECT_TIME);
        client.build().map(Self)
    }
}

#[async_trait::async_trait]
impl Transport for Network {
    async fn post(&self, Request { url, headers, body }: Request) -> Result<Response, SendError> {
        let request = self.0.post(url).header("content-type", "application/json").body(body);
        let request = headers.into_iter().fold(request, |request, (name, value)| request.header(name, value));
        let mut answer = request.send().await.map_err(|error| broken(&error.without_url()))?;
        let retry_after = answer.headers().get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
        let mut body = Vec::new();
        while body.len() < ANSWER_BYTES {
            match answer.chunk().await {
                Ok(Some(chunk)) => body.extend_from_slice(&chunk),
                Ok(None) => break,
                Err(_) => {
                    body.clear();
                    break;
                }
            }
        }
        Ok(Response {
            status: answer.status().as_u16(),
            retry_after: retry_after.map(Duration::from_secs),
            body,
        })
    }
}

fn broken(error: &reqwest::Error) -> SendError {
    let root = std::iter::successors(Some(error as &dyn Error), |cause| (*cause).source()).last();
    let cause = root.map(ToString::to_string).unwrap_or_default();
    if error.is_connect() || error.is_builder() {
        SendError::NotSent(cause)
    } else {
        SendError::NoAnswer(cause)
    }
}
