//! The part of the channel that runs in the gateway: a connection's fields, and the check of a webhook.

use aws_lc_rs::hmac;
use everturn_descriptor::hooks::{
    Connected, Credentials, Delivery, Kind, Refusal, Request, Verified, parse_settings,
};
use everturn_sdk::{Invalid, check_id};
use serde::Deserialize;
use serde_json::{Map, Value};

pub const API_KEY: &str = "api_key";
const WEBHOOK_SECRET: &str = "webhook_secret";

#[derive(Deserialize)]
struct Settings {
    /// Anybody can text a number, so only these senders reach the agent.
    allowed_numbers: Vec<String>,
}

/// The body of the vendor's webhook.
#[derive(Deserialize)]
pub struct Text {
    pub id: String,
    /// The vendor's id for the exchange with one sender.
    pub chat: String,
    pub from: String,
    pub text: String,
}

impl Text {
    pub fn parse(body: &[u8]) -> Result<Self, Invalid> {
        let text: Self =
            serde_json::from_slice(body).map_err(|error| Invalid::new("body", error.to_string()))?;
        check_id("id", &text.id)?;
        check_id("chat", &text.chat)?;
        Ok(text)
    }
}

pub struct Sms;

impl Kind for Sms {
    fn name(&self) -> &'static str {
        crate::SMS
    }

    fn credentials(&self) -> &'static [&'static str] {
        &[API_KEY, WEBHOOK_SECRET]
    }

    fn settings(&self) -> &'static [&'static str] {
        &["allowed_numbers"]
    }

    fn check(&self, settings: &Map<String, Value>, credentials: &Credentials) -> Result<(), Invalid> {
        parse_settings::<Settings>(settings)?;
        match self.credentials().iter().find(|field| !credentials.contains_key(**field)) {
            Some(missing) => Err(Invalid::new(*missing, "is required")),
            None => Ok(()),
        }
    }

    fn verify(&self, connected: &Connected, request: &Request) -> Result<Verified, Refusal> {
        let secret = connected.credential(WEBHOOK_SECRET).ok_or(Refusal::Unproven("there is no secret"))?;
        let signature = request.header("x-signature").and_then(|text| hex::decode(text).ok());
        let key = hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes());
        hmac::verify(&key, request.body, &signature.unwrap_or_default())
            .map_err(|_| Refusal::Unproven("X-Signature is missing or wrong"))?;

        let text = Text::parse(request.body).map_err(Refusal::Malformed)?;
        let settings: Settings = connected.settings().map_err(Refusal::Malformed)?;
        if !settings.allowed_numbers.contains(&text.from) {
            return Ok(Verified::Ignore);
        }
        // A place and a thread are kept for ever, so they hold the chat's id and not a person's number.
        let (place, thread) = (text.chat.clone(), text.chat);
        Ok(Verified::Deliver(Delivery {
            place,
            thread,
            key: text.id,
            alias: None,
            content: request.body.clone(),
        }))
    }
}
