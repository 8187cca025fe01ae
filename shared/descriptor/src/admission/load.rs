//! Adds up what a conversation's messages hold. It is a fold of the conversation, so every process finds the same
//! sums, and a new token does not reset them.

use std::collections::VecDeque;

use everturn_base::{
    Author, Event, EventSet, Payload, Recorded, Reducer, Skip, StoredEvent, declared::EventType,
};
use everturn_contracts::{
    client::Earlier,
    conversation::{Message, Policy},
    upload::FileUploaded,
};
use serde::{Deserialize, Serialize};

use super::{limiter::Window, limits::MESSAGE_OVERHEAD_BYTES};
use crate::api::store::gateway;

/// The keys of a backend's messages through the AI SDK begin with this.
pub const AI_SDK_BACKEND_KEY: &str = "ai-sdk/backend/";
/// The key of a retry is this, followed by the failed turn's id.
pub const RETRY_KEY: &str = "retry#";
/// The most uploads that are remembered until a message uses them. An older one then counts a second time.
const UNUSED_UPLOADS: usize = 64;

/// What the limits need to know of one message. An upload counts as a message too.
pub struct Sent {
    bytes: u64,
    /// The digest and the size of each file that `bytes` includes.
    files: Vec<(String, u64)>,
    is_upload: bool,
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
            files: Vec::new(),
            is_upload: false,
            is_queued: is_queued(message),
            tenant: message.principal.as_ref().and_then(|principal| principal.tenant.clone()),
            is_from_chat: false,
        }
    }

    /// Returns `None` if the event is neither a message nor an upload.
    pub fn of(event_type: &str, payload: &Payload, author: &Author, key: Option<&str>) -> Option<Self> {
        if event_type == FileUploaded::TYPE {
            return Some(Self::of_upload(payload.decode().ok()?));
        }
        let message: Message = Self::contains(event_type).then(|| payload.decode().ok())??;
        let (is_gateways, key) = (*author == gateway(), key.unwrap_or_default());
        let earlier = message.client.iter().flat_map(|client| &client.earlier);
        let earlier = earlier
            .filter_map(|said| if let Earlier::User { files, .. } = said { Some(files) } else { None });
        // A retry refers to files that are stored already.
        let is_retry = is_gateways && key.starts_with(RETRY_KEY);
        let files = earlier.chain([&message.files]).flatten().filter(|_| !is_retry);
        let files = Vec::from_iter(files.map(|file| (file.blob.digest.clone(), file.blob.bytes)));
        let file_bytes = files.iter().fold(0, |sum: u64, (_, bytes)| sum.saturating_add(*bytes));
        Some(Self {
            bytes: file_bytes.saturating_add(payload.json().len() as u64 + MESSAGE_OVERHEAD_BYTES),
            files,
            is_upload: false,
            is_queued: is_queued(&message),
            // A backend's own messages have the author `Client`, unless they come in another client's format.
            is_from_chat: is_gateways && message.client.is_none() && !key.starts_with(AI_SDK_BACKEND_KEY),
            tenant: message.principal.and_then(|principal| principal.tenant),
        })
    }

    fn of_upload(FileUploaded { file, is_from_chat }: FileUploaded) -> Self {
        Self {
            bytes: file.blob.bytes.saturating_add(MESSAGE_OVERHEAD_BYTES),
            files: vec![(file.blob.digest, file.blob.bytes)],
            is_upload: true,
            is_queued: false,
            tenant: None,
            is_from_chat,
        }
    }
}

fn is_queued(message: &Message) -> bool {
    matches!(message.policy, Policy::Queue | Policy::Steer | Policy::Interrupt)
}

// A reducer of `Message` would see neither an event's author nor its size.
impl EventSet for Sent {
    fn types() -> Vec<EventType> {
        Message::types().into_iter().chain(FileUploaded::types()).collect()
    }

    fn contains(event_type: &str) -> bool {
        event_type == Message::TYPE || event_type == FileUploaded::TYPE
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
    /// The digests of the latest uploads that no message has used.
    unused_uploads: VecDeque<String>,
}

impl Load {
    /// Returns the bytes that a message would add. Its uploads have been counted already.
    pub fn added_by(&self, sent: &Sent) -> u64 {
        let counted =
            sent.files.iter().filter(|(digest, _)| !sent.is_upload && self.unused_uploads.contains(digest));
        counted.fold(sent.bytes, |left, (_, bytes)| left.saturating_sub(*bytes))
    }
}

impl Reducer for Load {
    const VERSION: u32 = 2;

    type Consumes = Sent;

    fn reduce(&mut self, recorded: &Recorded<Sent>) -> Result<(), Skip> {
        let (sent, bytes) = (&recorded.event, self.added_by(&recorded.event));
        self.unused_uploads.retain(|unused| sent.files.iter().all(|(digest, _)| digest != unused));
        if sent.is_upload {
            self.unused_uploads.extend(sent.files.iter().map(|(digest, _)| digest.clone()));
        }
        if self.unused_uploads.len() > UNUSED_UPLOADS {
            self.unused_uploads.pop_front();
        }
        self.messages += 1;
        self.bytes = self.bytes.saturating_add(bytes);
        if sent.is_from_chat {
            self.chat_bytes = self.chat_bytes.saturating_add(bytes);
            self.chat_window.add(recorded.time, 1);
        }
        Ok(())
    }
}
