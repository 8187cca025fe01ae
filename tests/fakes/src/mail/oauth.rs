//! A token endpoint like Microsoft's. Each refresh gives a new refresh token, and each of those lasts 90 days.

use std::{collections::HashMap, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use everturn_base::Timestamp;
use serde_json::{Value, json};

use super::{ADDRESS, FakeMail};

pub const REFRESH_TOKEN: &str = "first refresh+token";
const CLIENT: (&str, &str) = ("fake-client", "fake&client=secret");
const ACCESS_LIFE: Duration = Duration::from_secs(60 * 60);
const REFRESH_LIFE: Duration = Duration::from_secs(90 * 24 * 60 * 60);

/// The tokens that were issued, each with its expiry.
#[derive(Default)]
pub(super) struct Grants {
    access: HashMap<String, Timestamp>,
    refresh: HashMap<String, Timestamp>,
    issued: usize,
}

impl FakeMail {
    /// Returns the fields that make a connection log in with its client's secret.
    pub fn oauth(&self) -> Value {
        json!({"password": null, "oauth_token_url": "https://login.test/token", "oauth_client_id": CLIENT.0, "oauth_client_secret": CLIENT.1})
    }

    /// Answers a request to the token endpoint with a status and a body.
    pub fn grant(&self, form: &[u8]) -> (u16, Value) {
        let form: HashMap<_, _> = form_urlencoded::parse(form).into_owned().collect();
        let field = |name: &str| form.get(name).map_or("", String::as_str);
        let (now, grants) = (self.host.now(), &mut self.state.lock().grants);
        let refusal = |error| (400, json!({"error": error, "error_description": format!("Not {form:?}")}));
        if (field("client_id"), field("client_secret")) != CLIENT {
            return refusal("invalid_client");
        }
        grants.refresh.entry(REFRESH_TOKEN.to_owned()).or_insert(now + REFRESH_LIFE);
        let is_valid = grants.refresh.get(field("refresh_token")).is_some_and(|expiry| now < *expiry);
        let refresh_token = match field("grant_type") {
            "client_credentials" => None,
            "refresh_token" if is_valid => Some(format!("refresh-{}", grants.issued)),
            _ => return refusal("invalid_grant"),
        };
        let token = format!("access-{}", grants.issued);
        grants.issued += 1;
        grants.access.insert(token.clone(), now + ACCESS_LIFE);
        grants.refresh.extend(refresh_token.clone().map(|token| (token, now + REFRESH_LIFE)));
        (
            200,
            json!({"access_token": token, "expires_in": ACCESS_LIFE.as_secs(), "refresh_token": refresh_token}),
        )
    }

    pub fn tokens_issued(&self) -> usize {
        self.state.lock().grants.issued
    }

    pub fn revoke_access_tokens(&self) {
        self.state.lock().grants.access.clear();
    }

    /// Returns whether a client's XOAUTH2 response logs it in.
    pub(super) fn takes_xoauth2(&self, response: &str) -> bool {
        let text = String::from_utf8(BASE64_STANDARD.decode(response.trim_end()).unwrap_or_default())
            .unwrap_or_default();
        let token = text
            .strip_prefix(&format!("user={ADDRESS}\x01auth=Bearer "))
            .and_then(|it| it.strip_suffix("\x01\x01"));
        token
            .and_then(|token| self.state.lock().grants.access.get(token).copied())
            .is_some_and(|expiry| self.host.now() < expiry)
    }
}
