//! A project's bearer tokens. Each is a stream of one event, and removing the stream ends it.

use everturn_base::{Definition, Invalid, StreamId, Timestamp, event, obligation};
use everturn_contracts::{audit::Actor, conversation::Principal};
use everturn_descriptor::api::Level;
use everturn_journal::Journal;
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
    /// The token reaches one conversation, or one user's conversations, with one agent. It is meant for a browser.
    Chat,
    /// The token can send messages to any agent, and follow and cancel their turns.
    Run,
    /// The token is for a user's own worker. It can declare agents and tools that workers run, and take their work.
    Work,
    /// The token can run a project, but cannot change how it is set up.
    Operate,
    /// The token can do everything in one project.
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
    /// The conversations and the agent that a chat token is limited to. Other tokens have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pin: Option<Pin>,
    /// The one tenant whose conversations it reaches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    /// Who issued it. Tokens of earlier releases do not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub issued_by: Option<Actor>,
    /// The ids of the tokens that led to it, each of which issued the next. Revoking any of them ends it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub issuers: Vec<String>,
}
event!(Token = "token/issued");

// This lets a gateway learn of an issuer's revocation from the cache of definitions.
impl Definition for Token {
    const KIND: &'static str = KIND;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pin {
    pub agent: String,
    #[serde(flatten)]
    pub reach: Reach,
}

/// The conversations that a chat token reaches. A gateway that knows only the first kind cannot decode the second, so it
/// never takes such a token for one without limits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Reach {
    Conversation {
        conversation: String,
        /// The conversation's incarnation. A later conversation with the same id may belong to somebody else.
        incarnation: u64,
    },
    /// Those that are bound to this principal, apart from tasks and channels' threads.
    User { principal: Principal },
}

impl Token {
    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.expires_at.is_some_and(|expires_at| expires_at <= now)
    }
}

/// Says whether the tokens from before a restore are refused.
#[derive(Debug, Serialize, Deserialize)]
pub struct TokenHold {
    /// The time of the restore, while they are.
    pub held_since: Option<Timestamp>,
}

impl TokenHold {
    pub async fn of(journal: &Journal) -> everturn_journal::Result<Self> {
        Ok(Self { held_since: journal.awaits_confirmation().await?.then(|| journal.layout().restored_at()) })
    }
}

/// Removes the stream of a token that has expired.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Disposal {}
obligation!(Disposal = "token/disposal" => ());

impl From<Scope> for Level {
    fn from(scope: Scope) -> Self {
        match scope {
            // The scope `run` reaches only the routes that opt in to it.
            Scope::Chat | Scope::Run | Scope::Work => Self::Chat,
            Scope::Operate => Self::Operate,
            Scope::Admin => Self::Admin,
        }
    }
}
