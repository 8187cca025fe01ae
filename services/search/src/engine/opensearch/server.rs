//! Sends requests to OpenSearch, and finds the errors in its answers.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use everturn_sdk::{
    Backoff, Bytes,
    http::{Client, Limits, Method, Request, Response, StatusCode, Url},
    limits::MIB,
};
use serde_json::Value;

use crate::engine::Lost;

const USUAL: Limits = Limits { time: Duration::from_secs(60), body_bytes: 128 * MIB };
/// Deleting a large folder, or rewriting a large index, is one request.
const SLOW: Limits = Limits { time: Duration::from_secs(3600), ..USUAL };
const WHILE_BUSY: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(5) };
const BUSY_RETRIES: u32 = 7;
/// The reasons of these errors are about the cluster. Those of others may quote a user's text, so they are left out.
const EXPLAINED: [&str; 6] = [
    "circuit_breaking_exception",
    "cluster_block_exception",
    "no_shard_available_action_exception",
    "security_exception",
    "unavailable_shards_exception",
    "validation_exception",
];

#[derive(Clone)]
pub(super) struct Server {
    client: Client,
    /// The client turns a user and a password in it into a header, and no error of the client holds it.
    base: Url,
}

impl Server {
    pub fn new(url: &str) -> Result<Self> {
        let is_usable = |url: &Url| {
            // A password with a `/`, `?` or `#` in it would end the host early, and be sent to some other one.
            matches!(url.scheme(), "http" | "https")
                && !url.path().contains('@')
                && url.query().is_none()
                && url.fragment().is_none()
        };
        let mut base = Url::parse(url.trim()).ok().filter(is_usable).context(
            "EVERTURN_OPENSEARCH_URL must be like https://USER:PASSWORD@HOST:9200, with the password percent-encoded",
        )?;
        base.set_path(&format!("{}/", base.path().trim_end_matches('/')));
        Ok(Self { client: Client::network()?, base })
    }

    /// Sends a request, which has no body if `body` is null.
    pub async fn ask(&self, method: Method, path: &str, body: Value) -> Result<Value> {
        self.send(self.request(method, path, &body)?, USUAL).await
    }

    /// Sends a POST that may take as long as the index is large.
    pub async fn work(&self, path: &str, body: Value) -> Result<Value> {
        self.send(self.request(Method::POST, path, &body)?, SLOW).await
    }

    /// Sends a POST of lines of JSON.
    pub async fn post_lines(&self, path: &str, lines: String) -> Result<Value> {
        let request = Request::new(Method::POST, self.base.join(path)?);
        let request = request.header("content-type", "application/x-ndjson")?;
        self.send(Request { body: Bytes::from(lines), ..request }, USUAL).await
    }

    fn request(&self, method: Method, path: &str, body: &Value) -> Result<Request> {
        let request = Request::new(method, self.base.join(path)?);
        Ok(if body.is_null() { request } else { request.json(body) })
    }

    /// Fails unless every part of the request has succeeded. It is repeated only if the server was too busy for it,
    /// because one that got no answer could still land after those that follow it.
    async fn send(&self, request: Request, limits: Limits) -> Result<Value> {
        let mut retries = WHILE_BUSY.start();
        loop {
            let response =
                self.client.send(request.clone(), limits).await.context("OpenSearch did not answer")?;
            let answer = response.json();
            let is_busy = response.status == StatusCode::TOO_MANY_REQUESTS
                || error_in(&answer).is_some_and(|error| kind(error).contains("rejected_execution"));
            if !is_busy || retries.failures() >= BUSY_RETRIES {
                return check(&response, &answer).map(|()| answer);
            }
            retries.pause().await;
        }
    }
}

fn check(response: &Response, answer: &Value) -> Result<()> {
    if let Some(error) = error_in(answer) {
        return Err(match kind(error) {
            "index_not_found_exception" => {
                Lost("it was deleted from OpenSearch, or another replica has opened it".to_owned()).into()
            }
            kind if EXPLAINED.contains(&kind) => anyhow!("OpenSearch refused: {kind}: {}", error["reason"]),
            kind => anyhow!("OpenSearch refused: {kind}"),
        });
    }
    if response.status == StatusCode::UNAUTHORIZED {
        bail!("OpenSearch does not accept the user and the password in EVERTURN_OPENSEARCH_URL");
    }
    ensure!(response.status.is_success(), "OpenSearch answered with the status {}", response.status);
    ensure!(answer.is_object(), "the server at EVERTURN_OPENSEARCH_URL does not answer as OpenSearch does");
    Ok(())
}

fn kind(error: &Value) -> &str {
    error["type"].as_str().unwrap_or("an error with no type")
}

/// Returns the error of an answer, or that of one of its parts. Those come with the status 200.
fn error_in(answer: &Value) -> Option<&Value> {
    let own = [&answer["error"], &answer["cause"], &answer["reason"], &answer["index"], &answer["delete"]];
    let lists = ["items", "docs", "responses", "failures"].map(|name| &answer[name]);
    let parts =
        lists.into_iter().chain([&answer["_shards"]["failures"]]).filter_map(Value::as_array).flatten();
    let mut objects = own.into_iter().filter(|it| it.is_object()).chain(parts);
    objects.find_map(|part| if part["type"].is_string() { Some(first_cause(part)) } else { error_in(part) })
}

fn first_cause(error: &Value) -> &Value {
    error["root_cause"].get(0).unwrap_or(error)
}

/// Takes the items of a list out of an answer.
pub(super) fn take_list(list: &mut Value) -> Result<Vec<Value>> {
    match list.take() {
        Value::Array(items) => Ok(items),
        _ => bail!("an answer of OpenSearch lacks its results"),
    }
}
