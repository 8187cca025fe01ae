//! What Slack sends, over HTTP and over a socket alike, and which of it is worth keeping.

use std::time::Duration;

use bytes::Bytes;
use everturn_base::{Invalid, Timestamp};
use everturn_descriptor::hooks::{Delivery, Verified};
use serde::Deserialize;
use serde_json::{Value, json};

/// The subtypes of message in which somebody says something. Deletions, joins and the like are ignored.
const SPOKEN_SUBTYPES: [&str; 4] = ["file_share", "thread_broadcast", "bot_message", "me_message"];

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Payload {
    UrlVerification {
        challenge: String,
    },
    EventCallback {
        api_app_id: Option<String>,
        /// The workspace in which it happened.
        team_id: Option<String>,
        #[serde(default)]
        is_ext_shared_channel: bool,
        #[serde(default)]
        authorizations: Vec<Authorization>,
        event: Box<Event>,
    },
    BlockActions(Box<Click>),
    #[serde(other)]
    Other,
}

/// An installation of the app that may see an event.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Authorization {
    pub user_id: Option<String>,
    pub team_id: Option<String>,
    pub is_bot: bool,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Event {
    Message(Message),
    AppMention(Message),
    #[serde(other)]
    Other,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Message {
    pub subtype: Option<String>,
    pub channel: String,
    pub channel_type: Option<String>,
    pub ts: String,
    pub thread_ts: Option<String>,
    pub parent_user_id: Option<String>,
    pub client_msg_id: Option<String>,
    pub user: Option<String>,
    pub bot_id: Option<String>,
    pub app_id: Option<String>,
    /// The sender's workspace. In a shared channel, `user_team` holds it.
    pub team: Option<String>,
    pub user_team: Option<String>,
    pub user_profile: Option<Profile>,
    pub text: Option<String>,
    pub files: Vec<File>,
    pub blocks: Value,
    pub attachments: Value,
    /// The name under which a bot wrote. Otherwise `bot_profile` has it.
    pub username: Option<String>,
    pub bot_profile: Value,
    /// What the sender of a direct message has open beside it.
    pub app_context: Value,
    pub edited: Option<Edit>,
    /// An event of the subtype `message_changed` holds the message as it is now, and as it was.
    pub message: Option<Box<Message>>,
    pub previous_message: Option<Box<Message>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Edit {
    ts: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Profile {
    pub real_name: Option<String>,
    pub team: Option<String>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct File {
    pub id: Option<String>,
    pub size: Option<u64>,
    pub name: Option<String>,
    pub mimetype: Option<String>,
    pub url_private_download: Option<String>,
    pub url_private: Option<String>,
    /// The file is hosted outside Slack, at an address that a person gave.
    pub is_external: bool,
    pub user_team: Option<String>,
}

#[derive(Deserialize)]
pub struct Click {
    pub user: Named,
    pub channel: Option<Named>,
    pub message: Option<Message>,
    pub actions: Vec<Action>,
}

#[derive(Deserialize)]
pub struct Named {
    pub id: String,
    pub team_id: Option<String>,
}

#[derive(Deserialize)]
pub struct Action {
    pub action_id: String,
    pub value: Option<String>,
    pub action_ts: Option<String>,
}

impl File {
    pub fn url(&self) -> Option<&str> {
        self.url_private_download.as_deref().or(self.url_private.as_deref())
    }
}

impl Message {
    /// Returns the message that an event is about, unless nobody says anything new in it. An edit counts only if it
    /// adds a mention, which may be of the bot.
    pub fn into_spoken(mut self) -> Option<Self> {
        if self.subtype.as_deref() == Some("message_changed") {
            let mut changed = *self.message?;
            let before = self.previous_message.unwrap_or_default();
            if changed.ts.is_empty()
                || changed.mentioned().all(|user| before.mentioned().any(|it| it == user))
            {
                return None;
            }
            (changed.channel, changed.channel_type) = (self.channel, self.channel_type);
            changed.edited.get_or_insert_default();
            self = changed;
        }
        self.is_spoken().then_some(self)
    }

    pub fn is_spoken(&self) -> bool {
        self.subtype.as_deref().is_none_or(|subtype| SPOKEN_SUBTYPES.contains(&subtype))
    }

    /// Returns the sender's ids. A bot may have a user's id as well as its own.
    pub fn senders(&self) -> impl Iterator<Item = &str> {
        self.user.iter().chain(&self.bot_id).map(String::as_str)
    }

    pub fn sent_at(&self) -> Option<Timestamp> {
        time_of(&self.ts)
    }

    fn mentioned(&self) -> impl Iterator<Item = &str> {
        self.text
            .as_deref()
            .unwrap_or_default()
            .split("<@")
            .skip(1)
            .filter_map(|rest| rest.split(['>', '|']).next())
    }

    /// Returns the `ts` of the first message in this message's thread, which may be this message itself.
    pub fn thread(&self) -> &str {
        self.thread_ts.as_deref().unwrap_or(&self.ts)
    }

    pub fn is_direct(&self) -> bool {
        self.channel_type.as_deref().map_or(self.channel.starts_with('D'), |kind| kind == "im")
    }
}

/// Returns the time that a message's `ts` stands for.
pub fn time_of(ts: &str) -> Option<Timestamp> {
    let (seconds, micros) = ts.split_once('.').unwrap_or((ts, "0"));
    let (seconds, micros): (u32, u32) = (seconds.parse().ok()?, micros.parse().ok()?);
    Some(Timestamp::default() + Duration::from_secs(seconds.into()) + Duration::from_micros(micros.into()))
}

/// Returns whether a text can be the id of a user, a channel or a message.
pub fn is_id(text: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    (1..=48).contains(&text.len()) && text.bytes().all(is_plain)
}

/// Decides whether to store, answer or ignore a payload that is known to come from Slack.
pub fn sort(content: Bytes) -> Result<Verified, Invalid> {
    let payload = serde_json::from_slice(&content)
        .map_err(|error| Invalid::new("body", format!("is not one of Slack's payloads: {error}")))?;
    let (place, thread, key, alias) = match payload {
        Payload::UrlVerification { challenge } => {
            return Ok(Verified::Answer(json!({"challenge": challenge})));
        }
        Payload::EventCallback { api_app_id, event, .. } => {
            let (Event::Message(message) | Event::AppMention(message)) = *event else {
                return Ok(Verified::Ignore);
            };
            let is_own =
                |it: &Message| it.bot_id.is_some() && api_app_id.is_some() && it.app_id == api_app_id;
            let Some(message) = message.into_spoken().filter(|message| !is_own(message)) else {
                return Ok(Verified::Ignore);
            };
            // One mention comes as two events with two ids, so the key is the message's own, or its edit's.
            let thread = message.thread().to_owned();
            match message.edited {
                Some(edit) => (message.channel, thread, format!("{} edited {}", message.ts, edit.ts), None),
                None => {
                    (message.channel, thread, message.ts, message.client_msg_id.filter(|id| !id.is_empty()))
                }
            }
        }
        Payload::BlockActions(click) => {
            let Click { user, channel: Some(channel), message: Some(message), actions } = *click else {
                return Ok(Verified::Ignore);
            };
            let Some(Action { action_id, value, action_ts }) = actions.first() else {
                return Ok(Verified::Ignore);
            };
            let key = json!([user.id, message.ts, action_id, value, action_ts]).to_string();
            (channel.id, message.thread().to_owned(), key, None)
        }
        Payload::Other => return Ok(Verified::Ignore),
    };
    if !is_id(&place) || !is_id(&thread) || key.is_empty() {
        return Err(Invalid::new("body", "has no usable `channel` and `ts`"));
    }
    Ok(Verified::Deliver(Delivery { place, thread, key, alias, content }))
}
