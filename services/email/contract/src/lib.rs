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
pub const OAUTH_CLIENT_SECRET: &str = "oauth_client_secret";
/// Without this credential, an OAuth client logs in with its own secret alone.
pub const OAUTH_REFRESH_TOKEN: &str = "oauth_refresh_token";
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
        &[PASSWORD, SMTP_PASSWORD, OAUTH_CLIENT_SECRET, OAUTH_REFRESH_TOKEN, WEBHOOK_SECRET]
    }

    fn settings(&self) -> &'static [&'static str] {
        &[
            "address",
            "name",
            "smtp_url",
            "imap_url",
            "username",
            "smtp_username",
            "oauth_token_url",
            "oauth_client_id",
            "oauth_scope",
            "ca_certificate",
            "authserv_id",
            "allowed_senders",
            "group",
            "reply_tokens",
            "replies_per_hour",
        ]
    }

    fn addresses(&self) -> &'static [&'static str] {
        &["smtp_url", "imap_url", "oauth_token_url"]
    }

    fn check(&self, settings: &Map<String, Value>, credentials: &Credentials) -> Result<(), Invalid> {
        let settings: Settings = parse_settings(settings)?;
        settings.check()?;
        if let Some((field, _)) =
            credentials.iter().find(|(_, value)| value.expose().contains(char::is_control))
        {
            return Err(Invalid::new(field.as_str(), "must not hold control characters"));
        }
        check_login(&settings, credentials)?;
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

fn check_login(settings: &Settings, credentials: &Credentials) -> Result<(), Invalid> {
    let has = |field: &str| credentials.contains_key(field);
    let has_grant = has(OAUTH_CLIENT_SECRET) || has(OAUTH_REFRESH_TOKEN);
    let (field, reason) = match (&settings.oauth_token_url, &settings.oauth_client_id) {
        (Some(_), None) => ("oauth_client_id", "is required with `oauth_token_url`"),
        (Some(_), _) if !has_grant => {
            (OAUTH_CLIENT_SECRET, "is required with `oauth_token_url`, unless `oauth_refresh_token` is set")
        }
        (Some(_), _) if has(PASSWORD) => {
            (PASSWORD, "cannot go with `oauth_token_url`; a relay's own password is `smtp_password`")
        }
        (None, id) if has_grant || id.is_some() || settings.oauth_scope.is_some() => {
            ("oauth_token_url", "is required with the other fields of OAuth")
        }
        (None, _) if settings.imap_url.is_some() && !has(PASSWORD) => {
            (PASSWORD, "is required with `imap_url`, unless `oauth_token_url` is set")
        }
        _ => return Ok(()),
    };
    Err(Invalid::new(field, reason))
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
