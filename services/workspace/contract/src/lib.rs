//! What the other services know of the workspace domain.

use everturn_descriptor::{Descriptor, register};

pub mod files;
mod fork;
pub mod limits;
pub mod sandbox;
pub mod workspace;

/// What this domain adds to an installation.
pub static DESCRIPTOR: Descriptor = Descriptor {
    tool_sets: &[workspace::TOOLS, workspace::SENDING_TOOLS, sandbox::TOOLS],
    needed_by: &[workspace::FOLDERS],
    bookkeeping: &["sandbox/", "workspace/"],
    fork_rule: Some(fork::RULE),
    ..Descriptor::new("workspace")
};
register!(DESCRIPTOR);
