//! Telegram: a connection's fields, and the updates that come by webhook or by polling.

mod update;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use bytes::Bytes;
use everturn_base::Invalid;
use everturn_descriptor::{
    Descriptor,
    hooks::{Connected, Credentials, Delivery, Kind, Refusal, Request, Verified, parse_settings},
    register,
};
use serde::Deserialize;
use serde_json::{Map, Value};

pub use self::update::{Chat, Click, File, Message, Original, Update, User};

pub const KIND: &str = "telegram";
pub const BOT_TOKEN: &str = "bot_token";
/// The name of the webhook's secret. If a connection has one, updates come by webhook. Otherwise they are polled.
pub const SECRET_TOKEN: &str = "secret_token";
const SECRET_TOKEN_BYTES: usize = 256;

/// The settings of a Telegram connection. Both lists hold Telegram's numeric user ids.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// Only these users may talk to the agent, because anybody can write to a Telegram bot.
    pub allowed_users: Vec<u64>,
    pub approvers: Vec<u64>,
}

pub(crate) struct Telegram;

impl Kind for Telegram {
    fn name(&self) -> &'static str {
        KIND
    }

    fn credentials(&self) -> &'static [&'static str] {
        &[BOT_TOKEN, SECRET_TOKEN]
    }

    fn settings(&self) -> &'static [&'static str] {
        &["allowed_users", "approvers"]
    }

    fn check(&self, settings: &Map<String, Value>, credentials: &Credentials) -> Result<(), Invalid> {
        parse_settings::<Settings>(settings)?;
        let token = credentials.get(BOT_TOKEN).ok_or_else(|| Invalid::new(BOT_TOKEN, "is required"))?;
        // The token becomes part of a URL's path.
        if !is_made_of(token.expose(), b":_-.") {
            return Err(Invalid::new(BOT_TOKEN, "must be as BotFather gave it, such as 123456:ABC-def"));
        }
        let is_usable = |secret: &str| secret.len() <= SECRET_TOKEN_BYTES && is_made_of(secret, b"_-");
        if credentials.get(SECRET_TOKEN).is_some_and(|secret| !is_usable(secret.expose())) {
            let reason = format!("must be {SECRET_TOKEN_BYTES} letters, digits, `_` or `-` at most");
            return Err(Invalid::new(SECRET_TOKEN, reason));
        }
        Ok(())
    }

    fn verify(&self, connected: &Connected, request: &Request) -> Result<Verified, Refusal> {
        let secret = connected.credential(SECRET_TOKEN);
        let secret = secret.ok_or(Refusal::Unproven("this connection has no secret token"))?;
        let sent = request.header("x-telegram-bot-api-secret-token").unwrap_or_default();
        verify_slices_are_equal(sent.as_bytes(), secret.as_bytes())
            .map_err(|_| Refusal::Unproven("X-Telegram-Bot-Api-Secret-Token is missing or wrong"))?;
        let delivery = sort(connected, request.body.clone()).map_err(Refusal::Malformed)?;
        Ok(delivery.map_or(Verified::Ignore, Verified::Deliver))
    }
}

/// Returns the bot's own user id, with which its token begins.
pub fn bot_id(connected: &Connected) -> Option<u64> {
    connected.credential(BOT_TOKEN)?.split_once(':')?.0.parse().ok()
}

/// Returns what to store of an update that is known to come from Telegram. A stranger's update is not stored at all,
/// because anybody could otherwise fill the journal with routers' streams. The exception is the news that a group
/// has become a supergroup, which any of its administrators may cause.
pub fn sort(connected: &Connected, content: Bytes) -> Result<Option<Delivery>, Invalid> {
    let update: Update = serde_json::from_slice(&content)
        .map_err(|error| Invalid::new("body", format!("is not one of Telegram's updates: {error}")))?;
    let settings: Settings = connected.settings()?;
    let (message, sender, may_approve) = match (&update.callback_query, update.message()) {
        (Some(click), _) => (click.message.as_ref(), Some(&click.from), &settings.approvers[..]),
        (None, message) => (message, message.and_then(|message| message.from.as_ref()), &[][..]),
    };
    let is_known = |user: &User| settings.allowed_users.contains(&user.id) || may_approve.contains(&user.id);
    let migration = update.message.as_ref().and_then(Message::migration);
    Ok(message.filter(|_| migration.is_some() || sender.is_some_and(is_known)).map(|message| Delivery {
        // A migration goes to the new chat's router, so that the messages there wait for it.
        place: migration.map_or(message.chat.id, |(_, to)| to).to_string(),
        thread: message.topic().unwrap_or_default().to_string(),
        // An update's id is unique only for one bot, and a connection can be given another.
        key: format!("{}/{}", bot_id(connected).unwrap_or_default(), update.update_id),
        alias: None,
        content,
    }))
}

fn is_made_of(token: &str, marks: &[u8]) -> bool {
    token.bytes().all(|byte| byte.is_ascii_alphanumeric() || marks.contains(&byte))
}

/// What this domain adds to an installation.
pub static DESCRIPTOR: Descriptor = Descriptor { channels: &[&Telegram], ..Descriptor::new("telegram") };
register!(DESCRIPTOR);
