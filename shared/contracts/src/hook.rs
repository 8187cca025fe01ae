//! What reaches a connection from outside, on its routers' streams.
//!
//! A router's stream is never erased, so that its keys last. It therefore holds no content: that waits in
//! a blob, which is discarded when its request is settled.

use everturn_base::{Blob, Invalid, StreamId, event, events, obligation, obligation::Settled};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const KIND: &str = "hooks";

/// `hooks/KIND/CONNECTION/PLACE`. A place is whatever shares a router, such as a Slack channel.
pub fn stream(project: &str, kind: &str, connection: &str, place: &str) -> Result<StreamId, Invalid> {
    StreamId::new(project, [KIND, kind, connection, place])
}

/// The connection's name and the place, of a router's stream.
pub fn parts(router: &StreamId) -> Option<(&str, &str)> {
    let [connection, place] = router.rest() else { return None };
    Some((connection, place))
}

/// Something that a vendor sent, verified.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Received {
    /// Those of one thread are routed in order.
    pub thread: String,
    pub content: Blob,
}
obligation!(Received = "hook/delivery" => Routed);

/// Takes up a second key for the delivery before it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Alias {
    /// The first key.
    pub of: String,
}
event!(Alias = "hook/alias");

/// Asks for a new thread in the router's place.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OpenThread {
    /// The blob holds an [`Opening`].
    Held { content: Blob },
    /// For words that the journal keeps anyway, as a schedule's.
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
    /// In place of the connection's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Routed {
    /// To the conversation with this id, in the connection's channel.
    Delivered { conversation: String },
    /// A push, to the repositories of these names.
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
    /// The place whose router takes these.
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
