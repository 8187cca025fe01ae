//! Telegram's Bot API, as one connection sees it.

use std::{collections::HashMap, sync::Arc, time::Duration};

use bytes::Bytes;
use everturn_base::Host;
use everturn_channel::Pace;
use everturn_hooks::{
    Connected,
    telegram::{BOT_TOKEN, KIND, Settings, bot_id},
};
use everturn_journal::Journal;
use everturn_processor::{Attempt, Failure, Fault, Processor};
use everturn_secrets::Keyring;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use crate::{Response, SendError, Transport};

const DEFAULT_URL: &str = "https://api.telegram.org";
pub(crate) const SEND: &str = "sendMessage";
/// The code of a 400.
pub(crate) const BAD_REQUEST: &str = "telegram_bad_request";
const CALL_TIME: Duration = Duration::from_secs(15);
/// An attempt waits this long for its turn under a rate limit, before it leaves the waiting to the runner.
const QUEUE_TIME: Duration = Duration::from_secs(5);
const DEFAULT_PAUSE: Duration = Duration::from_secs(30);
const DESCRIPTION_CHARS: usize = 200;

/// What the domain's processors share.
#[derive(Clone)]
pub(crate) struct Telegram {
    keyring: Keyring,
    transport: Arc<dyn Transport>,
    pace: Arc<Pace>,
    /// By project and connection, with the seal of the token that was asked.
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
    pub fn new(keyring: Keyring, transport: Arc<dyn Transport>) -> Self {
        Self { keyring, transport, pace: Arc::default(), usernames: Arc::default() }
    }

    pub async fn open(&self, journal: &Journal, project: &str, name: &str) -> Result<Api, Failure> {
        let connected = everturn_channel::connect(journal, &self.keyring, KIND, project, name).await?;
        let settings =
            connected.settings().map_err(|invalid| Failure::transient("connection_unusable", invalid))?;
        Ok(Api { telegram: self.clone(), connected, settings, host: journal.host().clone() })
    }
}

impl Api {
    /// Returns the answer's `result`. It fails at once while Telegram has asked for a pause.
    pub async fn call(&self, method: &str, arguments: &Value) -> Result<Value, Failure> {
        self.take_turn(method, arguments).map_err(rate_limited)?;
        self.send(method, arguments).await
    }

    /// For a call that matters: it waits a little for its turn, and then for the lease.
    pub async fn act<P: Processor, O>(
        &self,
        attempt: &Attempt<P, O>,
        method: &str,
        arguments: &Value,
    ) -> Result<Value, Failure> {
        let latest = Instant::now() + QUEUE_TIME;
        while let Err(wait) = self.take_turn(method, arguments) {
            if Instant::now() + wait > latest {
                return Err(rate_limited(wait));
            }
            sleep(wait).await;
        }
        attempt.may_act().await;
        let answer = self.send(method, arguments).await;
        if let Err(Failure::Permanent(fault) | Failure::Unknown(fault) | Failure::Transient { fault, .. }) =
            &answer
        {
            tracing::warn!(stream = %attempt.stream(), error = fault.message, "a call to Telegram failed");
        }
        answer
    }

    /// Nobody waits for it, or learns how it went.
    pub fn call_aside(&self, method: &'static str, arguments: Value) {
        let api = self.clone();
        self.host.spawn(async move { drop(api.call(method, &arguments).await) }).detach();
    }

    pub async fn download(&self, path: &str) -> Result<Bytes, String> {
        self.telegram.transport.download(&format!("{}/file/bot{}/{path}", self.base(), self.token())).await
    }

    pub fn bot_id(&self) -> Option<u64> {
        bot_id(&self.connected)
    }

    /// The bot's, unless Telegram refuses to say. It is remembered for each revision of the connection.
    pub async fn username<P: Processor, O>(
        &self,
        attempt: &Attempt<P, O>,
    ) -> Result<Option<String>, Failure> {
        let (key, seal) = (self.key(Value::Null), &self.connected.connection.seal);
        if let Some((_, name)) = self.telegram.usernames.lock().get(&key).filter(|(asked, _)| asked == seal) {
            return Ok(Some(name.clone()));
        }
        let bot = match self.act(attempt, "getMe", &json!({})).await {
            Err(Failure::Permanent(_)) => return Ok(None),
            answer => answer?,
        };
        let Some(name) = bot["username"].as_str() else { return Ok(None) };
        self.telegram.usernames.lock().insert(key, (seal.clone(), name.to_owned()));
        Ok(Some(name.to_owned()))
    }

    async fn send(&self, method: &str, arguments: &Value) -> Result<Value, Failure> {
        let url = format!("{}/bot{}/{method}", self.base(), self.token());
        let held_for = Duration::from_secs(arguments["timeout"].as_u64().unwrap_or_default());
        let sending = timeout(CALL_TIME + held_for, self.telegram.transport.send(&url, arguments));
        let Response { status, mut body } = match sending.await {
            Ok(Ok(response)) => response,
            Ok(Err(SendError::NotSent)) => {
                return Err(Failure::transient("telegram_unreachable", format!("{method}: no connection")));
            }
            Ok(Err(SendError::NoAnswer)) | Err(_) => {
                return Err(Failure::unknown("telegram_silent", format!("{method}: no answer")));
            }
        };
        if body["ok"] == true {
            return Ok(body["result"].take());
        }
        let code = body["error_code"].as_u64().unwrap_or(status.into());
        let message = format!("{method}: Telegram answered {code} {}", self.description(&body));
        let fault = Fault::new(if code == 400 { BAD_REQUEST } else { "telegram_refused" }, message);
        Err(match (code, method) {
            (429, _) => {
                let pause =
                    body["parameters"]["retry_after"].as_u64().map_or(DEFAULT_PAUSE, Duration::from_secs);
                self.telegram.pace.pause(&self.limit_of(method, arguments), pause);
                rate_limited(pause)
            }
            (500.., _) => Failure::Unknown(fault),
            // An operator can mend the token or the address, and what waits meanwhile should not be lost.
            (401, _) | (404, SEND) => Failure::Transient { fault, retry_after: None },
            _ => Failure::Permanent(fault),
        })
    }

    /// A proxy may repeat the address in it, with the token's colon encoded or not.
    fn description(&self, body: &Value) -> String {
        let secret = self.token().rsplit(':').next().unwrap_or_default();
        let description = body["description"].as_str().unwrap_or_default().replace(secret, "[token]");
        description.chars().take(DESCRIPTION_CHARS).collect()
    }

    fn take_turn(&self, method: &str, arguments: &Value) -> Result<(), Duration> {
        self.telegram.pace.take(&self.limit_of(method, arguments), Duration::ZERO)
    }

    /// Telegram's limits are for each chat. A cosmetic call that is refused must not hold up a message.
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
