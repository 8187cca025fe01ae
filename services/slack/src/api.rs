//! Slack's Web API, as one connection sees it.

use std::{collections::HashMap, sync::Arc, time::Duration};

use everturn_base::Host;
use everturn_channel::Pace;
use everturn_hooks::{
    Connected,
    slack::{BOT_TOKEN, KIND, Settings, is_id},
};
use everturn_journal::Journal;
use everturn_processor::{Attempt, Failure, Fault, Processor};
use everturn_secrets::Keyring;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use crate::{Request, Response, SendError, Transport};

pub(crate) const DEFAULT_URL: &str = "https://slack.com/api";
pub(crate) const POST: &str = "chat.postMessage";
pub(crate) const UPDATE: &str = "chat.update";
const CALL_TIME: Duration = Duration::from_secs(10);
/// An attempt waits this long for its turn under a rate limit, before it leaves the waiting to the runner.
const QUEUE_TIME: Duration = Duration::from_secs(5);
const DEFAULT_PAUSE: Duration = Duration::from_secs(30);
/// With a period in it, Slack would drop the metadata.
const MARK: &str = "everturn_post";
const PAGES_READ_BACK: usize = 10;
/// After this many, a post is repeated even if Slack cannot say whether it has it.
const ATTEMPTS_READ_BACK: u32 = 6;

/// What the domain's processors share.
#[derive(Clone)]
pub(crate) struct Slack {
    keyring: Keyring,
    transport: Arc<dyn Transport>,
    pub http: reqwest::Client,
    pace: Arc<Pace>,
    /// By project and connection, with the seal of the token that was asked.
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
}

impl Slack {
    pub fn new(keyring: Keyring, transport: Arc<dyn Transport>, http: reqwest::Client) -> Self {
        Self { keyring, transport, http, pace: Arc::default(), identities: Arc::default() }
    }

    pub async fn open(&self, journal: &Journal, project: &str, name: &str) -> Result<Api, Failure> {
        let connected = everturn_channel::connect(journal, &self.keyring, KIND, project, name).await?;
        let settings =
            connected.settings().map_err(|invalid| Failure::transient("connection_unusable", invalid))?;
        Ok(Api { slack: self.clone(), connected, settings, host: journal.host().clone() })
    }
}

impl Api {
    pub fn base(&self) -> &str {
        self.connected.api_url(DEFAULT_URL)
    }

    /// Takes a turn under a limit of this connection's own, or says how long to wait.
    pub fn take_turn(&self, limit: &str, gap: Duration) -> Result<(), Duration> {
        self.slack.pace.take(&self.key(limit), gap)
    }

    /// Fails at once while Slack has asked for a pause.
    pub async fn call(&self, method: &str, arguments: Value) -> Result<Value, Failure> {
        self.take_turn(&limit_of(method, &arguments), Duration::ZERO).map_err(rate_limited)?;
        self.call_with(BOT_TOKEN, method, &arguments).await
    }

    /// For a call that matters: it waits a little for its turn, and then for the lease.
    pub async fn act<P: Processor, O>(
        &self,
        attempt: &Attempt<P, O>,
        method: &str,
        arguments: Value,
    ) -> Result<Value, Failure> {
        let (limit, latest) = (limit_of(method, &arguments), Instant::now() + QUEUE_TIME);
        while let Err(wait) = self.take_turn(&limit, Duration::ZERO) {
            if Instant::now() + wait > latest {
                return Err(rate_limited(wait));
            }
            sleep(wait).await;
        }
        attempt.may_act().await;
        let answer = self.call_with(BOT_TOKEN, method, &arguments).await;
        if let Err(Failure::Permanent(fault) | Failure::Unknown(fault) | Failure::Transient { fault, .. }) =
            &answer
        {
            tracing::warn!(stream = %attempt.stream(), error = fault.message, "a call to Slack failed");
        }
        answer
    }

    /// Nobody waits for it, or learns how it went.
    pub fn call_aside(&self, method: &'static str, arguments: Value) {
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
        let sending = self.slack.transport.send(Request { base: self.base(), token, method, arguments });
        let Response { status, retry_after, body } = match timeout(CALL_TIME, sending).await {
            Ok(Ok(response)) => response,
            Ok(Err(SendError::NotSent)) => {
                return Err(Failure::transient("slack_unreachable", format!("{method}: no connection")));
            }
            Ok(Err(SendError::NoAnswer)) | Err(_) => {
                return Err(Failure::unknown("slack_silent", format!("{method}: no answer")));
            }
        };
        let error = body["error"].as_str().filter(|code| is_id(code));
        let fault = || match error {
            Some(code) => Fault::new(code, format!("{method}: Slack answered {code}")),
            None => Fault::new("slack_refused", format!("{method}: Slack answered with status {status}")),
        };
        match (status, error) {
            (200, _) if body["ok"] == true => Ok(body),
            (429, _) | (_, Some("ratelimited" | "rate_limited")) => {
                let pause = retry_after.unwrap_or(DEFAULT_PAUSE);
                self.slack.pace.pause(&self.key(&limit_of(method, arguments)), pause);
                Err(rate_limited(pause))
            }
            (500.., _) | (200, None) | (_, Some("internal_error" | "fatal_error" | "request_timeout")) => {
                Err(Failure::Unknown(fault()))
            }
            // An operator can put in a new token, and what waits meanwhile should not be lost.
            (
                _,
                Some(
                    "service_unavailable"
                    | "invalid_auth"
                    | "token_revoked"
                    | "token_expired"
                    | "account_inactive",
                ),
            ) => Err(Failure::Transient { fault: fault(), retry_after }),
            _ => Err(Failure::Permanent(fault())),
        }
    }

    /// Who the bot is. Slack is asked once for each revision of the connection.
    pub async fn identity<P: Processor, O>(&self, attempt: &Attempt<P, O>) -> Result<Identity, Failure> {
        let (key, seal) = (self.key(""), &self.connected.connection.seal);
        if let Some((_, identity)) = self.slack.identities.lock().get(&key).filter(|(asked, _)| asked == seal)
        {
            return Ok(identity.clone());
        }
        let answer = self.act(attempt, "auth.test", json!({})).await.map_err(|failure| match failure {
            // Such as a wrong `api_url`, which an operator can mend.
            Failure::Permanent(fault) => Failure::Transient { fault, retry_after: None },
            other => other,
        })?;
        let identity =
            Identity::deserialize(answer).map_err(|error| Failure::transient("slack_refused", error))?;
        self.slack.identities.lock().insert(key, (seal.clone(), identity.clone()));
        Ok(identity)
    }

    /// The `ts` of the message that an earlier attempt wrote, in a thread or else in the channel itself.
    pub async fn find<P: Processor, O>(
        &self,
        attempt: &Attempt<P, O>,
        channel: &str,
        thread_ts: Option<&str>,
    ) -> Result<Option<String>, Failure> {
        let (method, mut arguments) = reading(channel, thread_ts);
        (arguments["limit"], arguments["include_all_metadata"]) = (200.into(), true.into());
        for _ in 0..PAGES_READ_BACK {
            let page = match self.act(attempt, method, arguments.clone()).await {
                Ok(page) => page,
                Err(Failure::Permanent(_)) => break,
                Err(_) if attempt.number > ATTEMPTS_READ_BACK => break,
                Err(failure) => return Err(failure),
            };
            let (mark, mut messages) = (mark(attempt), page["messages"].as_array().into_iter().flatten());
            if let Some(found) =
                messages.find(|message| message["metadata"]["event_payload"] == mark["event_payload"])
            {
                return Ok(found["ts"].as_str().map(str::to_owned));
            }
            match page["response_metadata"]["next_cursor"].as_str() {
                None | Some("") => break,
                Some(cursor) => arguments["cursor"] = cursor.into(),
            }
        }
        Ok(None)
    }

    fn key(&self, rest: &str) -> String {
        json!([self.connected.project, self.connected.name, rest]).to_string()
    }
}

/// The method and the arguments that read a thread, or else a channel.
pub(crate) fn reading(channel: &str, thread_ts: Option<&str>) -> (&'static str, Value) {
    match thread_ts {
        Some(ts) => ("conversations.replies", json!({"channel": channel, "ts": ts})),
        None => ("conversations.history", json!({"channel": channel})),
    }
}

/// The arguments of a message whose text is to be taken as it is: no mention, no link's preview.
pub(crate) fn message(channel: &str, text: &str) -> Value {
    json!({"channel": channel, "text": text, "parse": "none", "link_names": false, "unfurl_links": false, "unfurl_media": false})
}

/// The metadata by which [`Api::find`] knows a request's message.
pub(crate) fn mark<P: Processor, O>(attempt: &Attempt<P, O>) -> Value {
    json!({"event_type": MARK, "event_payload": {"key": attempt.idempotency_key()}})
}

/// Posting is limited for each channel, and all else for each method.
fn limit_of(method: &str, arguments: &Value) -> String {
    if method == POST { format!("{method} {}", arguments["channel"]) } else { method.to_owned() }
}

fn rate_limited(pause: Duration) -> Failure {
    Failure::Transient {
        fault: Fault::new("ratelimited", "Slack has asked for a pause"),
        retry_after: Some(pause),
    }
}
