//! This is the client of GitHub's REST API for one connection during one attempt or job.
//!
//! A failure says what is known. `Transient` and `Permanent` mean that the call had no effect, and only a
//! write can end as `Unknown`. [`codes`] tells the causes apart.

mod auth;
mod call;
mod caller;
pub(crate) mod codes;
mod repository;
mod response;

use std::{sync::Arc, time::Duration};

use everturn_channel::RateLimiter;
use everturn_descriptor::hooks::Connected;
use everturn_github_contract::limits;
use everturn_github_contract::{KIND, Settings};
use everturn_http::{Client, Limits, Peer, Response, StatusCode, header::LOCATION};
use everturn_sdk::{Failure, Timestamp, addresses};
use everturn_secrets::Keyring;
use serde::de::DeserializeOwned;
use serde_json::json;

use self::{auth::TokenCache, response::RefusalCounts};

pub(crate) use self::{call::Call, caller::Caller, repository::RemoteRepository};

const DEFAULT_URL: &str = "https://api.github.com";
const GITHUB: Peer = Peer {
    name: "GitHub",
    not_sent: "github_unreachable",
    interrupted: codes::SILENT,
    timed_out: codes::SILENT,
};
const LIMITS: Limits = Limits { time: Duration::from_secs(15), body_bytes: limits::GITHUB_BODY_BYTES };

/// The domain's processors share this.
#[derive(Clone)]
pub(crate) struct GitHub {
    keyring: Keyring,
    client: Client,
    rate_limiter: Arc<RateLimiter>,
    refusals: Arc<RefusalCounts>,
    cache: Arc<TokenCache>,
}

pub(crate) struct Api<'a> {
    github: &'a GitHub,
    caller: &'a dyn Caller,
    pub connected: Connected,
    pub settings: Settings,
}

impl GitHub {
    pub fn new(keyring: Keyring, client: Client) -> Self {
        Self {
            keyring,
            client,
            rate_limiter: Arc::default(),
            refusals: Arc::default(),
            cache: Arc::default(),
        }
    }

    /// Opens the connection `name` in the caller's project. The caller is an attempt or a keeper.
    pub async fn open<'a>(&'a self, caller: &'a dyn Caller, name: &str) -> Result<Api<'a>, Failure> {
        let connected =
            everturn_channel::open_connection(caller.store(), &self.keyring, KIND, caller.project(), name)
                .await?;
        let settings = connected
            .settings()
            .map_err(|invalid| Failure::transient(codes::CONNECTION_UNUSABLE, invalid))?;
        Ok(Api { github: self, caller, connected, settings })
    }
}

impl Api<'_> {
    /// Sends a call, and returns the response if its status is 2xx.
    pub async fn send(&self, call: &Call) -> Result<Response, Failure> {
        let answer = self.send_with_valid_token(call).await;
        self.report(answer.as_ref().err()).await;
        answer
    }

    async fn send_with_valid_token(&self, call: &Call) -> Result<Response, Failure> {
        let answer = self.send_as(call, &self.token(&call.scope).await?).await;
        // An installation's token can be revoked before it expires, and lacks permissions that were granted
        // after it was issued.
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

    /// Passes each page of a list to `take`, for as long as that returns true.
    pub async fn pages<T: DeserializeOwned>(
        &self,
        call: Call,
        mut take: impl FnMut(T) -> bool,
    ) -> Result<(), Failure> {
        let mut call = call.query("per_page=100");
        for _ in 0..limits::GITHUB_PAGES {
            let page = self.send(&call).await?;
            let wants_more = take(call.decode(&page)?);
            match call.next_page(&page).filter(|_| wants_more) {
                Some(next) => call = next,
                None => return Ok(()),
            }
        }
        Err(Failure::permanent("github_list_too_long", format!("{call} has too many pages")))
    }

    pub fn now(&self) -> Timestamp {
        self.caller.store().host().now()
    }

    /// Sends a call with this token. A renamed repository redirects, and the token follows a redirect only
    /// within the API.
    async fn send_as(&self, call: &Call, token: &str) -> Result<Response, Failure> {
        let base = self.connected.api_url(DEFAULT_URL);
        let mut response = self.exchange(call, &call.url(base), token).await?;
        if matches!(response.status, StatusCode::MOVED_PERMANENTLY | StatusCode::TEMPORARY_REDIRECT)
            && let Some(url) = response.header(LOCATION)
            && url.starts_with(&format!("{base}/"))
        {
            response = self.exchange(call, url, token).await?;
        }
        let result = self.interpret(call, token, response);
        if let Err(failure) = &result {
            let (connection, code) = (&self.connected.name, codes::of(failure));
            tracing::warn!(connection, %call, code, "a call to GitHub failed");
        }
        result
    }

    /// Sends one request, after the checks that every request must pass.
    async fn exchange(&self, call: &Call, url: &str, token: &str) -> Result<Response, Failure> {
        let request = call.request(url, token)?;
        let paused = |wait| codes::wait(codes::PAUSED, "GitHub has asked for a pause", wait);
        self.github.rate_limiter.acquire(&self.limit_of(call)).await.map_err(paused)?;
        self.check_connection().await?;
        self.caller.check().await?;
        let client =
            addresses::guarded(&self.github.client, self.caller.store().raw(), self.caller.project());
        client.send(request, LIMITS).await.map_err(|error| match error.into_failure(&GITHUB) {
            Failure::Unknown(fault) => call.possibly_done(&fault.code, &fault.message),
            not_sent => not_sent,
        })
    }

    /// Returns the key of the call's rate limit. GitHub has one limit for each token's user, and one for each
    /// installation of an App.
    fn limit_of(&self, call: &Call) -> String {
        let installation = call.scope.owner().filter(|_| self.is_app());
        json!([self.connected.project, self.connected.name, installation]).to_string()
    }
}
