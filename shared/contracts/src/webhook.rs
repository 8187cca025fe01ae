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
    /// Names its sealed secrets.
    pub seal: String,
    /// The end of the journal when it was declared. A new webhook begins there.
    pub start: Position,
}
event!(Webhook = "webhook/revised");

impl Definition for Webhook {
    const KIND: &'static str = KIND;
}

/// Each pattern is exact, or ends in `*` for all that begin with the rest.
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
    /// A restore numbers the commits anew, so in a later era only the cursors' times hold.
    pub era: u64,
    /// By shard.
    pub cursors: Vec<Cursor>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Cursor {
    /// Of the last commit that is done, or partly done.
    pub sequence: u64,
    /// The last event that is done, in a commit that is partly done.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offset: Option<u64>,
    /// The latest time of an event that is done.
    pub time: Timestamp,
    /// Set by a restore: older events are done, wherever they now are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_before: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Advanced {
    /// The offset of the revision, stall or resumption that this run of deliveries followed.
    pub run: u64,
    pub position: Position,
    /// Events that were delivered since the last record.
    pub delivered: u64,
}
event!(Advanced = "webhook/advanced");

/// An event could not be delivered. Nothing is sent until the next try.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Stalled {
    pub progress: Advanced,
    pub obstacle: Obstacle,
    /// With none, it is parked.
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
    /// Where that shard's cursor is if the event is skipped.
    pub past: Cursor,
}

/// A person has it tried again now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Resumed {
    /// It goes on after the event that it stalled at.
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
