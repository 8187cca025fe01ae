//! Email: a connection's fields, and raw mail as a delivery.

pub mod limits;
mod settings;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use bytes::Bytes;
use everturn_base::Invalid;
use everturn_descriptor::{
    Descriptor,
    hooks::{Connected, Credentials, Delivery, Kind, Refusal, Request, Verified, parse_settings},
    register,
};
use mail_parser::MessageParser;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

pub use self::settings::{Security, Server, Settings, is_address};

pub const KIND: &str = "email";
pub const PASSWORD: &str = "password";
/// This credential replaces the password for SMTP, when the relay has an account of its own.
pub const SMTP_PASSWORD: &str = "smtp_password";
/// The place name of a connection's only router. It takes mail in order, because a mail's thread can depend on any
/// earlier mail.
pub const PLACE: &str = "inbox";
const WEBHOOK_SECRET: &str = "webhook_secret";
const SHORTEST_SECRET: usize = 16;

pub(crate) struct Email;

impl Kind for Email {
    fn name(&self) -> &'static str {
        KIND
    }

    fn credentials(&self) -> &'static [&'static str] {
        &[PASSWORD, SMTP_PASSWORD, WEBHOOK_SECRET]
    }

    fn settings(&self) -> &'static [&'static str] {
        &[
            "address",
            "name",
            "smtp_url",
            "imap_url",
            "username",
            "smtp_username",
            "ca_certificate",
            "authserv_id",
            "allowed_senders",
            "reply_tokens",
            "replies_per_hour",
        ]
    }

    fn addresses(&self) -> &'static [&'static str] {
        &["smtp_url", "imap_url"]
    }

    fn check(&self, settings: &Map<String, Value>, credentials: &Credentials) -> Result<(), Invalid> {
        let settings: Settings = parse_settings(settings)?;
        settings.check()?;
        if let Some((field, _)) =
            credentials.iter().find(|(_, value)| value.expose().contains(char::is_control))
        {
            return Err(Invalid::new(field.as_str(), "must not hold control characters"));
        }
        if settings.imap_url.is_some() && !credentials.contains_key(PASSWORD) {
            return Err(Invalid::new(PASSWORD, "is required with `imap_url`"));
        }
        match credentials.get(WEBHOOK_SECRET) {
            None if settings.imap_url.is_none() => {
                Err(Invalid::new("imap_url", "is required, unless `webhook_secret` is set"))
            }
            Some(secret) if secret.expose().len() < SHORTEST_SECRET => {
                Err(Invalid::new(WEBHOOK_SECRET, format!("must be {SHORTEST_SECRET} bytes or longer")))
            }
            _ => Ok(()),
        }
    }

    fn verify(&self, connected: &Connected, request: &Request) -> Result<Verified, Refusal> {
        let secret = connected
            .credential(WEBHOOK_SECRET)
            .ok_or(Refusal::Unproven("this connection takes no webhooks"))?;
        let given = request.header("Authorization").and_then(|value| value.strip_prefix("Bearer "));
        verify_slices_are_equal(&Sha256::digest(given.unwrap_or_default()), &Sha256::digest(secret))
            .map_err(|_| Refusal::Unproven("the bearer token is not this connection's `webhook_secret`"))?;
        if MessageParser::new().parse_headers(&request.body[..]).is_none_or(|mail| mail.from().is_none()) {
            return Err(Refusal::Malformed(Invalid::new("body", "must be a raw mail with a From header")));
        }
        Ok(Verified::Deliver(delivery(request.body.clone())))
    }

    fn largest_body(&self) -> usize {
        limits::MAIL_BYTES
    }
}

/// Turns a raw mail into a delivery. Two copies of one mail differ in what servers added on the way, and two mails may
/// share a Message-ID. So the key is a digest of what the sender wrote, or of the whole mail if it has no Message-ID.
pub fn delivery(raw: Bytes) -> Delivery {
    let mut key = Sha256::new();
    match MessageParser::new().parse_headers(&raw[..]).filter(|mail| mail.message_id().is_some()) {
        Some(mail) => {
            for name in ["Message-ID", "From", "Date", "Subject"] {
                key.update(mail.header_raw(name).unwrap_or_default().trim());
                key.update([0]);
            }
            let end = mail.headers().last().map_or(0, |header| header.offset_end as usize);
            // Mail that comes through a pipe has different line endings from mail that comes through IMAP.
            let body = raw.get(end..).unwrap_or_default().trim_ascii();
            body.split(|byte| *byte == b'\r').for_each(|piece| key.update(piece));
        }
        None => key.update(&raw),
    }
    let key = hex::encode(key.finalize());
    Delivery { place: PLACE.to_owned(), thread: PLACE.to_owned(), key, alias: None, content: raw }
}

/// What this domain adds to an installation.
pub static DESCRIPTOR: Descriptor =
    Descriptor { channels: &[&Email], bookkeeping: &["email/"], ..Descriptor::new("email") };
register!(DESCRIPTOR);
