//! Talking to the gateway.

use std::{fmt, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use everturn_base::retry::Backoff;
use everturn_gateway::DEFAULT_LISTEN;
use everturn_http::sse::{self, Event};
use futures::{StreamExt, stream::BoxStream};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};
use serde::{Deserialize, de::DeserializeOwned};
use tokio::time::Instant;

use crate::dev::Folder;

/// How long a gateway that has answered before may be away, as in a restart.
const PATIENCE: Duration = Duration::from_secs(120);
/// The limit on silence is as long as three intervals between the gateway's keep-alive comments.
const EVENT_LIMITS: sse::Limits = sse::Limits { silence: Duration::from_secs(45), event_bytes: 64 << 20 };

#[derive(clap::Args)]
#[command(next_help_heading = "Gateway")]
pub struct Connection {
    /// The gateway [default: that of the last `everturn dev`]
    #[arg(long, global = true, env = "EVERTURN_URL")]
    pub url: Option<Url>,
    /// The gateway's token [default: that of the last `everturn dev`]
    #[arg(long, global = true, env = "EVERTURN_TOKEN", hide_env_values = true)]
    pub token: Option<String>,
    /// Use the `everturn dev` that runs on this folder
    #[arg(long, global = true, env = "EVERTURN_DATA_DIR")]
    pub data_dir: Option<PathBuf>,
    #[arg(long, global = true, env = "EVERTURN_PROJECT", default_value = everturn_contracts::DEFAULT)]
    project: String,
}

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    url: String,
    token: String,
    project: String,
}

#[derive(Deserialize)]
pub struct Page<T> {
    pub items: Vec<T>,
    pub next: Option<String>,
}

/// The gateway's refusal.
#[derive(Debug, Deserialize)]
pub struct Problem {
    #[serde(skip)]
    pub status: StatusCode,
    pub code: String,
    detail: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.detail, self.code)
    }
}

impl std::error::Error for Problem {}

impl Connection {
    pub fn client(&self) -> Result<Client> {
        let local = Folder::running(self.data_dir.as_deref());
        let url = match (&self.url, &local, &self.data_dir) {
            (Some(url), ..) | (None, Some((url, _)), _) => url.clone(),
            (None, None, Some(folder)) => anyhow::bail!("no `everturn dev` has run on {}", folder.display()),
            (None, None, None) => format!("http://{DEFAULT_LISTEN}").parse()?,
        };
        ensure!(matches!(url.scheme(), "http" | "https"), "EVERTURN_URL must begin with http:// or https://");
        // The local token is sent to the local gateway only.
        let local_token = local
            .filter(|(local, _)| local.as_str() == url.as_str().replacen("//localhost:", "//127.0.0.1:", 1))
            .map(|(_, token)| token);
        let token = self.token.clone().filter(|token| !token.is_empty()).or(local_token);
        let token = token.with_context(|| {
            format!("no token for {url}: start `everturn dev`, or set EVERTURN_URL and EVERTURN_TOKEN")
        })?;
        Client::new(&url, token.trim(), &self.project)
    }
}

/// Encodes a text as one segment of a URL's path.
pub fn segment(text: &str) -> Result<String> {
    ensure!(
        !matches!(text, "" | "." | ".."),
        "{text:?} cannot be part of a URL, so this command cannot name it"
    );
    Ok(encode(text))
}

pub fn encode(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

impl Client {
    pub fn new(url: &Url, token: &str, project: &str) -> Result<Self> {
        let mut http = everturn_http::client_builder().connect_timeout(Duration::from_secs(5));
        if matches!(url.host_str(), Some("127.0.0.1" | "localhost" | "[::1]")) {
            http = http.no_proxy();
        }
        // A gateway leaves a large body unread until it has memory for it, which is no sign of a dead connection.
        #[cfg(target_os = "linux")]
        let http = http.tcp_user_timeout(None);
        let url = url.as_str().trim_end_matches('/').to_owned();
        Ok(Self { http: http.build()?, url, token: token.to_owned(), project: segment(project)? })
    }

    /// Returns a client of the same gateway, for another token and project.
    pub fn with_token(&self, token: &str, project: &str) -> Result<Self> {
        Self::new(&self.url.parse()?, token, project)
    }

    /// Begins a request. `path` is under the project, unless it begins with `/`.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        match path.strip_prefix('/') {
            Some(path) => self.root(method, path),
            None => self.root(method, &format!("projects/{}/{path}", self.project)),
        }
    }

    pub fn root(&self, method: Method, path: &str) -> RequestBuilder {
        self.http.request(method, format!("{}/v1/{path}", self.url)).bearer_auth(&self.token)
    }

    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let unreachable = || format!("cannot reach the gateway at {}; is `everturn dev` running?", self.url);
        let response = request.send().await.map_err(reqwest::Error::without_url).with_context(unreachable)?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let foreign = || Problem {
            status,
            code: status.as_u16().to_string(),
            detail: format!("{} answered {status}", self.url),
        };
        Err(Problem { status, ..response.json().await.unwrap_or_else(|_| foreign()) }.into())
    }

    pub async fn json<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        self.send(request).await?.json().await.context("the gateway's answer is unreadable")
    }

    /// Passes each item of a list to `take`, page by page, and stops after `most` items.
    pub async fn each<T: DeserializeOwned>(
        &self,
        path: &str,
        mut cursor: Option<String>,
        mut most: usize,
        mut take: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        while most > 0 {
            let limit = most.min(everturn_base::limits::PAGE_ITEMS);
            let page: Page<T> = self
                .json(self.request(Method::GET, path).query(&[("limit", limit)]).query(&[("cursor", cursor)]))
                .await?;
            most = most.saturating_sub(page.items.len());
            page.items.into_iter().try_for_each(&mut take)?;
            let Some(next) = page.next else { break };
            cursor = Some(next);
        }
        Ok(())
    }

    /// Repeats a request that is safe to repeat, while the gateway or its broker is away.
    pub async fn persist(&self, request: impl Fn() -> RequestBuilder) -> Result<Response> {
        let (mut retries, began) = (Backoff::BROKER.start(), Instant::now());
        loop {
            match self.send(request()).await {
                Err(error) if is_passing(&error) && began.elapsed() < PATIENCE => {
                    if retries.failures() == 7 {
                        eprintln!("\n[waiting for the gateway at {}]", self.url);
                    }
                    retries.pause().await;
                }
                done => return done,
            }
        }
    }

    /// Reads server-sent events, and resumes whenever the connection breaks. The caller decides when to stop.
    pub fn events(&self, path: String) -> BoxStream<'_, Result<Event>> {
        let events = async_stream::try_stream! {
            let mut last_id = String::new();
            loop {
                let request = || self.request(Method::GET, &path).header("Accept", "text/event-stream").header("Last-Event-ID", &last_id);
                let body = everturn_http::Response::from(self.persist(request).await?).body;
                let mut events = sse::events(body, EVENT_LIMITS);
                while let Some(event) = events.next().await {
                    let event = match event {
                        Err(sse::Error::Connection(_)) => break,
                        // Any other error would only come again after a reconnection.
                        event => event.context("the gateway's events cannot be read")?,
                    };
                    if event.event == "error" {
                        Err(serde_json::from_str::<Problem>(&event.data)?)?;
                    }
                    last_id.clone_from(&event.id);
                    yield event;
                }
                tokio::time::sleep(Backoff::BROKER.first).await;
            }
        };
        events.boxed()
    }
}

/// Returns whether the gateway answered 404.
pub fn is_missing(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Problem>().is_some_and(|problem| problem.status == StatusCode::NOT_FOUND)
}

fn is_passing(error: &anyhow::Error) -> bool {
    error.downcast_ref::<Problem>().is_none_or(|problem| matches!(problem.status.as_u16(), 502..=504))
}
