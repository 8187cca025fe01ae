//! A responder reads and writes these events on a conversation.

use std::time::Duration;

use everturn_contracts::conversation::ConversationEvent;
use everturn_sdk::{Backoff, Recovery, Settled, Terms, event, events, obligation};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::thread::ThreadEvent;

/// A post sends one message to the vendor. [`Outbox::next`](super::Outbox::next) gives its content.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Post {
    /// The event at this offset caused the post.
    pub cause: u64,
    /// The message is worth sending for this much longer.
    pub life_seconds: u64,
}
obligation!(Post = "channel/post" => Posted);

impl Post {
    /// Returns the post's terms. Pass `ReadBack` if the vendor can be asked for earlier messages, and
    /// otherwise `Repeat`, because a rare duplicate is better than no reply.
    pub fn terms(&self, recovery: Recovery) -> Terms {
        // The pauses grow long, because every attempt shows up as a message if the vendor only loses its
        // responses.
        let backoff = Backoff { longest: Duration::from_secs(5 * 60), ..Terms::default().backoff };
        Terms { expires_in: Duration::from_secs(self.life_seconds), recovery, backoff, ..Terms::default() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Posted {
    /// This is the vendor's id for the message, or `None` if there was nothing to send.
    pub reference: Option<String>,
    /// The text has another part to send.
    pub has_more: bool,
}

/// The posts that were caused up to this offset are too old to send.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PostsLapsed {
    pub through: u64,
}
event!(PostsLapsed = "channel/posts-lapsed");

/// A notice is the channel's own message to the person. The model never sees it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Notice {
    pub text: String,
}
event!(Notice = "channel/notice");

/// A reply is taking long enough to be shown as a draft, which begins with this text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DraftStarted {
    pub turn: u64,
    pub text: String,
}
event!(DraftStarted = "channel/writing");

events! {
    pub enum OutboxEvent {
        Conversation(ConversationEvent),
        Thread(ThreadEvent),
        Notice(Notice),
        DraftStarted(DraftStarted),
        Post(Post),
        Posted(Settled<Post>),
        PostsLapsed(PostsLapsed),
    }
}
