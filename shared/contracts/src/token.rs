//! A project's bearer tokens. Each is a stream of one event, and removing the stream revokes it.

use everturn_base::{Invalid, StreamId, Timestamp, event, obligation};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub const KIND: &str = "tokens";

pub fn stream(project: &str, id: &str) -> Result<StreamId, Invalid> {
    StreamId::new(project, [KIND, id])
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// One conversation with one agent, from a browser.
    Chat,
    /// Running a project, with no change to how it is set up.
    Operate,
    /// All of one project.
    Admin,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Token {
    pub name: String,
    pub scope: Scope,
    /// The SHA-256 of the token's text, in hex. The text is random, so a slow hash would add nothing.
    pub digest: String,
    /// The offset at which its project was created, or 0 for `default`.
    pub project_since: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Timestamp>,
    /// Set for a chat token.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pin: Option<Pin>,
}
event!(Token = "token/issued");

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pin {
    pub agent: String,
    pub conversation: String,
    /// The conversation's. A later conversation with the same id may be somebody else's.
    pub incarnation: u64,
}

impl Token {
    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.expires_at.is_some_and(|expires_at| expires_at <= now)
    }
}

/// Removes the stream of a token that has expired.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Disposal {}
obligation!(Disposal = "token/disposal" => ());
