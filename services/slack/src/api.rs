//! This is the client of Slack's Web API for one connection.

use everturn_sdk::{Attempt, Failure, Fault, Host, Processor, Store, addresses};
use std::{collections::HashMap, sync::Arc, time::Duration};

use everturn_channel::RateLimiter;
use everturn_descriptor::hooks::{Connected, Health, SENDING};
use everturn_http::{Client, Limits, Peer, Request, SendError, Url};
use everturn_secrets::Keyring;
use everturn_slack_contract::{BOT_TOKEN, KIND, Message, Settings, is_id};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    names::NameCache,
    status::{self, Reported},
};

const DEFAULT_URL: &str = "https://slack.com/api";
const FILES_ORIGIN: &str = "https://files.slack.com";
pub(crate) const POST: &str = "chat.postMessage";
pub(crate) const UPDATE: &str = "chat.update";
pub(crate) const GET_UPLOAD_URL: &str = "files.getUploadURLExternal";
pub(crate) const SLACK: Peer = Peer {
    name: "Slack",
    not_sent: "slack_unreachable",
    interrupted: "slack_silent",
    timed_out: "slack_silent",
};
/// The largest response is a page of 200 messages.
const LIMITS: Limits = Limits { time: Duration::from_secs(10), body_bytes: 32 << 20 };
const TOKEN_REFUSALS: [&str; 4] = ["invalid_auth", "token_revoked", "token_expired", "account_inactive"];
const DEFAULT_PAUSE: Duration = Duration::from_secs(30);
/// This is the metadata's event type. Slack would drop the metadata if it contained a period.
const METADATA_TYPE: &str = "everturn_post";
const PAGES_READ_BACK: usize = 10;
/// After this many attempts, a post is repeated even if Slack cannot say whether it already has it.
const ATTEMPTS_READ_BACK: u32 = 6;

/// The domain's processors share this.
#[derive(Clone)]
pub(crate) struct Slack {
    keyring: Keyring,
    pub client: Client,
    pub socket_client: reqwest::Client,
    pub names: Arc<NameCache>,
    pub reported: Arc<Reported>,
    rate_limiter: Arc<RateLimiter>,
    /// This caches the bot's identity by project and connection, with the seal of the revision that it
    /// belongs to.
    identities: Arc<Mutex<HashMap<String, (String, Identity)>>>,
}

#[derive(Clone, Deserialize)]
pub(crate) struct Identity {
    pub user_id: Option<String>,
    pub bot_id: Option<String>,
    pub team_id: Option<String>,
}

#[derive(Clone)]
pub(crate) struct Api {
    pub slack: Slack,
    pub connected: Connected,
    pub settings: Settings,
    pub host: Host,
    pub store: Store,
}

impl Identity {
    pub fn wrote(&self, message: &Message) -> bool {
        message.senders().any(|sender| self.user_id.iter().chain(&self.bot_id).any(|own| own == sender))
    }
}

impl Slack {
    pub fn new(keyring: Keyring, client: Client, socket_client: reqwest::Client) -> Self {
        Self {
            keyring,
            client,
            socket_client,
            names: Arc::default(),
            reported: Arc::default(),
            rate_limiter: Arc::default(),
            identities: Arc::default(),
        }
    }

    pub async fn open(&self, store: &Store, project: &str, name: &str) -> Result<Api, Failure> {
        let connected = everturn_channel::open_connection(store, &self.keyring, KIND, project, name).await?;
        let settings =
            connected.settings().map_err(|invalid| Failure::transient("connection_unusable", invalid))?;
        let client = addresses::guarded(&self.client, store.raw(), project);
        Ok(Api {
            slack: Self { client, ..self.clone() },
            connected,
            settings,
            host: store.host().clone(),
            store: store.clone(),
        })
    }
}

impl Api {
    pub fn base(&self) -> &str {
        self.connected.api_url(DEFAULT_URL)
    }

    /// Returns whether a URL is on the host that stores Slack's files, or on the one that stands in for Slack.
    pub fn is_file_host(&self, url: &Url) -> bool {
        let is_at = |base: &str| Url::parse(base).is_ok_and(|base| base.origin() == url.origin());
        is_at(FILES_ORIGIN) || (self.base() != DEFAULT_URL && is_at(self.base()))
    }

    /// Takes a slot under one of this connection's own rate limits, or returns how long to wait.
    pub fn try_acquire(&self, limit: &str, gap: Duration) -> Result<(), Duration> {
        self.slack.rate_limiter.try_acquire(&self.key(limit), gap)
    }

    /// Calls Slack, but fails at once while Slack has asked for a pause.
    pub async fn call(&self, method: &str, arguments: Value) -> Result<Value, Failure> {
        self.try_acquire(&limit_of(method, &arguments), Duration::ZERO).map_err(rate_limited)?;
        self.call_with(BOT_TOKEN, method, &arguments).await
    }

    /// Calls Slack for an attempt. It first waits briefly for the rate limit, and then for the lease.
    pub async fn call_for<P: Processor, O>(
        &self,
        attempt: &Attempt<P, O>,
        method: &str,
        arguments: Value,
    ) -> Result<Value, Failure> {
        self.slack
            .rate_limiter
            .acquire(&self.key(&limit_of(method, &arguments)))
            .await
            .map_err(rate_limited)?;
        attempt.may_act().await;
        let answer = self.call_with(BOT_TOKEN, method, &arguments).await;
        if let Err(failure) = &answer {
            tracing::warn!(stream = %attempt.stream(), error = %failure, "a call to Slack failed");
        }
        answer
    }

    /// Calls Slack in the background, and ignores the result.
    pub fn call_in_background(&self, method: &'static str, arguments: Value) {
        let api = self.clone();
        self.host.spawn(async move { drop(api.call(method, arguments).await) }).detach();
    }

    pub async fn call_with(
        &self,
        credential: &str,
        method: &str,
        arguments: &Value,
    ) -> Result<Value, Failure> {
        let token = self.connected.credential(credential).unwrap_or_default();
        let sending = async { self.slack.client.send(self.request(token, method, arguments)?, LIMITS).await };
        let name = format!("{} ({method})", SLACK.name);
        let response = sending.await.map_err(|error| error.into_failure(&Peer { name: &name, ..SLACK }))?;
        let (status, retry_after, body) = (response.status.as_u16(), response.retry_after(), response.json());
        let error = body["error"].as_str().filter(|code| is_id(code));
        let fault = || match error {
            Some(code) => Fault::new(code, format!("{method}: Slack answered {code}")),
            None => Fault::new("slack_refused", format!("{method}: Slack answered with status {status}")),
        };
        let is_ok = status == 200 && body["ok"] == true;
        let is_token_refused = error.is_some_and(|code| TOKEN_REFUSALS.contains(&code));
        if credential == BOT_TOKEN && (is_ok || is_token_refused) {
            let fault = fault();
            status::report(self, SENDING, if is_ok { Health::Working } else { Health::Failing(&fault) })
                .await;
        }
        match (status, error) {
            _ if is_ok => Ok(body),
            (429, _) | (_, Some("ratelimited" | "rate_limited")) => {
                let pause = retry_after.unwrap_or(DEFAULT_PAUSE);
                self.slack.rate_limiter.pause(&self.key(&limit_of(method, arguments)), pause);
                Err(rate_limited(pause))
            }
            (500.., _) | (200, None) | (_, Some("internal_error" | "fatal_error" | "request_timeout")) => {
                Err(Failure::Unknown(fault()))
            }
            // An operator can supply a new token, and waiting messages should not be lost.
            _ if is_token_refused => Err(Failure::Transient { fault: fault(), retry_after }),
            (_, Some("service_unavailable")) => Err(Failure::Transient { fault: fault(), retry_after }),
            _ => Err(Failure::Permanent(fault())),
        }
    }

    /// Returns who the bot is. Slack is asked once for each revision of the connection.
    pub async fn identity<P: Processor, O>(&self, attempt: &Attempt<P, O>) -> Result<Identity, Failure> {
        let (key, seal) = (self.key(""), &self.connected.connection.seal);
        if let Some((_, identity)) = self.slack.identities.lock().get(&key).filter(|(asked, _)| asked == seal)
        {
            return Ok(identity.clone());
        }
        let answer =
            self.call_for(attempt, "auth.test", json!({})).await.map_err(|failure| match failure {
                // The cause may be a wrong `api_url`, which an operator can fix.
                Failure::Permanent(fault) => Failure::Transient { fault, retry_after: None },
                other => other,
            })?;
        let identity =
            Identity::deserialize(answer).map_err(|error| Failure::transient("slack_refused", error))?;
        self.slack.identities.lock().insert(key, (seal.clone(), identity.clone()));
        Ok(identity)
    }

    /// Returns the `ts` of the message that an earlier attempt wrote in the thread, or in the channel if no
    /// thread is given. `is_sought` recognises one that could be given no metadata.
    pub async fn find<P: Processor, O>(
        &self,
        attempt: &Attempt<P, O>,
        channel: &str,
        thread_ts: Option<&str>,
        is_sought: impl Fn(&Value) -> bool,
    ) -> Result<Option<String>, Failure> {
        let (method, mut arguments) = history_call(channel, thread_ts);
        (arguments["limit"], arguments["include_all_metadata"]) = (200.into(), true.into());
        for _ in 0..PAGES_READ_BACK {
            let page = match self.call_for(attempt, method, arguments.clone()).await {
                Ok(page) => page,
                Err(Failure::Permanent(_)) => break,
                Err(_) if attempt.number > ATTEMPTS_READ_BACK => break,
                Err(failure) => return Err(failure),
            };
            let (metadata, mut messages) =
                (metadata(attempt), page["messages"].as_array().into_iter().flatten());
            if let Some(found) = messages.find(|message| {
                message["metadata"]["event_payload"] == metadata["event_payload"] || is_sought(message)
            }) {
                return Ok(found["ts"].as_str().map(str::to_owned));
            }
            match page["response_metadata"]["next_cursor"].as_str() {
                None | Some("") => break,
                Some(cursor) => arguments["cursor"] = cursor.into(),
            }
        }
        Ok(None)
    }

    fn request(&self, token: &str, method: &str, arguments: &Value) -> Result<Request, SendError> {
        let url = format!("{}/{method}", self.base());
        // These methods ignore a JSON body, so their arguments go in the query.
        if !method.starts_with("conversations.") && !method.ends_with(".info") && method != GET_UPLOAD_URL {
            let request = Request::post(&url)?.header("content-type", "application/json; charset=utf-8")?;
            return request.json(arguments).bearer(token);
        }
        let mut request = Request::get(&url)?;
        for (name, value) in arguments.as_object().into_iter().flatten() {
            let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            request.url.query_pairs_mut().append_pair(name, &text);
        }
        request.bearer(token)
    }

    /// Returns a key that no other connection has.
    pub fn key(&self, rest: &str) -> String {
        json!([self.connected.project, self.connected.name, rest]).to_string()
    }
}

/// Returns the method and the arguments that read the thread, or the channel if no thread is given.
pub(crate) fn history_call(channel: &str, thread_ts: Option<&str>) -> (&'static str, Value) {
    match thread_ts {
        Some(ts) => ("conversations.replies", json!({"channel": channel, "ts": ts})),
        None => ("conversations.history", json!({"channel": channel})),
    }
}

/// Returns the arguments of a message that Slack must show literally, without mentions or link previews.
pub(crate) fn message(channel: &str, text: &str) -> Value {
    json!({"channel": channel, "text": text, "parse": "none", "link_names": false, "unfurl_links": false, "unfurl_media": false})
}

/// Returns the metadata by which [`Api::find`] recognises a request's message.
pub(crate) fn metadata<P: Processor, O>(attempt: &Attempt<P, O>) -> Value {
    json!({"event_type": METADATA_TYPE, "event_payload": {"key": attempt.idempotency_key()}})
}

/// Names the call's rate limit. Slack limits posting for each channel, and everything else for each method.
fn limit_of(method: &str, arguments: &Value) -> String {
    if method == POST { format!("{method} {}", arguments["channel"]) } else { method.to_owned() }
}

fn rate_limited(pause: Duration) -> Failure {
    Failure::Transient {
        fault: Fault::new("ratelimited", "Slack has asked for a pause"),
        retry_after: Some(pause),
    }
}
