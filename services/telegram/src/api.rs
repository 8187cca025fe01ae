//! This is the client of Telegram's Bot API for one connection.

use everturn_sdk::{Attempt, Failure, Fault, Host, Processor, Store, addresses};
use std::{collections::HashMap, sync::Arc, time::Duration};

use bytes::Bytes;
use everturn_channel::RateLimiter;
use everturn_descriptor::hooks::Connected;
use everturn_http::{Client, Limits, Peer, Request, Response};
use everturn_secrets::Keyring;
use everturn_telegram_contract::{BOT_TOKEN, KIND, Settings, bot_id};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::multipart::Upload;

const DEFAULT_URL: &str = "https://api.telegram.org";
pub(crate) const SEND: &str = "sendMessage";
/// A failure has this code when Telegram answered 400.
pub(crate) const BAD_REQUEST: &str = "telegram_bad_request";
/// A failure has this code when Telegram answered with any other error, apart from a request to pause.
pub(crate) const REFUSED: &str = "telegram_refused";
const TELEGRAM: Peer = Peer {
    name: "Telegram",
    not_sent: "telegram_unreachable",
    interrupted: "telegram_silent",
    timed_out: "telegram_silent",
};
const UPLOAD_TIME: Duration = Duration::from_secs(120);
const CALL_TIME: Duration = Duration::from_secs(15);
/// The largest response is a poll with 100 updates.
const RESPONSE_BYTES: usize = 32 << 20;
const DEFAULT_PAUSE: Duration = Duration::from_secs(30);
const DESCRIPTION_CHARS: usize = 200;

/// The domain's processors share this.
#[derive(Clone)]
pub(crate) struct Telegram {
    keyring: Keyring,
    client: Client,
    rate_limiter: Arc<RateLimiter>,
    /// This caches the bot's username by project and connection, with the seal of the revision that it
    /// belongs to.
    usernames: Arc<Mutex<HashMap<String, (String, String)>>>,
}

#[derive(Clone)]
pub(crate) struct Api {
    telegram: Telegram,
    pub connected: Connected,
    pub settings: Settings,
    pub host: Host,
}

impl Telegram {
    pub fn new(keyring: Keyring, client: Client) -> Self {
        Self { keyring, client, rate_limiter: Arc::default(), usernames: Arc::default() }
    }

    pub async fn open(&self, store: &Store, project: &str, name: &str) -> Result<Api, Failure> {
        let connected = everturn_channel::open_connection(store, &self.keyring, KIND, project, name).await?;
        let settings =
            connected.settings().map_err(|invalid| Failure::transient("connection_unusable", invalid))?;
        let client = addresses::guarded(&self.client, store.raw(), project);
        Ok(Api { telegram: Self { client, ..self.clone() }, connected, settings, host: store.host().clone() })
    }
}

impl Api {
    /// Calls Telegram, and returns the response's `result`. It fails at once while Telegram has asked for a
    /// pause.
    pub async fn call(&self, method: &str, arguments: &Value) -> Result<Value, Failure> {
        let limit = self.limit_of(method, arguments);
        self.telegram.rate_limiter.try_acquire(&limit, Duration::ZERO).map_err(rate_limited)?;
        self.send(method, arguments, None).await
    }

    /// Calls Telegram for an attempt. It first waits briefly for the rate limit, and then for the lease.
    pub async fn call_for<P: Processor, O>(
        &self,
        attempt: &Attempt<P, O>,
        method: &str,
        arguments: &Value,
    ) -> Result<Value, Failure> {
        self.upload_for(attempt, method, arguments, None).await
    }

    /// Does what [`Self::call_for`] does, with a file beside the arguments if there is one.
    pub async fn upload_for<P: Processor, O>(
        &self,
        attempt: &Attempt<P, O>,
        method: &str,
        arguments: &Value,
        upload: Option<Upload<'_>>,
    ) -> Result<Value, Failure> {
        self.telegram.rate_limiter.acquire(&self.limit_of(method, arguments)).await.map_err(rate_limited)?;
        attempt.may_act().await;
        let answer = self.send(method, arguments, upload).await;
        if let Err(failure) = &answer {
            tracing::warn!(stream = %attempt.stream(), error = %failure, "a call to Telegram failed");
        }
        answer
    }

    /// Calls Telegram in the background, and ignores the result.
    pub fn call_in_background(&self, method: &'static str, arguments: Value) {
        let api = self.clone();
        self.host.spawn(async move { drop(api.call(method, &arguments).await) }).detach();
    }

    pub async fn download(&self, path: &str) -> Result<Bytes, String> {
        let url = format!("{}/file/bot{}/{path}", self.base(), self.token());
        everturn_channel::download(&self.telegram.client, Request::get(&url)).await
    }

    pub fn bot_id(&self) -> Option<u64> {
        bot_id(&self.connected)
    }

    /// Returns the bot's username, unless Telegram refuses to say. It is cached for each revision of the
    /// connection.
    pub async fn username<P: Processor, O>(
        &self,
        attempt: &Attempt<P, O>,
    ) -> Result<Option<String>, Failure> {
        let (key, seal) = (self.key(Value::Null), &self.connected.connection.seal);
        if let Some((_, name)) = self.telegram.usernames.lock().get(&key).filter(|(asked, _)| asked == seal) {
            return Ok(Some(name.clone()));
        }
        let bot = match self.call_for(attempt, "getMe", &json!({})).await {
            Err(Failure::Permanent(_)) => return Ok(None),
            answer => answer?,
        };
        let Some(name) = bot["username"].as_str() else { return Ok(None) };
        self.telegram.usernames.lock().insert(key, (seal.clone(), name.to_owned()));
        Ok(Some(name.to_owned()))
    }

    async fn request(
        &self,
        method: &str,
        arguments: &Value,
        upload: Option<Upload<'_>>,
    ) -> Result<Response, Failure> {
        let url = format!("{}/bot{}/{method}", self.base(), self.token());
        let held_for = Duration::from_secs(arguments["timeout"].as_u64().unwrap_or_default());
        let time = if upload.is_some() { UPLOAD_TIME } else { CALL_TIME + held_for };
        let sending = async {
            let request = match upload {
                Some(upload) => upload.into_request(Request::post(&url)?, arguments)?,
                None => Request::post(&url)?.json(arguments),
            };
            self.telegram.client.send(request, Limits { time, body_bytes: RESPONSE_BYTES }).await
        };
        let name = format!("{} ({method})", TELEGRAM.name);
        sending.await.map_err(|error| error.into_failure(&Peer { name: &name, ..TELEGRAM }))
    }

    async fn send(
        &self,
        method: &str,
        arguments: &Value,
        upload: Option<Upload<'_>>,
    ) -> Result<Value, Failure> {
        let mut response = self.request(method, arguments, upload).await?;
        let mut body = response.json();
        // A group has become a supergroup, and the router has not heard of it yet. Only a new message can follow it
        // there, because the ids of the old ones mean nothing in the new chat.
        if let Some(moved_to) = body["parameters"]["migrate_to_chat_id"].as_i64()
            && method.starts_with("send")
        {
            let mut arguments = arguments.clone();
            arguments["chat_id"] = moved_to.into();
            response = self.request(method, &arguments, upload).await?;
            body = response.json();
        }
        if body["ok"] == true {
            return Ok(body["result"].take());
        }
        let code = body["error_code"].as_u64().unwrap_or(response.status.as_u16().into());
        let message = format!("{method}: Telegram answered {code} {}", self.description(&body));
        let fault = Fault::new(if code == 400 { BAD_REQUEST } else { REFUSED }, message);
        Err(match (code, method) {
            (429, _) => {
                let stated = body["parameters"]["retry_after"].as_u64().map(Duration::from_secs);
                let pause = stated.or(response.retry_after()).unwrap_or(DEFAULT_PAUSE);
                self.telegram.rate_limiter.pause(&self.limit_of(method, arguments), pause);
                rate_limited(pause)
            }
            // A success that cannot be read does not show that nothing was sent.
            (200..300 | 500.., _) => Failure::Unknown(fault),
            // An operator can fix the token or the URL, and waiting messages should not be lost.
            (401, _) | (404, SEND) => Failure::Transient { fault, retry_after: None },
            _ => Failure::Permanent(fault),
        })
    }

    /// Returns the error's description without the token. A proxy may repeat the URL there, with the token's
    /// colon encoded or not.
    fn description(&self, body: &Value) -> String {
        let secret = self.token().rsplit(':').next().unwrap_or_default();
        let description = body["description"].as_str().unwrap_or_default().replace(secret, "[token]");
        description.chars().take(DESCRIPTION_CHARS).collect()
    }

    /// Names the call's rate limit. Telegram's limits are for each chat, and the method is included so that a
    /// refused typing indicator cannot delay a message.
    fn limit_of(&self, method: &str, arguments: &Value) -> String {
        self.key(json!([method, arguments["chat_id"]]))
    }

    fn key(&self, rest: Value) -> String {
        json!([self.connected.project, self.connected.name, rest]).to_string()
    }

    fn base(&self) -> &str {
        self.connected.api_url(DEFAULT_URL)
    }

    fn token(&self) -> &str {
        self.connected.credential(BOT_TOKEN).unwrap_or_default()
    }
}

fn rate_limited(pause: Duration) -> Failure {
    let fault = Fault::new("rate_limited", "Telegram has asked for a pause");
    Failure::Transient { fault, retry_after: Some(pause) }
}
