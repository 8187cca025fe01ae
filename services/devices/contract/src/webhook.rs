//! Outgoing webhooks: one stream each, which holds its revisions and how far it has got.

use everturn_base::{Definition, Timestamp, event, events, obligation::Fault, system::DefinitionDeleted};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub const KIND: &str = "webhooks";

/// One revision of a webhook.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Webhook {
    pub url: String,
    pub selection: Selection,
    /// The id under which the webhook's sealed secrets are stored.
    pub seal: String,
    /// The end of the journal when it was declared. A new webhook begins there.
    pub start: Position,
}
event!(Webhook = "webhook/revised");

impl Definition for Webhook {
    const KIND: &'static str = KIND;
}

/// The events that a webhook gets. Each pattern is either exact, or a prefix followed by `*`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, ToSchema)]
#[schema(as = WebhookSelection)]
pub struct Selection {
    /// A pattern for paths.
    pub stream: String,
    /// Patterns for event types.
    pub types: Vec<String>,
}

impl Selection {
    pub fn has_stream(&self, path: &str) -> bool {
        matches(&self.stream, path)
    }

    pub fn has_type(&self, event_type: &str) -> bool {
        self.types.iter().any(|pattern| matches(pattern, event_type))
    }
}

fn matches(pattern: &str, text: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == text, |beginning| text.starts_with(beginning))
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Position {
    /// The era in which the cursors were taken. A restore renumbers the commits, so in a later era only the cursors'
    /// times are valid.
    pub era: u64,
    /// One cursor for each shard, in the order of the shards.
    pub cursors: Vec<Cursor>,
    /// What had been handled before each restore that moved streams to other shards.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former: Vec<FormerPosition>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FormerPosition {
    pub era: u64,
    /// For each shard of that era, the time before which its events had been handled.
    pub not_before: Vec<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cursor {
    /// The broker's sequence number of the last commit that has been handled, wholly or in part.
    pub sequence: u64,
    /// The offset of the last handled event, if its commit has been handled only in part.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offset: Option<u64>,
    /// The latest time of any event that has been handled.
    pub time: Timestamp,
    /// This is set after a restore. Events older than this time have been handled, whatever their new position.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_before: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Advanced {
    /// The offset of the revision, stall or resumption that this run of deliveries followed.
    pub run: u64,
    pub position: Position,
    /// How many events were delivered since the last such record.
    pub delivered: u64,
}
event!(Advanced = "webhook/advanced");

/// An event could not be delivered. Nothing is sent until the next try.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Stalled {
    pub progress: Advanced,
    pub obstacle: Obstacle,
    /// When the next attempt is made. If it is absent, the webhook is parked.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_at: Option<Timestamp>,
}
event!(Stalled = "webhook/stalled");

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Obstacle {
    /// The event's stream and offset.
    pub path: String,
    pub offset: u64,
    pub error: Fault,
    pub shard: usize,
    /// The position of that shard's cursor if the event is skipped.
    pub past: Cursor,
}

/// A person has asked for the stalled webhook to be tried again now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Resumed {
    /// The event at which the webhook stalled is skipped.
    pub skip: bool,
}
event!(Resumed = "webhook/resumed");

events! {
    pub enum WebhookEvent {
        Revised(Webhook),
        Deleted(DefinitionDeleted),
        Advanced(Advanced),
        Stalled(Stalled),
        Resumed(Resumed),
    }
}
