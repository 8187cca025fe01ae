//! Adds up what a conversation's messages hold. It is a fold of the conversation, so every process finds the same
//! sums, and a new token does not reset them.

use everturn_base::{
    Author, Event, EventSet, Payload, Recorded, Reducer, Skip, StoredEvent, declared::EventType,
};
use everturn_contracts::{
    client::Earlier,
    conversation::{Message, Policy},
};
use serde::{Deserialize, Serialize};

use super::{limiter::Window, limits::MESSAGE_OVERHEAD_BYTES};
use crate::api::store::gateway;

/// The keys of a backend's messages through the AI SDK begin with this.
pub const AI_SDK_BACKEND_KEY: &str = "ai-sdk/backend/";
/// The key of a retry is this, followed by the failed turn's id.
pub const RETRY_KEY: &str = "retry#";

/// What the limits need to know of one message.
pub struct Sent {
    pub(super) bytes: u64,
    pub(super) is_queued: bool,
    pub tenant: Option<String>,
    /// Whether it counts against the conversation's chat tokens. Every retry does, because a retry is stored in the
    /// same way whoever asks for it.
    is_from_chat: bool,
}

impl Sent {
    /// Describes a message that a worker is about to append, with files of this size that are not stored yet.
    pub fn planned(message: &Message, file_bytes: usize) -> Self {
        Self {
            bytes: (message.text.len() + file_bytes) as u64 + MESSAGE_OVERHEAD_BYTES,
            is_queued: is_queued(message),
            tenant: message.principal.as_ref().and_then(|principal| principal.tenant.clone()),
            is_from_chat: false,
        }
    }

    /// Returns `None` if the event is not a message.
    pub fn of(event_type: &str, payload: &Payload, author: &Author, key: Option<&str>) -> Option<Self> {
        let message: Message = Self::contains(event_type).then(|| payload.decode().ok())??;
        let (is_gateways, key) = (*author == gateway(), key.unwrap_or_default());
        let earlier = message.client.iter().flat_map(|client| &client.earlier);
        let earlier = earlier
            .filter_map(|said| if let Earlier::User { files, .. } = said { Some(files) } else { None });
        // A retry refers to files that are stored already.
        let is_retry = is_gateways && key.starts_with(RETRY_KEY);
        let files = earlier.chain([&message.files]).flatten().filter(|_| !is_retry);
        let file_bytes = files.fold(0, |sum: u64, file| sum.saturating_add(file.blob.bytes));
        Some(Self {
            bytes: file_bytes.saturating_add(payload.json().len() as u64 + MESSAGE_OVERHEAD_BYTES),
            is_queued: is_queued(&message),
            // A backend's own messages have the author `Client`, unless they come in another client's format.
            is_from_chat: is_gateways && message.client.is_none() && !key.starts_with(AI_SDK_BACKEND_KEY),
            tenant: message.principal.and_then(|principal| principal.tenant),
        })
    }
}

fn is_queued(message: &Message) -> bool {
    matches!(message.policy, Policy::Queue | Policy::Interrupt)
}

// A reducer of `Message` would see neither an event's author nor its size.
impl EventSet for Sent {
    fn types() -> Vec<EventType> {
        Message::types()
    }

    fn contains(event_type: &str) -> bool {
        event_type == Message::TYPE
    }

    fn decode(event: &StoredEvent) -> Option<Result<Self, Skip>> {
        Self::of(&event.event_type, &event.payload, &event.author, event.key.as_deref()).map(Ok)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Load {
    pub messages: u64,
    pub bytes: u64,
    /// The part of `bytes` that chat tokens have sent.
    pub chat_bytes: u64,
    /// The chat tokens' latest messages.
    pub chat_window: Window,
}

impl Reducer for Load {
    type Consumes = Sent;

    fn reduce(&mut self, recorded: &Recorded<Sent>) -> Result<(), Skip> {
        self.messages += 1;
        self.bytes = self.bytes.saturating_add(recorded.event.bytes);
        if recorded.event.is_from_chat {
            self.chat_bytes = self.chat_bytes.saturating_add(recorded.event.bytes);
            self.chat_window.add(recorded.time, 1);
        }
        Ok(())
    }
}
