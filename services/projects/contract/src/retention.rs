//! How long a project keeps its finished conversations.

use std::time::Duration;

use everturn_base::{Definition, Invalid, Timestamp, event, obligation};
use everturn_descriptor::resource::{About, Declared};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The name of a project's one definition.
pub const NAME: &str = "conversations";
/// The name of the stream beside it, which holds the sweeps.
pub const SWEEPS: &str = "sweeps";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, ToSchema)]
pub struct Retention {
    /// A finished conversation is removed this long after its last event. If this is absent, it is kept.
    #[serde(default)]
    pub finished_seconds: Option<u32>,
}
event!(Retention = "retention/revised");

impl Definition for Retention {
    const KIND: &'static str = "retention";
}

impl Retention {
    pub fn check(&self) -> Result<(), Invalid> {
        match self.finished_seconds {
            Some(0) => {
                Err(Invalid::new("finished_seconds", "must be 1 or more; leave it out to keep everything"))
            }
            _ => Ok(()),
        }
    }

    pub fn period(&self) -> Option<Duration> {
        self.finished_seconds.map(everturn_contracts::seconds)
    }
}

/// Marks a conversation whose client asked that it not be stored. It is removed once it is finished.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Temporary {
    /// How long it stays after its last event, so that the client can read the answer.
    pub grace_seconds: u32,
}
event!(Temporary = "retention/temporary");

/// The retention period has changed. This event is stored on the stream of sweeps.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Changed {}
event!(Changed = "retention/changed");

/// Removes the conversations whose retention period has passed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Sweep {}
obligation!(Sweep = "retention/sweep" => Swept);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Swept {
    pub removed: u64,
    /// No conversation can be due before this. Absent while retention is off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_at: Option<Timestamp>,
}

pub(crate) struct RetentionPeriod;

impl Declared for RetentionPeriod {
    const ABOUT: About = About {
        noun: "retention period",
        on_put: "It also covers the conversations that exist already.",
        on_delete: "Conversations are then kept for good.",
        only_name: Some(NAME),
        order: 110,
        ..About::new("retention", "retention", "How long finished conversations are kept.")
    };
    type Definition = Retention;

    fn validate(retention: &Retention) -> Result<(), Invalid> {
        retention.check()
    }

    fn undeclared(_: &str) -> Option<Retention> {
        Some(Retention::default())
    }

    /// The period is often a legal duty, so a file that does not mention it must not lift it.
    fn is_prunable(_: &serde_json::Value) -> bool {
        false
    }
}
