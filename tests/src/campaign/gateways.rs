//! A client that fails over between gateways, and repeats a request until it has an answer.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Result, bail};
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, sleep};

pub const TOKEN: &str = "fault-campaign-token";
pub const PROJECT: &str = "/v1/projects/default";
/// How long any one thing may take before the installation counts as wedged.
pub const PATIENCE: Duration = Duration::from_secs(120);
pub const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// How long the first try waits. It is short, so that a repeat often races the request that was given up on. Each
/// repeat waits longer.
const FIRST_WAIT: Duration = Duration::from_secs(2);
const LONGEST_WAIT: Duration = Duration::from_secs(30);

pub struct Gateways {
    pub http: Client,
    urls: Vec<String>,
    next: AtomicUsize,
    retries: AtomicUsize,
    wrong_answers: Mutex<Vec<String>>,
}

impl Gateways {
    pub fn new(urls: Vec<String>, first: usize) -> Self {
        let http = everturn_http::client_builder().no_proxy().build().unwrap();
        Self { http, urls, next: first.into(), retries: 0.into(), wrong_answers: Mutex::default() }
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.call(Method::GET, path, |request| request).await
    }

    /// Returns every item of a list, from all its pages.
    pub async fn list<T: DeserializeOwned>(&self, path: &str) -> Result<Vec<T>> {
        let (mut items, mut cursor) = (Vec::new(), String::new());
        let separator = if path.contains('?') { '&' } else { '?' };
        loop {
            let mut page: Value = self.get(&format!("{path}{separator}limit=200{cursor}")).await?;
            items.extend(serde_json::from_value::<Vec<T>>(page["items"].take())?);
            match page["next"].as_str().map(|next| format!("&cursor={next}")) {
                Some(next) if next == cursor => bail!("{path} lists the same page for ever"),
                Some(next) => cursor = next,
                None => return Ok(items),
            }
        }
    }

    pub async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        complete: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<T> {
        let (deadline, mut wait) = (Instant::now() + PATIENCE, FIRST_WAIT);
        loop {
            let request = complete(self.request(method.clone(), path).timeout(wait));
            let error = match async { anyhow::Ok(self.send(request).await?.text().await?) }.await {
                Ok(answer) => {
                    return Ok(serde_json::from_str(if answer.is_empty() { "null" } else { &answer })?);
                }
                Err(error) => error,
            };
            if Instant::now() > deadline {
                return Err(error.context(format!("no gateway answers {method} {path}")));
            }
            if error.downcast_ref().is_some_and(reqwest::Error::is_timeout) {
                wait = LONGEST_WAIT.min(wait + wait / 4);
            }
            self.retries.fetch_add(1, Ordering::Relaxed);
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Each request goes to the next gateway, so what one acknowledged is asked of the other.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let url = &self.urls[self.next.fetch_add(1, Ordering::Relaxed) % self.urls.len()];
        self.http.request(method, format!("{url}{path}")).bearer_auth(TOKEN)
    }

    /// Sends a request. A fault excuses a missing answer or a temporary refusal. Any other refusal is wrong, and is
    /// recorded for the judges.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let response = request.send().await?;
        let (status, url) = (response.status(), response.url().clone());
        if status.is_success() {
            return Ok(response);
        }
        let answer = format!("{url}: {status} {}", response.text().await.unwrap_or_default());
        if !is_excused(status) {
            self.note_wrong_answer(answer.clone());
        }
        bail!(answer)
    }

    pub fn note_wrong_answer(&self, answer: String) {
        self.wrong_answers.lock().unwrap().push(answer);
    }

    pub fn wrong_answers(&self) -> Vec<String> {
        self.wrong_answers.lock().unwrap().clone()
    }

    pub fn retries(&self) -> usize {
        self.retries.load(Ordering::Relaxed)
    }
}

pub fn is_excused(status: StatusCode) -> bool {
    matches!(
        status,
        StatusCode::SERVICE_UNAVAILABLE | StatusCode::INSUFFICIENT_STORAGE | StatusCode::REQUEST_TIMEOUT
    )
}
