//! Slack: a connection's fields, and requests from the Events API and from buttons.

mod payload;

use aws_lc_rs::hmac;
use everturn_base::Invalid;
use everturn_descriptor::{
    Descriptor,
    hooks::{Connected, Credentials, Kind, Refusal, Request, Verified, parse_settings},
    register,
};
use serde::Deserialize;
use serde_json::{Map, Value};

pub use self::payload::{Click, Event, File, Message, Payload, is_id, sort, time_of};

pub const KIND: &str = "slack";
pub const BOT_TOKEN: &str = "bot_token";
/// The name of the app-level token. If a connection has one, events come through Socket Mode.
pub const APP_TOKEN: &str = "app_token";
const SIGNING_SECRET: &str = "signing_secret";
const FRESH_SECONDS: u64 = 5 * 60;
const DEFAULT_AMBIENT_PAUSE_SECONDS: u32 = 30 * 60;

/// The settings of a Slack connection. Each list holds Slack's ids.
#[derive(Clone, Debug, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// If this lists anybody, no other member of the workspace may talk to the agent.
    pub allowed_users: Vec<String>,
    /// If this lists any channels, the agent ignores all others. Direct messages still reach it.
    pub allowed_channels: Vec<String>,
    /// Bots, and people of other workspaces, who may talk.
    pub guests: Vec<String>,
    pub approvers: Vec<String>,
    /// The channels in which the agent may join in without being asked.
    pub ambient_channels: Vec<String>,
    /// How long the agent keeps quiet in a channel after it has joined in unasked.
    pub ambient_pause_seconds: u32,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            allowed_users: Vec::new(),
            allowed_channels: Vec::new(),
            guests: Vec::new(),
            approvers: Vec::new(),
            ambient_channels: Vec::new(),
            ambient_pause_seconds: DEFAULT_AMBIENT_PAUSE_SECONDS,
        }
    }
}

pub(crate) struct Slack;

impl Kind for Slack {
    fn name(&self) -> &'static str {
        KIND
    }

    fn credentials(&self) -> &'static [&'static str] {
        &[BOT_TOKEN, SIGNING_SECRET, APP_TOKEN]
    }

    fn settings(&self) -> &'static [&'static str] {
        &[
            "allowed_users",
            "allowed_channels",
            "guests",
            "approvers",
            "ambient_channels",
            "ambient_pause_seconds",
        ]
    }

    fn check(&self, settings: &Map<String, Value>, credentials: &Credentials) -> Result<(), Invalid> {
        let settings: Settings = parse_settings(settings)?;
        if !credentials.contains_key(BOT_TOKEN) {
            return Err(Invalid::new(BOT_TOKEN, "is required"));
        }
        if !credentials.contains_key(SIGNING_SECRET) && !credentials.contains_key(APP_TOKEN) {
            return Err(Invalid::new(
                SIGNING_SECRET,
                "is required, unless `app_token` is set for Socket Mode",
            ));
        }
        for field in [BOT_TOKEN, APP_TOKEN] {
            if credentials
                .get(field)
                .is_some_and(|token| !token.expose().bytes().all(|byte| byte.is_ascii_graphic()))
            {
                return Err(Invalid::new(field, "must be ASCII with no spaces"));
            }
        }
        for (field, ids) in [
            ("allowed_users", &settings.allowed_users),
            ("allowed_channels", &settings.allowed_channels),
            ("guests", &settings.guests),
            ("approvers", &settings.approvers),
            ("ambient_channels", &settings.ambient_channels),
        ] {
            ids.iter().enumerate().try_for_each(|(index, id)| check_id(&format!("{field}[{index}]"), id))?;
        }
        let allowed = &settings.allowed_channels;
        if !allowed.is_empty() && settings.ambient_channels.iter().any(|channel| !allowed.contains(channel)) {
            return Err(Invalid::new("ambient_channels", "must all be among `allowed_channels`"));
        }
        if settings.ambient_pause_seconds == 0 {
            return Err(Invalid::new("ambient_pause_seconds", "must be 1 or more"));
        }
        Ok(())
    }

    fn verify(&self, connected: &Connected, request: &Request) -> Result<Verified, Refusal> {
        let secret = connected.credential(SIGNING_SECRET);
        check_signature(secret.ok_or(Refusal::Unproven("this connection has no signing secret"))?, request)?;
        // A button's click is a form, with its JSON in one field.
        let is_json = request.body.trim_ascii_start().starts_with(b"{");
        let form = || form_urlencoded::parse(request.body).find(|(name, _)| name == "payload");
        let json = if is_json {
            Some(request.body.clone())
        } else {
            form().map(|(_, json)| json.into_owned().into())
        };
        let json = json.ok_or_else(|| Invalid::new("body", "is neither JSON nor a form with a `payload`"));
        json.and_then(sort).map_err(Refusal::Malformed)
    }

    fn check_place(&self, to: &str) -> Result<(), Invalid> {
        check_id("to", to)
    }
}

/// Checks that a value is an id. Giving a name, in lower case or with `@` or `#`, is a common mistake that would match
/// nobody.
fn check_id(field: &str, id: &str) -> Result<(), Invalid> {
    if is_id(id) && id.starts_with(|first: char| first.is_ascii_uppercase()) {
        return Ok(());
    }
    Err(Invalid::new(field, "must be an id such as U024BE7LH or C024BE91L, not a name"))
}

fn check_signature(secret: &str, request: &Request) -> Result<(), Refusal> {
    let (Some(sent_at), Some(signature)) =
        (request.header("x-slack-request-timestamp"), request.header("x-slack-signature"))
    else {
        return Err(Refusal::Unproven("X-Slack-Signature or X-Slack-Request-Timestamp is missing"));
    };
    let tag = signature.strip_prefix("v0=").and_then(|tag| hex::decode(tag).ok()).unwrap_or_default();
    let signed = [b"v0:", sent_at.as_bytes(), b":", request.body].concat();
    hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), &signed, &tag)
        .map_err(|_| Refusal::Unproven("the signature is wrong"))?;
    let now = request.now.as_micros() / 1_000_000;
    if sent_at.parse().is_ok_and(|sent_at| now.abs_diff(sent_at) <= FRESH_SECONDS) {
        return Ok(());
    }
    Err(Refusal::Unproven("the timestamp is more than five minutes off"))
}

/// What this domain adds to an installation.
pub static DESCRIPTOR: Descriptor = Descriptor { channels: &[&Slack], ..Descriptor::new("slack") };
register!(DESCRIPTOR);
