//! The tools that one conversation has of its own, and what MCP servers have offered it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use everturn_base::{
    Timestamp, event, events, obligation,
    obligation::{Outcome, Settled},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    is_false,
    tool::{Operation, Tool, ToolRef},
};

/// Every agent of this conversation has the tool, in place of a project's tool of that name.
/// Its offset is its revision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Mounted {
    pub name: String,
    pub tool: Tool,
}
event!(Mounted = "tool/mounted");

/// A tool was unmounted. The event names the mount's revision, so it cannot remove a newer mount if it arrives late.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Unmounted {
    pub name: String,
    pub revision: u64,
}
event!(Unmounted = "tool/unmounted");

/// Asks an MCP server for its functions, or reads them from an API's OpenAPI document.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Listing {
    pub server: ToolRef,
    /// The turn that needs the functions. The server is asked in the session that its calls will use.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub turn: Option<u64>,
}
obligation!(Listing = "tool/listing" => Vec<Function>);

/// What an MCP server said of itself during a listing, apart from its functions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServerDescribed {
    /// The offset of the listing's request.
    pub listing: u64,
    /// The server's instructions, which tell a model how to use it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instructions: Option<String>,
    /// The functions that change nothing, according to the server.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub read_only: BTreeSet<String>,
    /// For an API, the request that each function makes.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub operations: BTreeMap<String, Operation>,
    /// For each function that cannot be offered, a sentence that says why.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<String>,
    /// The server has said that its functions may change.
    #[serde(default, skip_serializing_if = "is_false")]
    pub may_change: bool,
    /// The server was not asked, because the user's account is not connected. The listing's one function connects it.
    #[serde(default, skip_serializing_if = "is_false")]
    pub lacks_account: bool,
    /// The listing depends on this turn's user, so any other turn asks again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub only_for_turn: Option<u64>,
}
event!(ServerDescribed = "tool/server-described");

/// An MCP server has announced that its functions changed, so the next turn lists them again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FunctionsChanged {
    pub server: String,
}
event!(FunctionsChanged = "tool/functions-changed");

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
        Described(ServerDescribed),
        Changed(FunctionsChanged),
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mounts {
    /// The mounted tools by name, each with its revision.
    pub tools: BTreeMap<String, (u64, Tool)>,
    /// The latest listing of each MCP server, by the server's name.
    pub listings: BTreeMap<String, Listed>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listed {
    pub server: ToolRef,
    pub request: u64,
    pub requested_at: Timestamp,
    /// It is shared, because a state is copied often and a listing can be megabytes.
    pub outcome: Option<Arc<Outcome<Vec<Function>>>>,
    #[serde(default)]
    pub described: Arc<ServerDescribed>,
    /// The offset of the first announcement that this listing is out of date.
    #[serde(default)]
    pub changed_at: Option<u64>,
}

impl Listed {
    /// Returns the listed functions. There are none unless the listing has succeeded.
    pub fn functions(&self) -> &[Function] {
        match self.outcome.as_deref() {
            Some(Outcome::Succeeded(functions)) => functions,
            _ => &[],
        }
    }

    pub fn has_succeeded(&self) -> bool {
        matches!(self.outcome.as_deref(), Some(Outcome::Succeeded(_)))
    }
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
            MountEvent::Listing(Listing { server, .. }) => {
                let listed = Listed {
                    server: server.clone(),
                    request: offset,
                    requested_at: time,
                    outcome: None,
                    described: Arc::default(),
                    changed_at: None,
                };
                self.listings.insert(server.name.clone(), listed);
            }
            MountEvent::Listed(settled) => {
                if let Some(listed) = self.listing_at(settled.request) {
                    listed.outcome = Some(Arc::new(settled.outcome.clone()));
                }
            }
            MountEvent::Described(described) => {
                if let Some(listed) = self.listing_at(described.listing) {
                    listed.described = Arc::new(described.clone());
                }
            }
            MountEvent::Changed(FunctionsChanged { server }) => {
                if let Some(listed) = self.listings.get_mut(server) {
                    listed.changed_at.get_or_insert(offset);
                }
            }
        }
    }

    fn listing_at(&mut self, request: u64) -> Option<&mut Listed> {
        self.listings.values_mut().find(|listed| listed.request == request)
    }
}
