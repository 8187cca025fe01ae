//! The tools that one conversation has of its own, and what MCP servers have offered it.

use std::collections::BTreeMap;

use everturn_base::{
    Timestamp, event, events, obligation,
    obligation::{Outcome, Settled},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::tool::{Tool, ToolRef};

/// Every agent of this conversation has the tool, in place of a project's tool of that name.
/// Its offset is its revision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Mounted {
    pub name: String,
    pub tool: Tool,
}
event!(Mounted = "tool/mounted");

/// It names the mount, so that a late one spares a newer mount.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Unmounted {
    pub name: String,
    pub revision: u64,
}
event!(Unmounted = "tool/unmounted");

/// Asks an MCP server for its functions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Listing {
    pub server: ToolRef,
}
obligation!(Listing = "tool/listing" => Vec<Function>);

/// Something that a model may call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Function {
    pub name: String,
    pub description: String,
    pub parameters: Value,
}

events! {
    pub enum MountEvent {
        Mounted(Mounted),
        Unmounted(Unmounted),
        Listing(Listing),
        Listed(Settled<Listing>),
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mounts {
    /// Each with its revision.
    pub tools: BTreeMap<String, (u64, Tool)>,
    /// The latest for each server's name.
    pub listings: BTreeMap<String, Listed>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listed {
    pub server: ToolRef,
    pub request: u64,
    pub requested_at: Timestamp,
    pub outcome: Option<Outcome<Vec<Function>>>,
}

impl Mounts {
    pub fn apply(&mut self, offset: u64, time: Timestamp, event: &MountEvent) {
        match event {
            MountEvent::Mounted(Mounted { name, tool }) => {
                self.tools.insert(name.clone(), (offset, tool.clone()));
            }
            MountEvent::Unmounted(Unmounted { name, revision }) => {
                self.tools.retain(|mounted, (current, _)| (mounted, &*current) != (name, revision));
            }
            MountEvent::Listing(Listing { server }) => {
                let listed =
                    Listed { server: server.clone(), request: offset, requested_at: time, outcome: None };
                self.listings.insert(server.name.clone(), listed);
            }
            MountEvent::Listed(settled) => {
                if let Some(listed) =
                    self.listings.values_mut().find(|listed| listed.request == settled.request)
                {
                    listed.outcome = Some(settled.outcome.clone());
                }
            }
        }
    }
}
