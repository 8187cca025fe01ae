//! The audit trail, which records each administrative act and each verdict before it takes effect.

use everturn_base::{Invalid, StreamId, event};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{approval::Verdict, project::Limits};

/// Returns a project's trail. The installation's own trail is that of the [registry](crate::project::REGISTRY).
pub fn stream(project: &str) -> Result<StreamId, Invalid> {
    StreamId::new(project, ["audit", "trail"])
}

/// Somebody is about to change how a project is set up, to remove data, or to give a verdict.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, ToSchema)]
pub struct Act {
    /// What was done, such as `put_tool`.
    pub action: String,
    /// What it was done to, as a path of the API, such as `tools/refund`.
    pub target: String,
    pub by: Actor,
    /// The limits that `put_project` sets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limits: Option<Limits>,
    /// The HTTP status with which the act failed, after an earlier entry had announced it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_with: Option<u16>,
}
event!(Act = "audit/act");

impl Act {
    pub fn new(action: &str, target: String, by: Actor) -> Self {
        Self { action: action.to_owned(), target, by, limits: None, failed_with: None }
    }

    pub fn verdict(approval: &str, verdict: Verdict, by: Actor) -> Self {
        let action = match verdict {
            Verdict::Approve => "approve_call",
            Verdict::Reject => "reject_call",
        };
        Self::new(action, format!("approvals/{approval}"), by)
    }
}

/// Who did something.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ToSchema)]
pub struct Actor {
    pub kind: ActorKind,
    /// The token's id, the person's subject at the identity provider, the user's id in a channel, or `root`.
    pub id: String,
    /// The name of the token, the person or the connection. Whoever issues a token chooses its name, so only `kind`
    /// and `id` prove who acted.
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ActorKind {
    /// The root token.
    Root,
    /// A project's token.
    Token,
    /// A person who has signed on.
    Person,
    /// A user of a channel, such as Slack.
    Channel,
}

impl Actor {
    pub fn new(kind: ActorKind, id: &str, name: &str) -> Self {
        Self { kind, id: id.to_owned(), name: name.to_owned() }
    }
}
