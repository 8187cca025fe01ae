//! The devices that get a project's notifications. One stream holds them all, and no token.

use everturn_base::{Invalid, StreamId, event, events};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::notification;

pub const KIND: &str = "devices";

pub fn stream(project: &str) -> Result<StreamId, Invalid> {
    StreamId::new(project, [KIND, "enrolled"])
}

/// A device was enrolled. This event's offset is the device's revision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Enrolled {
    pub name: String,
    pub kinds: Vec<notification::Kind>,
    /// The id under which the device's sealed token is stored.
    pub seal: String,
}
event!(Enrolled = "device/enrolled");

/// The push service no longer knows the token of this revision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Unregistered {
    pub name: String,
    pub revision: u64,
}
event!(Unregistered = "device/unregistered");

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Deleted {
    pub name: String,
}
event!(Deleted = "device/deleted");

events! {
    pub enum DeviceEvent { Enrolled(Enrolled), Unregistered(Unregistered), Deleted(Deleted) }
}
