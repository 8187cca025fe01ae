//! This module gets the access tokens with which XOAUTH2 logs in.

use std::{collections::HashMap, sync::Arc, time::Duration};

use everturn_descriptor::hooks::Connections;
use everturn_email_contract::{OAUTH_CLIENT_SECRET, OAUTH_REFRESH_TOKEN, limits};
use everturn_sdk::{
    Failure, Timestamp,
    http::{Limits, Peer, Request},
};
use everturn_secrets::Plaintext;
use serde_json::Value;
use tokio::sync::Mutex;

use crate::account::{Account, unusable};

const LIMITS: Limits = Limits { time: Duration::from_secs(30), body_bytes: 64 * limits::KIB };
const SERVER: Peer = Peer {
    name: "the OAuth server",
    not_sent: UNAVAILABLE,
    interrupted: UNAVAILABLE,
    timed_out: UNAVAILABLE,
};
const UNAVAILABLE: &str = "oauth_unavailable";
/// A token is taken to last this long if its server does not say, and never longer.
const LONGEST_LIFE: Duration = Duration::from_secs(60 * 60);
/// A token is renewed this long before it expires.
const RENEWAL_MARGIN: Duration = Duration::from_secs(60);
const ERROR_CODE_BYTES: usize = 40;

/// This holds each token and the time until which it is used, by the seal of its connection's revision. Whoever
/// renews a token holds its lock, so a burst of replies asks once.
#[derive(Default)]
pub(crate) struct Tokens(Mutex<HashMap<String, Slot>>);

type Slot = Arc<Mutex<Option<(Plaintext, Timestamp)>>>;

impl Tokens {
    async fn slot(&self, seal: &str, now: Timestamp) -> Slot {
        let mut slots = self.0.lock().await;
        let is_fresh =
            |slot: &Slot| slot.try_lock().is_ok_and(|it| it.as_ref().is_some_and(|(_, until)| now < *until));
        slots.retain(|_, slot| Arc::strong_count(slot) > 1 || is_fresh(slot));
        slots.entry(seal.to_owned()).or_default().clone()
    }
}

impl Account {
    /// Returns an access token, if the connection uses OAuth.
    pub async fn access_token(&self) -> Result<Option<Plaintext>, Failure> {
        let Some(url) = &self.settings.oauth_token_url else { return Ok(None) };
        let host = self.store.host();
        let slot = self.accounts.tokens.slot(&self.connected.connection.seal, host.now()).await;
        let mut cached = slot.lock().await;
        if cached.as_ref().is_none_or(|(_, until)| host.now() >= *until) {
            let (token, life) = self.ask_for_token(url).await?;
            *cached = Some((token, host.now() + life.saturating_sub(RENEWAL_MARGIN)));
        }
        Ok(cached.as_ref().map(|(token, _)| token.clone()))
    }

    /// Makes the next login ask for a new token, because a server has refused this one.
    pub async fn forget_access_token(&self) {
        self.accounts.tokens.0.lock().await.remove(&self.connected.connection.seal);
    }

    /// Every failure is transient. Google and Microsoft take a refresh token any number of times.
    async fn ask_for_token(&self, url: &str) -> Result<(Plaintext, Duration), Failure> {
        let connections = Connections::new(self.store.raw(), &self.accounts.keyring);
        let refresh_token =
            connections.current_credential(&self.connected, OAUTH_REFRESH_TOKEN).await.map_err(unusable)?;
        let refresh_token = refresh_token.as_ref().map(Plaintext::expose);
        let fields = [
            (
                "grant_type",
                Some(if refresh_token.is_some() { "refresh_token" } else { "client_credentials" }),
            ),
            ("refresh_token", refresh_token),
            ("client_id", self.settings.oauth_client_id.as_deref()),
            ("client_secret", self.connected.credential(OAUTH_CLIENT_SECRET)),
            ("scope", self.settings.oauth_scope.as_deref()),
        ];
        let fields = fields.into_iter().filter_map(|(name, value)| Some((name, value?)));
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish().into();
        let request =
            Request::post(url).and_then(|it| it.header("content-type", "application/x-www-form-urlencoded"));
        let request = Request { body, reach: self.reach, ..request.map_err(unusable)? };
        let response = self.accounts.http.send(request, LIMITS).await.map_err(|error| {
            let failure = error.into_failure(&SERVER);
            Failure::transient(UNAVAILABLE, failure.fault().map_or("", |fault| &fault.message))
        })?;
        let (status, answer) = (response.status, response.json());
        let Some(token) = token_in(&answer["access_token"]).filter(|_| status.is_success()) else {
            // The description is left out, because it may repeat what was sent.
            let is_code = |it: &&str| {
                it.len() <= ERROR_CODE_BYTES
                    && it.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_')
            };
            let cause = answer["error"].as_str().filter(is_code).unwrap_or("no access token");
            let code = if status.is_client_error() { "oauth_refused" } else { UNAVAILABLE };
            return Err(Failure::transient(
                code,
                format!("the OAuth server answered {} ({cause})", status.as_u16()),
            ));
        };
        if let Some(renewed) =
            token_in(&answer["refresh_token"]).filter(|it| Some(it.expose()) != refresh_token)
            && let Err(error) =
                connections.renew_credential(&self.connected, OAUTH_REFRESH_TOKEN, renewed).await
        {
            tracing::warn!(connection = self.connected.name, %error, "a new refresh token was not stored");
        }
        Ok((token, answer["expires_in"].as_u64().map_or(LONGEST_LIFE, Duration::from_secs).min(LONGEST_LIFE)))
    }
}

fn token_in(value: &Value) -> Option<Plaintext> {
    let fits =
        |token: &&str| (1..=limits::SECRET_BYTES).contains(&token.len()) && !token.contains(char::is_control);
    value.as_str().filter(fits).map(Plaintext::new)
}
