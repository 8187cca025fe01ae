//! What the other services know of the search domain.

mod client;
pub mod limits;
mod questions;
pub mod tool;

use everturn_base::event;
use everturn_descriptor::{Descriptor, Metric, register};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::{
    client::{folder_index, list, search},
    questions::*,
};

pub const DOMAIN: &str = "search";

/// What this domain adds to an installation.
pub static DESCRIPTOR: Descriptor = Descriptor {
    tool_sets: &[tool::TOOLS],
    metrics: &[
        Metric::gauge(
            "everturn_search_ready",
            "1 while this replica's index can answer, and 0 while it is being opened or built",
        ),
        Metric::gauge("everturn_search_pending_folders", "Folders with changes that are not indexed yet"),
        Metric::counter("everturn_search_passages_total", "Passages that were added to the index"),
        Metric::counter("everturn_search_unreadable_files_total", "Files whose text could not be read"),
        Metric::histogram("everturn_search_seconds", "From a question's arrival to its answer"),
    ],
    ..Descriptor::new(DOMAIN)
};
register!(DESCRIPTOR);

/// The kind of the stream that stands for an index which all replicas share.
pub const INDEXES: &str = "indexes";

/// The installation has an index that all replicas share. The owner of this event's stream writes to it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct IndexDeclared {}
event!(IndexDeclared = "search/index-declared");
