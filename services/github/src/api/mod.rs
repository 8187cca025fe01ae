//! GitHub's REST API, as one connection sees it during one piece of work.
//!
//! A failure says what is known. `Transient` and `Permanent` mean that the call had no effect, and only a
//! write can end as `Unknown`. [`codes`] tells the causes apart.

mod auth;
mod call;
pub(crate) mod codes;
mod repository;
mod verdict;
mod warrant;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use everturn_base::limits;
use everturn_channel::Pace;
use everturn_hooks::{
    Connected,
    github::{KIND, Settings},
};
use everturn_processor::{Failure, Timestamp};
use everturn_secrets::Keyring;
use http::{Response, StatusCode, header::LOCATION};
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use self::{auth::Memory, verdict::Strikes};
pub(crate) use self::{call::Call, repository::Found, warrant::Warrant};
use crate::{SendError, Transport};

const DEFAULT_URL: &str = "https://api.github.com";
const CALL_TIME: Duration = Duration::from_secs(15);
/// A call waits this long for its turn under a rate limit, before it leaves the waiting to the runner.
const QUEUE_TIME: Duration = Duration::from_secs(5);

/// What the domain's processors share.
#[derive(Clone)]
pub(crate) struct GitHub {
    keyring: Keyring,
    transport: Arc<dyn Transport>,
    pace: Arc<Pace>,
    strikes: Arc<Strikes>,
    memory: Arc<Memory>,
}

pub(crate) struct Api<'a> {
    github: &'a GitHub,
    warrant: &'a dyn Warrant,
    pub connected: Connected,
    pub settings: Settings,
}

impl GitHub {
    pub fn new(keyring: Keyring, transport: Arc<dyn Transport>) -> Self {
        Self { keyring, transport, pace: Arc::default(), strikes: Arc::default(), memory: Arc::default() }
    }

    /// `warrant` is an attempt or a keeper, and `name` a connection in its project.
    pub async fn open<'a>(&'a self, warrant: &'a dyn Warrant, name: &str) -> Result<Api<'a>, Failure> {
        let connected =
            everturn_channel::connect(warrant.journal(), &self.keyring, KIND, warrant.project(), name)
                .await?;
        let settings = connected
            .settings()
            .map_err(|invalid| Failure::transient(codes::CONNECTION_UNUSABLE, invalid))?;
        Ok(Api { github: self, warrant, connected, settings })
    }
}

impl Api<'_> {
    /// Returns an answer of 2xx.
    pub async fn send(&self, call: &Call) -> Result<Response<Bytes>, Failure> {
        let answer = self.send_as(call, &self.token(&call.scope).await?).await;
        // An installation's token can be revoked before its hour is over, and lacks what was granted after it.
        if answer
            .as_ref()
            .is_err_and(|failure| matches!(codes::of(failure), codes::UNAUTHORIZED | codes::FORBIDDEN))
            && self.forget_token(&call.scope)
        {
            return self.send_as(call, &self.token(&call.scope).await?).await;
        }
        answer
    }

    pub async fn json<T: DeserializeOwned>(&self, call: &Call) -> Result<T, Failure> {
        call.decode(&self.send(call).await?)
    }

    /// Hands over each page of a list, for as long as `take` returns true.
    pub async fn pages<T: DeserializeOwned>(
        &self,
        call: Call,
        mut take: impl FnMut(T) -> bool,
    ) -> Result<(), Failure> {
        let mut call = call.query("per_page=100");
        for _ in 0..limits::GITHUB_PAGES {
            let page = self.send(&call).await?;
            let wants_more = take(call.decode(&page)?);
            match call.next_page(page.headers()).filter(|_| wants_more) {
                Some(next) => call = next,
                None => return Ok(()),
            }
        }
        Err(Failure::permanent("github_list_too_long", format!("{call} has too many pages")))
    }

    pub fn now(&self) -> Timestamp {
        self.warrant.journal().host().now()
    }

    /// A renamed repository redirects. The token follows it only within the API.
    async fn send_as(&self, call: &Call, token: &str) -> Result<Response<Bytes>, Failure> {
        let base = self.connected.api_url(DEFAULT_URL);
        let mut response = self.exchange(call, &call.url(base), token).await?;
        if matches!(response.status(), StatusCode::MOVED_PERMANENTLY | StatusCode::TEMPORARY_REDIRECT)
            && let Some(url) = verdict::header(response.headers(), LOCATION.as_str())
            && url.starts_with(&format!("{base}/"))
        {
            response = self.exchange(call, url, token).await?;
        }
        let judged = self.judge(call, token, response);
        if let Err(failure) = &judged {
            let (connection, code) = (&self.connected.name, codes::of(failure));
            tracing::warn!(connection, %call, code, "a call to GitHub failed");
        }
        judged
    }

    /// Every request passes here.
    async fn exchange(&self, call: &Call, url: &str, token: &str) -> Result<Response<Bytes>, Failure> {
        let request = call.request(url, token)?;
        self.take_turn(call).await?;
        self.check_connection().await?;
        self.warrant.check().await?;
        match timeout(CALL_TIME, self.github.transport.send(request)).await {
            Ok(Ok(response)) => Ok(response),
            Ok(Err(SendError::NotSent)) => {
                Err(Failure::transient("github_unreachable", format!("{call}: no connection")))
            }
            Ok(Err(SendError::NoAnswer)) | Err(_) => Err(call.doubt(codes::SILENT, "no answer")),
        }
    }

    async fn take_turn(&self, call: &Call) -> Result<(), Failure> {
        let latest = Instant::now() + QUEUE_TIME;
        while let Err(wait) = self.github.pace.take(&self.limit_of(call), Duration::ZERO) {
            if Instant::now() + wait > latest {
                return Err(codes::wait(codes::PAUSED, "GitHub has asked for a pause", wait));
            }
            sleep(wait).await;
        }
        Ok(())
    }

    /// GitHub's limits are for each token's user, and for each installation of an App.
    fn limit_of(&self, call: &Call) -> String {
        let installation = call.scope.owner().filter(|_| self.is_app());
        json!([self.connected.project, self.connected.name, installation]).to_string()
    }
}
