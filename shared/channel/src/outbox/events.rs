//! What a facet reads and writes on a conversation.

use std::time::Duration;

use everturn_contracts::conversation::ConversationEvent;
use everturn_processor::{Backoff, Recovery, Settled, Terms, event, events, obligation};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::thread::ThreadEvent;

/// One message to the vendor. What it says is [`Outbox::next`](super::Outbox::next).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Post {
    /// The offset of the event that called for it.
    pub cause: u64,
    /// What is left of the time in which that is worth saying.
    pub life_seconds: u64,
}
obligation!(Post = "channel/post" => Posted);

impl Post {
    /// `recovery` is `ReadBack` where the vendor can be asked, and else `Repeat`: silence is worse than a rare repeat.
    pub fn terms(&self, recovery: Recovery) -> Terms {
        // The pauses grow long, since a vendor that only loses its answers shows every attempt.
        let backoff = Backoff { longest: Duration::from_secs(5 * 60), ..Terms::default().backoff };
        Terms { expires_in: Duration::from_secs(self.life_seconds), recovery, backoff, ..Terms::default() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Posted {
    /// The vendor's id for the message, or none if there was nothing to send.
    pub reference: Option<String>,
    /// The text has a further part.
    pub has_more: bool,
}

/// What was called for up to this offset is too old to say.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Lapsed {
    pub through: u64,
}
event!(Lapsed = "channel/posts-lapsed");

/// The channel's own words to the person, which the model never sees.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Notice {
    pub text: String,
}
event!(Notice = "channel/notice");

/// A reply takes long enough to be shown as a draft, beginning with this text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Writing {
    pub turn: u64,
    pub text: String,
}
event!(Writing = "channel/writing");

events! {
    pub enum OutboxEvent {
        Conversation(ConversationEvent),
        Thread(ThreadEvent),
        Notice(Notice),
        Writing(Writing),
        Post(Post),
        Posted(Settled<Post>),
        Lapsed(Lapsed),
    }
}
