//! As much of Telegram's updates as Everturn needs in order to route them.

use serde::{Deserialize, de::IgnoredAny};

#[derive(Deserialize)]
pub struct Update {
    pub update_id: i64,
    pub message: Option<Message>,
    pub edited_message: Option<Message>,
    pub callback_query: Option<Click>,
}

impl Update {
    /// Returns the message that is new, or was edited.
    pub fn message(&self) -> Option<&Message> {
        self.message.as_ref().or(self.edited_message.as_ref())
    }
}

#[derive(Deserialize)]
pub struct Message {
    pub message_id: i64,
    pub chat: Chat,
    pub from: Option<User>,
    message_thread_id: Option<i64>,
    #[serde(default)]
    is_topic_message: bool,
    pub reply_to_message: Option<Original>,
    pub forward_origin: Option<IgnoredAny>,
    #[serde(alias = "caption")]
    pub text: Option<String>,
    /// The messages of one album share this id.
    pub media_group_id: Option<String>,
    migrate_from_chat_id: Option<i64>,
    migrate_to_chat_id: Option<i64>,
}

impl Message {
    /// Returns the message's topic. Outside topics, a chain of replies also has a thread id, but nothing can be sent to
    /// it.
    pub fn topic(&self) -> Option<i64> {
        self.message_thread_id.filter(|_| self.is_topic_message)
    }

    /// Returns the old and the new id of a group, if this message says that it has become a supergroup. Telegram
    /// says so once in each of the two chats.
    pub fn migration(&self) -> Option<(i64, i64)> {
        let left = self.migrate_to_chat_id.map(|to| (self.chat.id, to));
        left.or(self.migrate_from_chat_id.map(|from| (from, self.chat.id)))
    }
}

/// The message that another replies to.
#[derive(Deserialize)]
pub struct Original {
    pub from: Option<User>,
}

#[derive(Deserialize)]
pub struct Chat {
    pub id: i64,
}

impl Chat {
    /// Returns whether the chat is private. A private chat has its person's id, and a group's id is negative.
    pub fn is_private(&self) -> bool {
        self.id > 0
    }
}

#[derive(Clone, Deserialize)]
pub struct User {
    pub id: u64,
    #[serde(default)]
    pub is_bot: bool,
    #[serde(default)]
    pub first_name: String,
}

#[derive(Deserialize)]
pub struct File {
    pub file_id: String,
    pub file_name: Option<String>,
    pub mime_type: Option<String>,
    pub file_size: Option<usize>,
}

/// A press of a button.
#[derive(Deserialize)]
pub struct Click {
    pub id: String,
    pub from: User,
    pub message: Option<Message>,
    pub data: Option<String>,
}
