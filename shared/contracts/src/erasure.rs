//! Erasing conversations with all that was derived from them. Each erasure is a stream of its own.

use everturn_base::{Invalid, StreamId, obligation};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::conversation::Principal;

pub const KIND: &str = "erasures";

pub fn stream(project: &str, id: &str) -> Result<StreamId, Invalid> {
    StreamId::new(project, [KIND, id])
}

/// The result counts the conversations.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Erasure {
    /// One life of a conversation: if it is begun again meanwhile, that is spared.
    Conversation { stream: StreamId, incarnation: u64 },
    /// The conversations that have this principal, and those in which it spoke.
    Principal(Principal),
}
obligation!(Erasure = "data/erasure" => u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = ErasureStatus)]
pub enum Status {
    Running,
    Done,
    Failed,
}
