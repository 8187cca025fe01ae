//! How long a project keeps its finished conversations.

use std::time::Duration;

use everturn_base::{Definition, Invalid, Timestamp, event, obligation};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The name of a project's one definition.
pub const NAME: &str = "conversations";
/// The name of the stream beside it, which holds the sweeps.
pub const SWEEPS: &str = "sweeps";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, ToSchema)]
pub struct Retention {
    /// A finished conversation is removed this long after its last event. With none, it is kept.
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
        self.finished_seconds.map(crate::seconds)
    }
}

/// On the sweeps' stream: the definition has changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Changed {}
event!(Changed = "retention/changed");

/// Removes the conversations whose time has come.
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
