//! Identifies a caller as the token's user, the App or its installation, and tracks what people may do.

use std::{collections::HashMap, sync::LazyLock, time::Duration};

use aws_lc_rs::{
    encoding::AsDer,
    rsa::{KeyPair, KeySize},
    signature::{KeyPair as _, RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey},
};
use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD},
};
use everturn_base::Timestamp;
use serde_json::{Value, json};

use super::{Answer, BOT, FakeGitHub, ParsedRequest, State, TOKEN};

pub(super) const APP_ID: u64 = 4242;
const INSTALLATION_ID: u64 = 9;
const TOKEN_LIFE: Duration = Duration::from_secs(60 * 60);
/// PKCS #8 puts this many bytes before a key of this size.
const WRAPPING_BYTES: usize = 26;

static KEY: LazyLock<KeyPair> = LazyLock::new(|| KeyPair::generate(KeySize::Rsa2048).expect("a key is made"));

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Caller {
    Nobody,
    User,
    App,
    Installation,
}

impl Caller {
    pub fn login(self) -> String {
        if self == Self::User { BOT.to_owned() } else { format!("{BOT}[bot]") }
    }
}

#[derive(Default)]
pub(super) struct Access {
    /// The installation's tokens, each with its expiry.
    tokens: HashMap<String, Timestamp>,
    is_uninstalled: bool,
    permissions: HashMap<String, &'static str>,
}

/// Returns the App's key in PKCS #1, as GitHub gives it.
pub(super) fn private_key() -> String {
    let wrapped = KEY.as_der().expect("the key has an encoding");
    let lines: Vec<_> =
        wrapped.as_ref()[WRAPPING_BYTES..].chunks(48).map(|line| BASE64_STANDARD.encode(line)).collect();
    let label = "RSA PRIVATE KEY";
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", lines.join("\n"))
}

impl Access {
    pub fn admit(&self, asked: &ParsedRequest) -> Result<Caller, Answer> {
        let token = asked.header("authorization").strip_prefix("Bearer ").unwrap_or_default();
        let caller = self.identify(token, asked.now).ok_or_else(|| Answer::error(401, "Bad credentials"))?;
        let is_for_apps = matches!(asked.parts()[..], [_, "app", ..] | [.., "installation"]);
        match (caller, asked.parts()[1]) {
            _ if is_for_apps != (caller == Caller::App) => Err(Answer::error(401, "Bad credentials")),
            (Caller::Installation, "user") => {
                Err(Answer::error(403, "Resource not accessible by integration"))
            }
            _ => Ok(caller),
        }
    }

    pub fn identify(&self, token: &str, now: Timestamp) -> Option<Caller> {
        match self.tokens.get(token) {
            Some(expiry) => (now < *expiry).then_some(Caller::Installation),
            None if token == TOKEN => Some(Caller::User),
            None => verify_claim(token, now).map(|()| Caller::App),
        }
    }
}

fn verify_claim(token: &str, now: Timestamp) -> Option<()> {
    let (signed, signature) = token.rsplit_once('.')?;
    let key = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, KEY.public_key().as_ref());
    key.verify(signed.as_bytes(), &BASE64_URL_SAFE_NO_PAD.decode(signature).ok()?).ok()?;
    let decode = |part| serde_json::from_slice::<Value>(&BASE64_URL_SAFE_NO_PAD.decode(part).ok()?).ok();
    let (header, claims) = signed.split_once('.')?;
    let (claims, now) = (decode(claims)?, now.as_micros() / 1_000_000);
    let is_fresh = claims["iat"].as_i64()? <= now && (now + 1..=now + 600).contains(&claims["exp"].as_i64()?);
    (is_fresh && claims["iss"] == APP_ID && decode(header)?["alg"] == "RS256").then_some(())
}

pub(super) fn route(state: &mut State, asked: &ParsedRequest) -> Option<Answer> {
    Some(match asked.parts()[..] {
        ["GET", "user"] => Answer::json(200, json!({"id": 1, "login": BOT, "type": "User"})),
        ["GET", "app"] => Answer::json(200, json!({"id": APP_ID, "slug": BOT})),
        ["GET", "repos", owner, name, "installation"] if !state.has(&format!("{owner}/{name}")) => {
            return None;
        }
        ["GET", "repos", _, _, "installation"] | ["GET", "orgs", _, "installation"]
            if !state.access.is_uninstalled =>
        {
            Answer::json(200, json!({"id": INSTALLATION_ID}))
        }
        ["POST", "app", "installations", id, "access_tokens"] if id == INSTALLATION_ID.to_string() => {
            let (token, expires_at) = (format!("ghs_{:0>516}", state.next_id()), asked.now + TOKEN_LIFE);
            state.access.tokens.insert(token.clone(), expires_at);
            Answer::json(201, json!({"token": token, "expires_at": expires_at}))
        }
        // The repository is public, so anybody may read.
        ["GET", "repos", _, _, "collaborators", login, "permission"] => {
            Answer::json(200, json!({"permission": state.access.permissions.get(login).unwrap_or(&"read")}))
        }
        _ => return None,
    })
}

impl FakeGitHub {
    /// Sets a user's permission to `admin`, `write`, `read` or `none`.
    pub fn grant(&self, login: &str, permission: &'static str) {
        self.hub.state.lock().access.permissions.insert(login.to_owned(), permission);
    }

    pub fn revoke_tokens(&self) {
        self.hub.state.lock().access.tokens.clear();
    }

    pub fn uninstall(&self) {
        self.revoke_tokens();
        self.hub.state.lock().access.is_uninstalled = true;
    }
}
