//! This module finds out who the bot is, and obtains its tokens.

use std::{collections::HashMap, time::Duration};

use aws_lc_rs::{rand::SystemRandom, signature::RSA_PKCS1_SHA256};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use everturn_descriptor::hooks::{Health, SENDING, report_status};
use everturn_github_contract::{PRIVATE_KEY, TOKEN, private_key};
use everturn_sdk::{Failure, Timestamp};
use parking_lot::Mutex;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{Api, Call, call::Scope, codes};

/// A JWT is valid for this range of seconds around now. GitHub's clock may be behind ours, and it refuses a
/// JWT that expires more than ten minutes ahead.
const JWT_SECONDS: (i64, i64) = (-60, 8 * 60);
/// A token is renewed this long before it expires.
const RENEWAL_MARGIN: Duration = Duration::from_secs(5 * 60);
const LOGIN_LIFE: Duration = Duration::from_secs(60 * 60);
/// The cache has this entry while the connection's status is known to say that it works.
const WORKING: &str = "working";
/// Another worker may have reported a refusal since, which stays for at most this long.
const REPORT_LIFE: Duration = Duration::from_secs(60);

/// The cache holds logins and installation tokens, each with the time until which it may be used.
pub(super) type TokenCache = Mutex<HashMap<String, (String, Timestamp)>>;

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

    /// Returns the login that writes the bot's comments. An App's login ends in `[bot]`.
    pub async fn login(&self) -> Result<String, Failure> {
        if let Some(login) = self.cached("login") {
            return Ok(login);
        }
        let (path, suffix) = if self.is_app() { ("/app", "[bot]") } else { ("/user", "") };
        let login = self.json::<Account>(&Call::account(path)).await?.login + suffix;
        Ok(self.cache_until("login", login, self.now() + LOGIN_LIFE))
    }

    /// Returns the token for a scope. Keep it out of state, events and logs.
    pub async fn token(&self, scope: &Scope) -> Result<String, Failure> {
        match (self.connected.credential(TOKEN), installation_of(scope)) {
            (Some(token), _) => Ok(token.to_owned()),
            (None, None) => self.app_jwt(),
            (None, Some(path)) => self.installation_token(&path).await,
        }
    }

    /// Records in the connection's status whether GitHub takes its credentials. Success is remembered, so that it does
    /// not cost each call a read.
    pub(super) async fn report(&self, failure: Option<&Failure>) {
        let health = match failure.and_then(Failure::fault) {
            Some(fault) if fault.code == codes::UNAUTHORIZED => {
                self.github.cache.lock().remove(&self.key(WORKING));
                Health::Failing(fault)
            }
            None if failure.is_none() && self.cached(WORKING).is_none() => {
                self.cache_until(WORKING, String::new(), self.now() + REPORT_LIFE);
                Health::Working
            }
            _ => return,
        };
        report_status(self.caller.store().raw(), &self.connected, SENDING, health).await;
    }

    /// Removes the scope's token from the cache, and returns whether there was one.
    pub(super) fn forget_token(&self, scope: &Scope) -> bool {
        installation_of(scope).is_some_and(|path| self.github.cache.lock().remove(&self.key(&path)).is_some())
    }

    /// Returns an installation's token. `path` is the API path that names the installation.
    async fn installation_token(&self, path: &str) -> Result<String, Failure> {
        if let Some(token) = self.cached(path) {
            return Ok(token);
        }
        let Installation { id } = self.as_app(Call::account(path)).await?;
        let asking = Call::account(format!("/app/installations/{id}/access_tokens"));
        let Grant { token, expires_at } = self.as_app(asking.post(json!({})).safe_to_repeat()).await?;
        let life = expires_at.since(self.now()).saturating_sub(RENEWAL_MARGIN);
        Ok(self.cache_until(path, token, self.now() + life))
    }

    /// Makes a call as the App itself. A 404 here means that the App is not installed, and not that the
    /// caller's resource is gone.
    async fn as_app<T: DeserializeOwned>(&self, call: Call) -> Result<T, Failure> {
        match self.send_as(&call, &self.app_jwt()?).await {
            Err(Failure::Permanent(fault)) => Err(Failure::permanent(codes::FORBIDDEN, fault.message)),
            answer => call.decode(&answer?),
        }
    }

    /// Signs a JSON Web Token that identifies the App.
    fn app_jwt(&self) -> Result<String, Failure> {
        let unusable = || Failure::transient(codes::CONNECTION_UNUSABLE, "the App's private key cannot sign");
        let pem = self.connected.credential(PRIVATE_KEY).unwrap_or_default();
        let key = private_key(pem).map_err(|_| unusable())?;
        let (now, (from, until)) = (self.now().as_micros() / 1_000_000, JWT_SECONDS);
        let encode = |part: Value| BASE64_URL_SAFE_NO_PAD.encode(part.to_string());
        let header = encode(json!({"alg": "RS256", "typ": "JWT"}));
        let claims = encode(json!({"iat": now + from, "exp": now + until, "iss": self.settings.app_id}));
        let (signed, mut signature) = (format!("{header}.{claims}"), vec![0; key.public_modulus_len()]);
        key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature)
            .map_err(|_| unusable())?;
        Ok(format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
    }

    fn cached(&self, what: &str) -> Option<String> {
        let cache = self.github.cache.lock();
        cache.get(&self.key(what)).filter(|(_, until)| self.now() < *until).map(|(value, _)| value.clone())
    }

    fn cache_until(&self, what: &str, value: String, until: Timestamp) -> String {
        let (mut cache, now) = (self.github.cache.lock(), self.now());
        cache.retain(|_, (_, until)| now < *until);
        cache.insert(self.key(what), (value.clone(), until));
        value
    }

    /// Returns a cache key. It includes the seal, which differs for each revision of a connection.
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
