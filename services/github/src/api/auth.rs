//! Who the bot is, and its tokens.

use std::{collections::HashMap, time::Duration};

use aws_lc_rs::{rand::SystemRandom, signature::RSA_PKCS1_SHA256};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use everturn_hooks::github::{PRIVATE_KEY, TOKEN, private_key};
use everturn_processor::{Failure, Timestamp};
use parking_lot::Mutex;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{Api, Call, call::Scope, codes};

/// GitHub's clock may be behind ours, and it refuses a claim that ends more than ten minutes ahead.
const CLAIM_SECONDS: (i64, i64) = (-60, 8 * 60);
/// A token is renewed this long before it expires.
const MARGIN: Duration = Duration::from_secs(5 * 60);
const LOGIN_LIFE: Duration = Duration::from_secs(60 * 60);

/// Logins and installations' tokens, each with the time until which it may be used.
pub(super) type Memory = Mutex<HashMap<String, (String, Timestamp)>>;

#[derive(Deserialize)]
struct Account {
    #[serde(alias = "slug")]
    login: String,
}

#[derive(Deserialize)]
struct Installation {
    id: u64,
}

#[derive(Deserialize)]
struct Grant {
    token: String,
    expires_at: Timestamp,
}

impl Api<'_> {
    pub fn is_app(&self) -> bool {
        self.settings.app_id.is_some()
    }

    /// The author of the bot's comments. An App's ends in `[bot]`.
    pub async fn login(&self) -> Result<String, Failure> {
        if let Some(login) = self.recall("login") {
            return Ok(login);
        }
        let (path, suffix) = if self.is_app() { ("/app", "[bot]") } else { ("/user", "") };
        let login = self.json::<Account>(&Call::account(path)).await?.login + suffix;
        Ok(self.remember("login", login, self.now() + LOGIN_LIFE))
    }

    /// Keep it out of state, events and logs.
    pub async fn token(&self, scope: &Scope) -> Result<String, Failure> {
        match (self.connected.credential(TOKEN), installation_of(scope)) {
            (Some(token), _) => Ok(token.to_owned()),
            (None, None) => self.claim(),
            (None, Some(path)) => self.installation_token(&path).await,
        }
    }

    /// Whether there was one to forget.
    pub(super) fn forget_token(&self, scope: &Scope) -> bool {
        installation_of(scope)
            .is_some_and(|path| self.github.memory.lock().remove(&self.key(&path)).is_some())
    }

    /// `path` is where GitHub names the installation.
    async fn installation_token(&self, path: &str) -> Result<String, Failure> {
        if let Some(token) = self.recall(path) {
            return Ok(token);
        }
        let Installation { id } = self.as_app(Call::account(path)).await?;
        let asking = Call::account(format!("/app/installations/{id}/access_tokens"));
        let Grant { token, expires_at } = self.as_app(asking.post(json!({})).harmless()).await?;
        let life = expires_at.since(self.now()).saturating_sub(MARGIN);
        Ok(self.remember(path, token, self.now() + life))
    }

    /// A 404 here means that the App is not installed, and not that what the caller wants is gone.
    async fn as_app<T: DeserializeOwned>(&self, call: Call) -> Result<T, Failure> {
        match self.send_as(&call, &self.claim()?).await {
            Err(Failure::Permanent(fault)) => Err(Failure::permanent(codes::FORBIDDEN, fault.message)),
            answer => call.decode(&answer?),
        }
    }

    /// A JSON Web Token that says which App calls.
    fn claim(&self) -> Result<String, Failure> {
        let unusable = || Failure::transient(codes::CONNECTION_UNUSABLE, "the App's private key cannot sign");
        let pem = self.connected.credential(PRIVATE_KEY).unwrap_or_default();
        let key = private_key(pem).map_err(|_| unusable())?;
        let (now, (from, until)) = (self.now().as_micros() / 1_000_000, CLAIM_SECONDS);
        let encode = |part: Value| BASE64_URL_SAFE_NO_PAD.encode(part.to_string());
        let header = encode(json!({"alg": "RS256", "typ": "JWT"}));
        let claims = encode(json!({"iat": now + from, "exp": now + until, "iss": self.settings.app_id}));
        let (signed, mut signature) = (format!("{header}.{claims}"), vec![0; key.public_modulus_len()]);
        key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature)
            .map_err(|_| unusable())?;
        Ok(format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
    }

    fn recall(&self, what: &str) -> Option<String> {
        let memory = self.github.memory.lock();
        memory.get(&self.key(what)).filter(|(_, until)| self.now() < *until).map(|(value, _)| value.clone())
    }

    fn remember(&self, what: &str, value: String, until: Timestamp) -> String {
        let (mut memory, now) = (self.github.memory.lock(), self.now());
        memory.retain(|_, (_, until)| now < *until);
        memory.insert(self.key(what), (value.clone(), until));
        value
    }

    /// Each revision of a connection has another seal.
    fn key(&self, what: &str) -> String {
        json!([self.connected.project, self.connected.name, self.connected.connection.seal, what]).to_string()
    }
}

fn installation_of(scope: &Scope) -> Option<String> {
    match scope {
        Scope::Account => None,
        Scope::Repository(name) => Some(format!("/repos/{name}/installation")),
        Scope::Organisation(name) => Some(format!("/orgs/{name}/installation")),
    }
}
