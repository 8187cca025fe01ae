//! What Slack sends, over HTTP and over a socket alike, and which of it is worth keeping.

use bytes::Bytes;
use everturn_base::Invalid;
use everturn_descriptor::hooks::{Delivery, Verified};
use serde::Deserialize;
use serde_json::json;

/// The subtypes of message in which somebody says something. Edits, deletions, joins and the like are ignored.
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
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Profile {
    pub real_name: Option<String>,
    pub team: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct File {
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
}

#[derive(Deserialize)]
pub struct Action {
    pub action_id: String,
    pub value: Option<String>,
    pub action_ts: Option<String>,
}

impl Message {
    /// Returns the `ts` of the first message in this message's thread, which may be this message itself.
    pub fn thread(&self) -> &str {
        self.thread_ts.as_deref().unwrap_or(&self.ts)
    }

    pub fn is_direct(&self) -> bool {
        self.channel_type.as_deref().map_or(self.channel.starts_with('D'), |kind| kind == "im")
    }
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
            let is_spoken =
                message.subtype.as_deref().is_none_or(|subtype| SPOKEN_SUBTYPES.contains(&subtype));
            let is_own = message.bot_id.is_some() && api_app_id.is_some() && message.app_id == api_app_id;
            if !is_spoken || is_own {
                return Ok(Verified::Ignore);
            }
            // One mention comes as two events with two ids, so the key is the message's own.
            let thread = message.thread().to_owned();
            (message.channel, thread, message.ts, message.client_msg_id.filter(|id| !id.is_empty()))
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
