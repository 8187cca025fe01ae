//! Erasing conversations with all that was derived from them. Each erasure is a stream of its own.

use everturn_base::{Invalid, StreamId, Timestamp, event, obligation};
use everturn_contracts::conversation::Principal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub const KIND: &str = "erasures";

pub fn stream(project: &str, id: &str) -> Result<StreamId, Invalid> {
    StreamId::new(project, [KIND, id])
}

/// A request to erase conversations. Its result is the number of conversations that were erased.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Erasure {
    /// Erases one incarnation of a conversation, and what it wrote to a memory.
    /// If the id is used again meanwhile, the new conversation is kept.
    Conversation { stream: StreamId, incarnation: u64 },
    /// The conversations that have this principal or in which it spoke, and whatever else is that user's.
    Principal(Principal),
    /// The same, but only what the user had by a time. It repeats an erasure that a restore has undone.
    PrincipalUntil { principal: Principal, until: Timestamp },
}
obligation!(Erasure = "data/erasure" => u64);

/// What the erasure of a principal found beside conversations. It is the last event before the settlement.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, ToSchema)]
#[schema(as = ErasedUser)]
pub struct UserErased {
    /// How many of the user's accounts, schedules, chat tokens and devices were erased.
    pub accounts: usize,
    pub schedules: usize,
    pub tokens: usize,
    pub devices: usize,
    /// How many lines of the user's memory were erased.
    #[serde(default)]
    pub memory_lines: usize,
    /// How many cases of datasets were made from the user's conversations, and were erased.
    #[serde(default)]
    pub cases: usize,
    /// The principals that have the same user id under another tenant, or under none. They were not erased.
    pub same_user: Vec<Principal>,
}
event!(UserErased = "data/user-erased");

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = ErasureStatus)]
pub enum Status {
    Running,
    Done,
    Failed,
}
