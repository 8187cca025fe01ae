//! What reaches a connection from outside, on its routers' streams.
//!
//! A router's stream is never erased, so that its idempotency keys last. It therefore holds no content. The content
//! waits in a blob, which is discarded when its request is settled.

use everturn_base::{Blob, Invalid, StreamId, event, events, obligation, obligation::Settled};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const KIND: &str = "hooks";

/// Returns a router's stream, `hooks/KIND/CONNECTION/PLACE`. A place is whatever shares one router, such as a Slack
/// channel.
pub fn stream(project: &str, kind: &str, connection: &str, place: &str) -> Result<StreamId, Invalid> {
    StreamId::new(project, [KIND, kind, connection, place])
}

/// Returns the connection's name and the place from the id of a router's stream.
pub fn parts(router: &StreamId) -> Option<(&str, &str)> {
    let [connection, place] = router.rest() else { return None };
    Some((connection, place))
}

/// A vendor has sent something, and it has been verified as coming from that vendor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Received {
    /// The thread that it belongs to. The deliveries of one thread are routed in order.
    pub thread: String,
    pub content: Blob,
}
obligation!(Received = "hook/delivery" => Routed);

/// Reserves a second idempotency key for the delivery just before this event.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Alias {
    /// The delivery's first idempotency key.
    pub of: String,
}
event!(Alias = "hook/alias");

/// Asks for a new thread in the router's place.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OpenThread {
    /// The blob holds an [`Opening`].
    Held { content: Blob },
    /// The event itself holds the opening. This is for text that the journal keeps anyway, such as a schedule's.
    Stated { opening: Opening },
}
obligation!(OpenThread = "hook/thread" => Routed);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Opening {
    /// The first message of the thread's conversation.
    pub text: String,
    /// What people see at the head of the thread, in place of `text`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// The agent that answers, in place of the connection's agent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Routed {
    /// It was delivered to the conversation with this id, in the connection's channel.
    Delivered { conversation: String },
    /// It was a git push, and the repositories with these names were told of it.
    Noted { repositories: Vec<String> },
    /// `reason` is a code for operators, such as `sender_not_allowed`.
    Ignored { reason: String },
}

impl Routed {
    pub fn ignored(reason: &str) -> Self {
        Self::Ignored { reason: reason.to_owned() }
    }
}

/// Asks the vendor to send again the webhooks that it could not deliver.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Redelivery {}
obligation!(Redelivery = "hook/redelivery" => Redelivered);

impl Redelivery {
    /// The name of the place whose router handles requests for redelivery.
    pub const PLACE: &str = "redeliveries";
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Redelivered {
    /// How many deliveries were asked for.
    pub deliveries: u64,
}

events! {
    pub enum HookEvent {
        Received(Received),
        Routed(Settled<Received>),
        OpenThread(OpenThread),
        Opened(Settled<OpenThread>),
    }
}
